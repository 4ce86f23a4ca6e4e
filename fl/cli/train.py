"""`fl train`."""

import contextlib
import sys
from dataclasses import dataclass, field
from typing import Annotated

import tyro

import fl
from fl.cli.output import print_json
from fl.cli.parsing import OpensRuns, parse_with_settings
from fl.cli.summary import summary
from fl.config import Config
from fl.config.files import Settings, build_config, settings_of
from fl.runs.interpreter import importing

PROG = "fl train"


@dataclass(frozen=True, kw_only=True)
class Train(OpensRuns):
    """Fit a model to a teacher's data or to a table, and log the run to MLflow."""

    config: Annotated[str | None, tyro.conf.arg(metavar="FILE.toml", help_behavior_hint="")] = None
    """Read options from a file, such as a run's config.toml, or the recipe table-gp. Flags override it."""
    name: Annotated[str | None, tyro.conf.arg(metavar="NAME", help_behavior_hint="")] = None
    """A name to find the run by."""
    resume: Annotated[str | None, tyro.conf.arg(metavar="RUN", help_behavior_hint="")] = None
    """Continue a run: its id, its name or `latest`. With more --inference.draws, extend it."""


@dataclass(frozen=True, kw_only=True)
class _Help(Train):
    __doc__ = Train.__doc__

    settings: Annotated[Config, tyro.conf.arg(name="")] = field(default_factory=Config)


def main(args: list[str]) -> None:
    if {"-h", "--help"} & set(args):
        tyro.cli(_Help, args=["--help"], prog=PROG)
    options, flags = parse_with_settings(Train, args, PROG)
    settings = flags if options.config is None else overridden(settings_of(options.config), flags)
    if options.resume is None:
        build_config(settings)  # Refuse a bad value now, not after the seconds that JAX takes to load.
    with contextlib.redirect_stdout(sys.stderr):
        with importing():
            run = fl.run
        result = run(
            settings,
            name=options.name,
            store=options.store,
            resume=options.resume,
            import_code=options.import_code,
        )
    # A terminal has been shown the notes already.
    notes = () if sys.stderr.isatty() and (options.json or sys.stdout.isatty()) else result.dataset.notes
    if options.json:
        print_json(
            {
                "run_id": result.run_id,
                "artifacts": str(result.artifacts),
                "metrics": result.metrics,
                "warnings": result.warnings,
            }
        )
        for message in (*notes, *(f"warning: {warning}" for warning in result.warnings)):
            print(message, file=sys.stderr)
    else:
        print(summary(result, notes, options.store))


def overridden(file: Settings, flags: Settings) -> Settings:
    """One method's step sizes and budgets would silently handicap another."""
    old = file.get("inference.method", "auto")
    new = flags.get("inference.method", old)
    tuning = [name for name in file if name.startswith("inference.") and name not in flags]
    if old in ("auto", new) or not tuning:
        return file | flags
    print(f"The file's [inference] options are for {old}, so {new} does not use them.", file=sys.stderr)
    return {name: value for name, value in file.items() if name not in tuning} | flags
