"""Cells on Dask workers. A worker is given cells of one shape while any are left, so it compiles little."""

import contextlib
import logging
import os
import signal
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

import psutil
from distributed import Client, Future, KilledWorker, LocalCluster, Lock, Worker, WorkerPlugin, wait
from distributed.deploy import Cluster

from fl.errors import InputError
from fl.studies.execution.workers import OutOfReach, Workers

if TYPE_CHECKING:
    from fl.studies.execution.cells import Place
    from fl.studies.execution.tasks import Task

HOST = "127.0.0.1"
CONNECT_SECONDS, POLL_SECONDS = 10, 1
MOST_DEATHS = 3
Scheduler = str | Cluster | None


class _OwnCores(WorkerPlugin):
    """Share out the cores before JAX starts, since it sizes its threads by those that it may use."""

    def __init__(self, workers: int) -> None:
        self.workers, self.cores = workers, sorted(os.sched_getaffinity(0))

    def setup(self, worker: Worker) -> None:
        own = self.cores[int(str(worker.name)) % len(self.cores) :: self.workers]
        for thread in psutil.Process().threads():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, own)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Undo dask-jobqueue's handler of Ctrl-C, which would end the program as though it had succeeded."""
    handler: Any = signal.getsignal(signal.SIGINT)
    is_theirs = str(getattr(handler, "__module__", "")).startswith("dask_jobqueue")
    with contextlib.ExitStack() as stack:
        if is_theirs and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGINT, handler)
        yield


@contextlib.contextmanager
def connected(scheduler: Scheduler, workers: int) -> Iterator[Client]:
    """To that scheduler, or else to a new cluster that listens on loopback alone."""
    with contextlib.ExitStack() as stack:
        address: Any = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host=HOST,
                security=True,  # Dask runs any code that it is sent, so other users are kept out.
                dashboard_address=f"{HOST}:0",
                worker_dashboard_address=f"{HOST}:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach --scheduler {scheduler}: {error}") from error
        if not scheduler and hasattr(os, "sched_setaffinity"):
            client.register_plugin(_OwnCores(workers))
        yield client


def _on_a_worker(task: "Task", place: "Place") -> str | None:
    from fl.studies.execution.cells import run_cell

    # A cell goes on when its driver is killed, and the next driver may send it to another worker.
    with Lock(f"fl-{task.key}"):
        return run_cell(task, place)


class Queue:
    """Waiting tasks, by shape. The dearest shapes go first, so that they do not hold up the end."""

    def __init__(self, tasks: Sequence["Task"]) -> None:
        self.shapes: dict[Hashable, deque[Task]] = defaultdict(deque)
        for task in sorted(tasks, key=lambda task: -task.seconds):
            self.shapes[task.shape].append(task)
        self.last: dict[str, Hashable] = {}

    def take(self, worker: str) -> "Task":
        if worker not in self.last or self.last[worker] not in self.shapes:
            busy = Counter(self.last.values())
            self.last[worker] = min(self.shapes, key=lambda shape: busy[shape] / len(self.shapes[shape]))
        task = self.shapes[shape := self.last[worker]].popleft()
        if not self.shapes[shape]:
            del self.shapes[shape]
        return task


def _failure(future: Future) -> str | None:
    """Of a future that has ended. A `TimeoutError` means that its worker has not handed the answer over."""
    if future.status != "error":
        return future.result(timeout=CONNECT_SECONDS)
    error = future.exception(timeout=CONNECT_SECONDS)
    if isinstance(error, OutOfReach):
        raise error
    return f"{type(error).__name__}: {error}"


def _is_lost(future: Future) -> bool:
    return future.cancelled() or (future.status == "error" and isinstance(future.exception(), KilledWorker))


def dispatch(client: Client, tasks: Sequence["Task"], place: "Place") -> Iterator[tuple["Task", str | None]]:
    """Each task as it ends, with why it failed if it did. Workers may come, pause and go meanwhile.

    A task is tied to its worker, so it is taken back here if that one dies or will not start it.
    """
    queue, running, deaths = Queue(tasks), dict[Future, tuple[str, "Task"]](), Counter[str]()
    workers = Workers(client)
    while queue.shapes or running:
        workers.look()
        for future, (worker, task) in list(running.items()):
            died = worker not in workers.present or _is_lost(future)
            if died or (workers.is_stalled(worker) and not future.done()):
                running.pop(future)
                future.cancel()
                deaths[task.key] += died
                if deaths[task.key] < MOST_DEATHS:
                    queue.shapes[task.shape].appendleft(task)
                else:
                    yield task, "each worker that tried it died, perhaps by running out of memory or time"
        load = Counter(worker for worker, _ in running.values())
        if queue.shapes:
            workers.restart_paused(but=load)
        for worker in (workers.threads() - load).elements():
            if queue.shapes:
                task = queue.take(worker)
                running[client.submit(_on_a_worker, task, place, workers=[worker], pure=False)] = worker, task
        if running:
            workers.note_busy()
            for future, failure in _ended(client, list(running)).items():
                worker, task = running.pop(future)
                workers.proven.add(worker)
                yield task, failure
        elif queue.shapes:
            workers.note_idle()
            time.sleep(POLL_SECONDS)


def _ended(client: Client, futures: list[Future]) -> dict[Future, str | None]:
    """Those that end within a short wait, with their failures."""
    ended = {}
    with client.as_current(), contextlib.suppress(TimeoutError, CancelledError):
        for future in wait(futures, timeout=POLL_SECONDS, return_when="FIRST_COMPLETED").done:
            if not _is_lost(future):
                ended[future] = _failure(future)
    return ended
