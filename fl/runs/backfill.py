"""Give stored runs what a page shows today: a description, the Dataset column and gram.png.

Nothing is fitted, no code of the user's is imported, and nothing that a run has is changed or removed.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from fl.config.references import short
from fl.runs import artifacts, descriptions
from fl.runs.comparison import Comparison, Row
from fl.runs.datasets import log_dataset
from fl.runs.request import Request
from fl.runs.store import KIND, Store
from fl.runs.stored import DATASET, read_arrays, read_dataset
from fl.runs.summary import Facts
from fl.runs.tracker import OWN_DESCRIPTION, Tracker


def backfill(store: Store, run: Run) -> None:
    """For one of `Store.undescribed`. A run that cannot be read or written is left as it is."""
    tracker = Tracker(store, run)
    with contextlib.suppress(ValueError, KeyError, MlflowException, OSError):
        tracker.refresh()
        if OWN_DESCRIPTION in tracker.run.data.tags:
            return  # It has been resumed meanwhile.
        if tracker.run.data.tags[KIND] == "train":
            describe_fit(tracker)
        elif tracker.run.info.status == "FINISHED":
            tracker.describe(descriptions.comparison(tracker, _stored_comparison(tracker)))


def describe_fit(tracker: Tracker) -> None:
    """Bring a fit's page up to date with its files, as after its figures have been drawn and uploaded."""
    run, client, config = tracker.run, tracker.store.client, Request.of(tracker.run).config
    if run.info.status != "FINISHED":
        return tracker.describe(descriptions.unfinished_fit(tracker, config, None))
    with stored_files(tracker, artifacts.OUTCOME, DATASET, artifacts.GRAM_ARRAYS) as folder:
        outcome, dataset = artifacts.read_outcome(folder), read_dataset(folder, config)
        log_dataset(tracker, config, dataset)
        if artifacts.GRAM not in _listed(tracker):
            artifacts.write_gram(
                folder, read_arrays(folder / artifacts.GRAM_ARRAYS), dataset, run.info.run_name
            )
            if tracker.holds_copy:
                client.log_artifact(tracker.run_id, str(folder / artifacts.GRAM))
    converged = run.data.tags.get("converged") != "false"
    facts = Facts(config, dataset, outcome["metrics"], tuple(outcome["warnings"]), converged)
    tracker.describe(descriptions.fit(tracker, facts, _listed(tracker, "figures")))


def _listed(tracker: Tracker, folder: str | None = None) -> list[str]:
    return sorted(entry.path for entry in tracker.store.client.list_artifacts(tracker.run_id, folder))


@contextlib.contextmanager
def stored_files(tracker: Tracker, *names: str) -> Iterator[Path]:
    """A folder with these artifacts. The draws, which are large, stay on a server."""
    if not tracker.holds_copy:
        yield tracker.artifacts
        return
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            tracker.store.client.download_artifacts(tracker.run_id, name, folder)
        yield Path(folder)


def _stored_comparison(tracker: Tracker) -> Comparison:
    data = tracker.run.data

    def row(role: str) -> Row:
        prefix = f"{role}/"
        found: Row = {
            key.removeprefix(prefix): v for key, v in data.metrics.items() if key.startswith(prefix)
        }
        if role in data.params:
            run = tracker.store.client.get_run(data.params[role])
            method = short(run.data.params["inference.method"])
            found |= {"run_id": run.info.run_id, "name": run.info.run_name, "method": method}
        return found

    rows = [row(role) for number in range(len(data.params)) if (role := f"run_{number}") in data.params]
    warnings = (data.tags["warnings"],) if "warnings" in data.tags else ()
    return Comparison(
        tracker.run_id,
        tracker.artifacts,
        row("reference"),
        row("monte_carlo_error"),
        row("prior"),
        rows,
        warnings,
    )
