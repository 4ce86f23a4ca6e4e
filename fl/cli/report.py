"""`fl report`."""

import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from fl.cli.output import print_json
from fl.cli.parsing import Shared, parse
from fl.runs.interpreter import importing


@dataclass(frozen=True, kw_only=True)
class Report(Shared):
    """Write the store's sweeps, with their figures and verdicts, as one page, and log it to MLflow."""

    sweeps: Annotated[
        tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="SWEEP…", help_behavior_hint="")
    ] = ()
    """The sweeps to show, each named like its file; all unless given."""
    output: Annotated[Path | None, tyro.conf.arg(metavar="FILE", help_behavior_hint="")] = None
    """An .html file, or .md with a folder of figures; report.html in the store unless given."""
    profile: Annotated[str | None, tyro.conf.arg(metavar="NAME", help_behavior_hint="")] = None
    """Show only this profile, such as full."""
    ui: Annotated[str | None, tyro.conf.arg(metavar="URL", help_behavior_hint="")] = None
    """Where links to runs lead: the tracking server, or else where `fl ui` last served the store."""


def main(args: list[str]) -> None:
    options = parse(Report, args, "fl report")
    with contextlib.redirect_stdout(sys.stderr):
        with importing():
            from fl.runs.store import Store
            from fl.studies.reporting.report import REPORT, report

        output = options.output or Store(options.store).root / REPORT
        written = report(
            options.sweeps, store=options.store, profile=options.profile, output=output, ui=options.ui
        )
    if options.json:
        shown = ("name", "profile", "run_id", "counts", "verdicts")
        studies = [{key: study.get(key) for key in shown} for study in written.studies]
        print_json({"run_id": written.run_id, "report": str(written.path.absolute()), "studies": studies})
    else:
        print(f"Wrote {written.path}, with {', '.join(study['heading'] for study in written.studies)}.")
