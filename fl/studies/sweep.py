"""`fl.sweep` and `fl.load_sweep`."""

import contextlib
import socket
import sys
import warnings
from collections import Counter
from collections.abc import Iterator

from distributed.system import memory_limit

from fl.accelerator import batched, devices, on_cpu
from fl.backend import cores
from fl.config.likelihood import OF_CLASSES
from fl.data.table.wording import counted
from fl.errors import InputError
from fl.runs.signals import Signals
from fl.runs.store import Folder, Store
from fl.runs.tracker import FAILURE
from fl.studies.analysis.results import Record
from fl.studies.execution.cells import Place, changed_file, reaching, record_failure, run_cell
from fl.studies.execution.cluster import Scheduler, connected, dispatch, interruptible
from fl.studies.execution.listing import adopt, telling_axes
from fl.studies.execution.lookup import all_runs, current_run
from fl.studies.execution.progress import Progress
from fl.studies.execution.queue import Queue
from fl.studies.execution.sqlite import index_hashes
from fl.studies.execution.tasks import Task, seconds_left, tasks_of
from fl.studies.execution.workers import OutOfReach
from fl.studies.planning.files import Source
from fl.studies.planning.plan import Plan, plan
from fl.studies.planning.spec import FULL
from fl.studies.reporting.summary import log_summary, summary_run
from fl.studies.study import Study

WORKER_BYTES = 2e9
BRIEF_SECONDS = 20
"""Workers take about half of this to start, so they cannot shorten a sweep that takes less."""
REPLACED = "fl.replaced_by"


def most_workers() -> int:
    """As many as this process has cores and memory for. Each accelerator is one worker's."""
    most = max(min(cores(), int(memory_limit() / WORKER_BYTES)), 1)
    return most if on_cpu() else min(most, len(devices()))


def opened(planned: Plan, store: Folder) -> Study:
    study = Study(planned, Store(store), tasks_of(planned.design))
    if all(task.refusal for task in study.distinct):
        raise InputError(f"no cell of this sweep can run: {study.distinct[0].refusal}")
    try:
        with reaching(study.store):
            study.refresh(study.distinct)
    except OutOfReach as error:
        raise InputError(str(error)) from error
    return study


def waiting(study: Study, refresh: bool = False) -> list[Task]:
    """The cells that have not finished and, with `refresh`, those that are outdated."""
    records = ((task, study.records[task.key]) for task in study.distinct)
    return [task for task, record in records if record.status != "finished" or (refresh and record.outdated)]


def time_left(study: Study, workers: int, refresh: bool = False) -> float:
    finished = ((task, study.records[task.key].seconds or 0.0) for task in study.having("finished"))
    return seconds_left(waiting(study, refresh), finished, workers)


def usual_workers(study: Study, refresh: bool = False) -> int:
    """Zero for a brief sweep. Only the time of a fit with none of the user's code can be foreseen."""
    tasks = waiting(study, refresh)
    foreseen = all(task.options.kind == "fit" and not (task.code and task.code.named) for task in tasks)
    is_brief = foreseen and time_left(study, 1, refresh) < BRIEF_SECONDS
    return 0 if is_brief else most_workers()


def outdated_notice(study: Study, option: str) -> str:
    """What to tell the user of outdated cells, if there are any. `option` is the one that refreshes them."""
    reasons = Counter(record.outdated for record in study.records.values() if record.outdated)
    lines = [
        f"Another version of fl made {reasons.total():,} of the {len(study.distinct):,} cells, and this one "
        "may give other results:",
        *(f"  {counted(count, 'cell')}: {reason}" for reason, count in reasons.items()),
        f"Run the sweep with {option} to compute them again. Their present runs are kept.",
    ]
    return "\n".join(lines) if reasons else ""


def defaults_notice(study: Study) -> str:
    """What to tell the user of BNNs to which `fl train` would have given the defaults for a table."""
    rows = zip(study.plan.design.points, study.tasks, strict=True)
    if any(
        point.lacks_table_defaults and row[0].config.model.likelihood not in OF_CLASSES for point, row in rows
    ):
        return (
            "This sweep's BNNs have the general defaults, which often predict a table worse. "
            "Set model.table_defaults = true in [base] for those of fl train, or false to hide this note."
        )
    return ""


def _outcomes(
    tasks: list[Task], place: Place, workers: int, scheduler: Scheduler
) -> Iterator[tuple[Task, str | None]]:
    here = [task for task in tasks if task.refusal or not (workers or scheduler)]
    queue = Queue(here)
    while queue.shapes:
        if batched() and (batch := queue.take_batch("")):
            from fl.studies.execution.batches import sample_together  # It imports the samplers.

            sample_together(batch, place)
            queue.return_batch("", batch)
        task = queue.take("")
        yield task, run_cell(task, place)
    if len(here) < len(tasks):
        with connected(scheduler, min(workers, len(tasks) - len(here))) as client:
            yield from dispatch(client, [task for task in tasks if not task.refusal], place)


def _settle(study: Study, task: Task, place: Place, failure: str | None) -> None:
    """Read how a cell ended. A worker that died has recorded nothing."""
    before, store = study.records[task.key], place.store(task)
    study.refresh([task])
    if (now := study.records[task.key]).status == "finished" and not now.outdated:
        study.ran += 1
        if before.outdated:
            store.client.set_tag(before.run_id or "", REPLACED, now.run_id)
        return
    cause = (
        failure or changed_file(task) or "its worker has another version of fl, or logged to another store"
    )
    run = current_run(store, task)
    is_recorded = run and (run.info.status, run.data.tags.get(FAILURE)) == ("FAILED", cause)
    run_id = run.info.run_id if run and is_recorded else record_failure(task, place, cause)
    study.records[task.key] = Record("failed", run_id, failure=cause)


