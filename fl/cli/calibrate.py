"""`fl calibrate`."""

import contextlib
import sys
import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

import tyro

from fl.cli.output import print_json, table
from fl.cli.parsing import Shared, parse_with_settings
from fl.cli.sweep import Number, forecast
from fl.cli.train import overridden
from fl.config import Config
from fl.config.files import build_config, settings_of

if TYPE_CHECKING:
    from fl.studies.calibration import Calibration

PROG = "fl calibrate"
KEY = "Were the method exact, each shift would be near 0, each spread near 1, and no p very small."


@dataclass(frozen=True, kw_only=True)
class Calibrate(Shared):
    """Check a method on planted problems, whose targets are drawn from the model's own prior.

    The model, the method and the inputs are those that the flags of `fl train` describe.
    """

    config: Annotated[str | None, tyro.conf.arg(metavar="FILE.toml", help_behavior_hint="")] = None
    """Read options from a file, such as a run's config.toml. Flags override it."""
    problems: Annotated[int, tyro.conf.arg(metavar="N", aliases=["--replicates"])] = 50
    """How many problems to plant. Those that the store already holds are not fitted again."""
    name: Annotated[str | None, tyro.conf.arg(metavar="NAME", help_behavior_hint="")] = None
    """A name for the calibration's own run."""
    workers: Number = None
    """Processes in a local cluster: one per core and 2 GB, or one per GPU. With 0, none is started."""
    scheduler: Annotated[str | None, tyro.conf.arg(metavar="ADDRESS", help_behavior_hint="")] = None
    """Run on an existing Dask cluster."""
    dry_run: tyro.conf.FlagCreatePairsOff[bool] = False
    """Estimate the time. Nothing is run or written."""


@dataclass(frozen=True, kw_only=True)
class _Help(Calibrate):
    __doc__ = Calibrate.__doc__

    settings: Annotated[Config, tyro.conf.arg(name="")] = field(default_factory=Config)


def report(found: "Calibration") -> str:
    rows = [
        [
            test.quantity,
            f"{test.shift:.2f}",
            f"{test.spread:.2f}",
            f"{test.p_value:.2g}",
            test.fault * (test.quantity in found.failures),
        ]
        for test in found.tests
    ]
    ranks = textwrap.indent(table([["rank of", "shift", "spread", "p", ""], *rows]), "  ")
    return "\n\n".join(
        [textwrap.fill(found.summary, 110), ranks, KEY, f"Figure and ranks: {found.artifacts}"]
    )


def main(args: list[str]) -> None:
    if {"-h", "--help"} & set(args):
        tyro.cli(_Help, args=["--help"], prog=PROG)
    options, flags = parse_with_settings(Calibrate, args, PROG)
    settings = flags if options.config is None else overridden(settings_of(options.config), flags)
    build_config(settings)  # Refuse a bad value now, not after the seconds that JAX takes to load.
    with contextlib.redirect_stdout(sys.stderr):
        from fl.runs.store import check_name
        from fl.studies.calibration import judged, planted_study
        from fl.studies.sweep import check_workers, most_workers, run_cells

        check_name(options.name)
        check_workers(options.workers, options.scheduler)
        workers = most_workers() if options.workers is None else options.workers
        study = planted_study(settings, options.problems, options.store)
        if options.dry_run:
            content, text = forecast(study, 1 if options.scheduler else max(workers, 1))
        else:
            run_cells(study, options.store, workers, options.scheduler, figures=False, show=True)
            found = judged(study, options.name)
            own = {key: getattr(found, key) for key in ("verdict", "summary", "failures", "run_id")}
            own |= {"artifacts": str(found.artifacts), "tests": [test._asdict() for test in found.tests]}
            content, text = study.counts | own, report(found)
    print_json(content) if options.json else print(text)
    if content["failed"]:
        raise SystemExit(1)
