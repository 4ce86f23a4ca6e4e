"""`fl figures`."""

import contextlib
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import tyro

from fl.cli.output import print_json
from fl.cli.parsing import OpensRuns, parse
from fl.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Figures(OpensRuns):
    """Draw a finished fit's figures from its stored draws, and add them to its run. Nothing is refitted."""

    run: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """Its id, its name or `latest`."""


def _draw(options: Figures) -> tuple[str, Path]:
    """The run's id, and the folder of its artifacts."""
    from fl.config.adapters.data import downstream_of
    from fl.config.references import is_reference
    from fl.config.user_code import Code, explained
    from fl.experiment import prior_key
    from fl.metrics import evaluate
    from fl.runs import artifacts
    from fl.runs.backfill import describe_fit
    from fl.runs.result import result_of
    from fl.runs.store import Store
    from fl.runs.tracker import Tracker
    from fl.studies.execution.cells import reaching

    store, code = Store(options.store), Code(may_import=options.import_code)
    tracker = Tracker(store, store.find(options.run))
    with reaching(store), tracker.exclusive(), explained():
        result = result_of(tracker, code)
        config, dataset, folder = result.config, result.dataset, result.artifacts
        if is_reference(config.data.teacher):
            code.find("data.teacher", config.data.teacher)  # Without it, the true kernel would be left out.
        tasks = downstream_of(config, dataset, code)
        evaluation = replace(evaluate(result.posterior, dataset, prior_key(config)), metrics=result.metrics)
        try:
            artifacts.write_figures(folder, result.posterior, dataset, evaluation, tasks, result.name)
        except (ValueError, ArithmeticError) as error:
            raise InputError(f"the figures of this run cannot be drawn: {error}") from error
        if tracker.holds_copy:
            store.client.log_artifacts(tracker.run_id, str(folder / "figures"), "figures")
            store.client.log_artifact(tracker.run_id, str(folder / artifacts.GRAM))
        describe_fit(tracker)
    return tracker.run_id, folder


def main(args: list[str]) -> None:
    options = parse(Figures, args, "fl figures")
    with contextlib.redirect_stdout(sys.stderr):
        run_id, folder = _draw(options)
    figures = [str(path) for path in sorted(folder.rglob("*.png"))]
    if options.json:
        print_json({"run_id": run_id, "artifacts": str(folder), "figures": figures})
    else:
        print("\n".join(figures))