@interruptible()
def run_cells(
    study: Study,
    folder: Folder,
    workers: int,
    scheduler: Scheduler,
    figures: bool,
    show: bool,
    refresh: bool = True,
    parent: str | None = None,
) -> None:
    """Run the cells that are `waiting`, and list the new runs under `parent`."""
    store, name, tasks = study.store, study.plan.name, waiting(study, refresh)
    store.experiment()
    index_hashes(store)
    axes = telling_axes([point.labels for point in study.plan.design.points])
    place = Place(name, str(store.root), store.server, figures, parent, axes, socket.gethostname())
    # Behind a tracking server, a cluster's workers keep their files where they were started.
    theirs = place._replace(folder=None) if scheduler and store.server and folder is None else place
    try:
        with (
            Signals() as signals,
            Progress(name, len(study.distinct), len(study.distinct) - len(tasks), show) as progress,
            contextlib.closing(_outcomes(tasks, theirs, workers, scheduler)) as outcomes,  # type: ignore[type-var]
        ):
            for task, failure in outcomes:
                with signals.held(), reaching(store):
                    _settle(study, task, place, failure)
                progress.count(task.place, study.records[task.key].failure)
    except (KeyboardInterrupt, OSError) as error:
        error.__notes__ = ["Run the sweep again to continue it."]
        raise


def carry_out(
    study: Study,
    folder: Folder,
    workers: int,
    scheduler: Scheduler,
    figures: bool,
    show: bool,
    refresh: bool = False,
) -> None:
    """Run the cells that are `waiting`, and log the sweep's tables and figures."""
    if show and (notice := defaults_notice(study)):
        print(notice, file=sys.stderr)
    store = study.store
    stored = [task for task in study.distinct if study.records[task.key].run_id]
    with reaching(store):
        summary = summary_run(study)
        adopt(store, zip(stored, all_runs(store, stored), strict=True), summary.run_id)
    try:
        run_cells(study, folder, workers, scheduler, figures, show, refresh, summary.run_id)
    except (KeyboardInterrupt, OSError, InputError) as error:
        # An earlier summary stands. A new one would otherwise seem to be running still.
        if summary.run.info.status == "RUNNING":
            with contextlib.suppress(OutOfReach), reaching(store):
                store.client.set_terminated(
                    summary.run_id, "FAILED" if isinstance(error, Exception) else "KILLED"
                )
        raise
    with reaching(store):
        log_summary(study)


def check_workers(workers: int | None, scheduler: Scheduler) -> None:
    if scheduler and workers:
        raise InputError("--workers starts a cluster and --scheduler joins one; give only one of them")
    if workers is not None and not 0 <= workers <= (most := 2 * cores() + 2):
        raise InputError(f"--workers {workers}: should be from 0 to {most} on this machine")


def load_sweep(
    source: Source,
    *,
    store: Folder = None,
    profile: str = FULL,
    seed: int | None = None,
    replicates: int | None = None,
) -> Study:
    """What the store holds of a sweep: its cells, with their metrics and verdicts. No cell is run.

    It takes the `source`, `store`, `profile`, `seed` and `replicates` of `fl.sweep`.

    Examples
    --------
    >>> fl.load_sweep({"grid": {"model.width": [8, 16]}, "replicates": 3}).counts["pending"]
    6
    """
    return _announced(opened(plan(source, profile, seed, replicates), store))


def _announced(study: Study) -> Study:
    if notice := outdated_notice(study, "refresh=True"):
        warnings.warn(notice, stacklevel=3)
    return study


def sweep(
    source: Source,
    *,
    store: Folder = None,
    profile: str = FULL,
    seed: int | None = None,
    replicates: int | None = None,
    workers: int = 0,
    scheduler: Scheduler = None,
    run_figures: bool = False,
    progress: bool = True,
    refresh: bool = False,
) -> Study:
    """Run the cells of a sweep that have not finished: in this process, on new `workers`, or on a cluster.

    A cell that fails raises nothing; see `counts` and the frame's `failure`.

    Parameters
    ----------
    source
        A TOML file, one of fl's studies by name, or a mapping with the same keys. In a mapping, a function or
        class from the top level of a file may stand for its file.py:name.
    store
        The folder of mlflow.db and mlruns/; the working folder unless given.
    profile
        One of the source's profiles, such as "quick".
    seed, replicates
        The first seed and the number of seeds, in place of the source's.
    workers
        Processes to start on this machine. With 0, the cells run in this one.
    scheduler
        The address of a Dask scheduler, or a cluster.
    run_figures
        Draw each cell's own figures too.
    progress
        Report on standard error: with a bar on a terminal, and otherwise with an occasional line.
    refresh
        Also compute again, as new runs, the cells that a version of fl with other results made. Without it,
        such cells are used, with a warning.

    Examples
    --------
    >>> grid = {"base": {"model.kind": "rff", "data.n_train": 20}, "grid": {"model.width": [4, 400]}}
    >>> study = fl.sweep(grid, progress=False)
    >>> study.frame["kernel/frobenius"].is_monotonic_decreasing
    True
    """
    check_workers(workers, scheduler)
    with interruptible():
        study = opened(plan(source, profile, seed, replicates), store)
        carry_out(study, store, workers, scheduler, run_figures, progress, refresh)
    return _announced(study)
