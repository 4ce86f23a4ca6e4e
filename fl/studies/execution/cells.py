"""One cell as an MLflow run: finding it, running it, and recording why it failed."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
from filelock import FileLock
from threadpoolctl import threadpool_limits

from fl.backend import cache_compilation
from fl.config.files import settings_of
from fl.config.user_code import explained
from fl.errors import InputError
from fl.runs import artifacts
from fl.runs.request import HASH, Request
from fl.runs.store import KIND, LONGEST_NAME, Run, Store  # Through fl.runs, which turns telemetry off.
from fl.runs.tracker import FAILURE, Tracker
from fl.runs.training import run_in_sweep
from fl.runs.watcher import TRACE
from fl.studies.analysis.results import Record
from fl.studies.execution.tasks import Task
from fl.studies.measures.kinds import measure
from fl.studies.planning.design import label

MOST_SHAPES = 16
"""A worker that has compiled this many shapes forgets them, so that its memory stays bounded."""
_shapes: set = set()


class Place(NamedTuple):
    """Where a worker logs a sweep's cells."""

    sweep: str
    folder: str | None
    server: str | None
    figures: bool = False

    def store(self) -> Store:
        return Store(self.folder, self.server)


def runs_of(store: Store, tasks: Sequence[Task]) -> Iterator[Run | None]:
    """For each task, the run that has got furthest."""
    for task, runs in zip(tasks, store.tagged(HASH, [task.key for task in tasks]), strict=True):
        fits = (
            run for run in runs if not (task.files and _is_fit(run)) or Request.of(run).files == task.files
        )
        yield max(fits, key=lambda run: (run.info.status == "FINISHED", _is_fit(run)), default=None)


def _is_fit(run: Run) -> bool:
    return run.data.tags[KIND] == "train"


def record_of(run: Run | None) -> Record:
    if run is None:
        return Record()
    info, tags = run.info, run.data.tags
    if info.status == "FAILED":
        return Record("failed", info.run_id, failure=tags.get(FAILURE, "unknown"))
    if info.status != "FINISHED":
        return Record("pending", info.run_id)
    metrics = {name: value for name, value in run.data.metrics.items() if not name.startswith(TRACE)}
    seconds = (info.end_time - info.start_time) / 1000
    # A run that was resumed may have lain idle for days.
    seconds = min(seconds, metrics.get("cost/wall_seconds", seconds) + 10)
    return Record("finished", info.run_id, tags.get("converged") != "false", seconds, None, metrics)


def _name(task: Task, sweep: str) -> str:
    words = [
        sweep,
        *(str(value).rpartition(".py:")[2] for value in task.labels.values() if value is not None),
        f"s{task.config.seed}",
    ]
    return f"{re.sub(r'[^A-Za-z0-9.]+', '-', ' '.join(words))[: LONGEST_NAME - 10]}-{task.key[:6]}"


def _tags(task: Task, sweep: str) -> dict[str, str]:
    named = {axis: value for axis, value in task.labels.items() if "." not in axis and value is not None}
    return {"sweep": sweep} | {f"sweep.{axis}": str(value) for axis, value in named.items()}


def _plain_run(store: Store, task: Task, sweep: str, run: Run | None) -> Tracker:
    """For a cell that is no fit, or a fit that could not begin."""
    if run is not None:
        return Tracker(store, run)
    tracker = store.start("cell", _name(task, sweep), _tags(task, sweep) | {HASH: task.key})
    settings = settings_of(task.config) | task.options.settings()
    tracker.log(params={name: label(value) for name, value in settings.items() if value is not None})
    return tracker


def record_failure(store: Store, task: Task, sweep: str, cause: str) -> None:
    tracker = _plain_run(store, task, sweep, *runs_of(store, [task]))
    if tracker.run.info.status != "FINISHED":
        with contextlib.suppress(InputError), tracker.exclusive():  # Another process may be running it.
            tracker.log(tags={FAILURE: cause})
            store.client.set_terminated(tracker.run_id, "FAILED")


def _compute(store: Store, task: Task, place: Place, run: Run | None) -> None:
    if task.refusal:
        raise InputError(task.refusal)
    if task.options.kind == "fit":
        if run is not None and not _is_fit(run):
            store.client.delete_run(run.info.run_id)
        begun = run if run is not None and _is_fit(run) else None
        run_in_sweep(
            store,
            task.config,
            begun,
            _name(task, place.sweep),
            _tags(task, place.sweep),
            place.figures,
            task.code,
        )
        return
    tracker = _plain_run(store, task, place.sweep, run)
    with tracker.running(), explained(), threadpool_limits(1):
        artifacts.write_config(tracker.artifacts, task.config)
        metrics, converged = measure(task.config, task.options, task.code)
        tracker.log(metrics=metrics, tags={"converged": str(converged).lower()})


def run_cell(task: Task, place: Place) -> str | None:
    """Finish the cell, from wherever it has got to. Returns why it failed, if it did."""
    store = place.store()
    if not store.exists:
        return f"the worker cannot see {store.database}; workers on other machines need MLFLOW_TRACKING_URI"
    cache_compilation()
    if task.shape not in _shapes and len(_shapes) >= MOST_SHAPES:
        _shapes.clear()
        jax.clear_caches()
    _shapes.add(task.shape)
    with FileLock(store.runs / "locks" / task.key):
        (run,) = runs_of(store, [task])
        try:
            if run is None or run.info.status != "FINISHED":
                _compute(store, task, place, run)
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            record_failure(store, task, place.sweep, cause)
            return cause
    return None
