"""`fl.sweep` and `fl.load_sweep`."""

import contextlib
import sys
from collections.abc import Iterator

import psutil
from tqdm import tqdm

from fl.backend import cores, on_cpu
from fl.errors import InputError
from fl.runs.bar import is_watched
from fl.runs.signals import Signals
from fl.runs.store import Folder, Store
from fl.studies.analysis.results import Record
from fl.studies.execution.cells import Place, record_failure, run_cell
from fl.studies.execution.cluster import Queue, Scheduler, connected, dispatch
from fl.studies.execution.tasks import Task, seconds_left, tasks_of
from fl.studies.planning.files import Source
from fl.studies.planning.plan import Plan, plan
from fl.studies.planning.spec import FULL
from fl.studies.reporting.summary import log_summary
from fl.studies.study import Study

WORKER_BYTES = 2e9


def most_workers() -> int:
    """As many as this machine has cores and memory for. An accelerator is one worker's."""
    return max(min(cores(), int(psutil.virtual_memory().total / WORKER_BYTES)), 1) if on_cpu() else 1


def opened(planned: Plan, store: Folder) -> Study:
    study = Study(planned, Store(store), tasks_of(planned.design))
    if all(task.refusal for task in study.distinct):
        raise InputError(f"no cell of this sweep can run: {study.distinct[0].refusal}")
    study.refresh(study.distinct)
    return study


def waiting(study: Study) -> list[Task]:
    return [task for task in study.distinct if study.records[task.key].status != "finished"]


def time_left(study: Study, workers: int) -> float:
    finished = ((task, study.records[task.key].seconds or 0.0) for task in study.having("finished"))
    return seconds_left(waiting(study), finished, workers)


def _outcomes(
    tasks: list[Task], place: Place, workers: int, scheduler: Scheduler
) -> Iterator[tuple[Task, str | None]]:
    here = [task for task in tasks if task.refusal or not (workers or scheduler)]
    queue = Queue(here)
    while queue.shapes:
        task = queue.take("")
        yield task, run_cell(task, place)
    if len(here) < len(tasks):
        with connected(scheduler, min(workers, len(tasks) - len(here))) as client:
            if not client.nthreads():
                tqdm.write("The scheduler has no workers yet; waiting for them.", sys.stderr)
            yield from dispatch(client, [task for task in tasks if not task.refusal], place)


def _settle(study: Study, task: Task, failure: str | None) -> None:
    """Read how a cell ended. A worker that died, or could not reach the store, has recorded nothing."""
    study.refresh([task])
    if study.records[task.key].status == "finished":
        study.ran += 1
        return
    cause = failure or "its worker logged to another store"
    if study.records[task.key].failure != cause:
        record_failure(study.store, task, study.plan.name, cause)
        study.refresh([task])
    study.records[task.key] = Record("failed", study.records[task.key].run_id, failure=cause)


def run_cells(
    study: Study, folder: Folder, workers: int, scheduler: Scheduler, figures: bool, show: bool
) -> None:
    """Run the cells that have not finished."""
    store, name, tasks = study.store, study.plan.name, waiting(study)
    store.experiment()
    # Behind a tracking server, a cluster's workers keep their files where they were started.
    own = scheduler and store.server and folder is None
    place = Place(name, None if own else str(store.root), store.server, figures)
    counts = {"total": len(study.distinct), "initial": len(study.distinct) - len(tasks)}
    hidden = not (show and is_watched())
    try:
        with (
            Signals() as signals,
            tqdm(desc=name, unit="cell", leave=False, smoothing=0.05, disable=hidden, **counts) as bar,
            contextlib.closing(_outcomes(tasks, place, workers, scheduler)) as outcomes,  # type: ignore[type-var]
        ):
            for task, failure in outcomes:
                with signals.held():
                    _settle(study, task, failure)
                if show and (record := study.records[task.key]).failure:
                    bar.write(f"failed at {task.place}: {record.failure}", sys.stderr)
                bar.update()
    except (KeyboardInterrupt, OSError) as error:
        error.__notes__ = ["Run the sweep again to continue it."]
        raise


def carry_out(
    study: Study, folder: Folder, workers: int, scheduler: Scheduler, figures: bool, show: bool
) -> None:
    """Run the cells that have not finished, and log the sweep's tables and figures."""
    run_cells(study, folder, workers, scheduler, figures, show)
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
    return opened(plan(source, profile, seed, replicates), store)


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
        Report to a terminal.

    Examples
    --------
    >>> grid = {"base": {"model.kind": "rff", "data.n_train": 20}, "grid": {"model.width": [4, 400]}}
    >>> study = fl.sweep(grid, progress=False)
    >>> study.frame["kernel/frobenius"].is_monotonic_decreasing
    True
    """
    check_workers(workers, scheduler)
    study = load_sweep(source, store=store, profile=profile, seed=seed, replicates=replicates)
    carry_out(study, store, workers, scheduler, run_figures, progress)
    return study
