"""Cells on Dask workers."""

import contextlib
import logging
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import psutil
from distributed import Client, Future, KilledWorker, LocalCluster, Lock, Worker, WorkerPlugin, wait
from distributed.deploy import Cluster

from fl.errors import InputError
from fl.runs.interpreter import collect_seldom
from fl.studies.execution.cards import share_cards
from fl.studies.execution.queue import Queue
from fl.studies.execution.workers import OutOfReach, Workers

if TYPE_CHECKING:
    from fl.studies.execution.cells import Place
    from fl.studies.execution.tasks import Task

HOST = "127.0.0.1"
CONNECT_SECONDS, POLL_SECONDS = 10, 1
MOST_DEATHS = 3
LOCAL_SETTINGS = {
    # Dask would sample each process 100 times a second, for a dashboard that is not there.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    # Each cell is tied to its worker, and returns no data.
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    # Dask would have every freed array handed back to the system, which must then clear its pages again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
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


class _CollectsSeldom(WorkerPlugin):
    def setup(self, worker: Worker) -> None:
        collect_seldom()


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
        stack.enter_context(dask.config.set({} if scheduler else LOCAL_SETTINGS))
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
        if not scheduler:
            client.register_plugin(_CollectsSeldom())
            share_cards(client, workers)
        yield client


@contextlib.contextmanager
def _claimed(task: "Task", blocking: bool = True) -> Iterator[bool]:
    """A cell goes on when its driver is killed, and the next driver may send it to another worker."""
    lock = Lock(f"fl-{task.key}")
    with contextlib.ExitStack() as stack:
        # Dask would keep a timer running for every lock that the worker has ever had.
        if timer := getattr(lock, "refresh_callback", None):
            stack.callback(lock.loop.add_callback, timer.stop)
        if is_ours := lock.acquire(blocking):
            stack.callback(lock.release)
        yield is_ours


def _on_a_worker(task: "Task", place: "Place") -> str | None:
    from fl.studies.execution.cells import run_cell

    with _claimed(task):
        return run_cell(task, place)


def _batch_on_a_worker(tasks: list["Task"], place: "Place") -> bool:
    """Only the worker knows whether it has an accelerator."""
    from fl.accelerator import batched
    from fl.studies.execution.batches import sample_together

    if is_batched := batched():
        with contextlib.ExitStack() as stack:
            sample_together([task for task in tasks if stack.enter_context(_claimed(task, False))], place)
    return is_batched


def _answer(future: Future) -> Any:
    """An ended future's result, or why it failed. A `TimeoutError` means that its worker is slow to tell."""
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

    A task is tied to its worker, so it is taken back here if that one dies or will not start it. A future
    of several tasks is a batch, which ends none of them.
    """
    queue, running, deaths = Queue(tasks), dict[Future, tuple[str, list["Task"]]](), Counter[str]()
    workers = Workers(client)
    while queue.shapes or running:
        workers.look()
        for future, (worker, sent) in list(running.items()):
            died = worker not in workers.present or _is_lost(future)
            if died or (workers.is_stalled(worker) and not future.done()):
                running.pop(future)
                future.cancel()
                task = sent[0]
                deaths[task.key] += died and len(sent) == 1
                if len(sent) > 1:
                    queue.return_batch(worker, sent)
                elif deaths[task.key] < MOST_DEATHS:
                    queue.put_back(task)
                else:
                    yield task, "each worker that tried it died, perhaps by running out of memory or time"
        load = Counter(worker for worker, _ in running.values())
        if queue.shapes:
            workers.restart_paused(but=load)
        for worker in (workers.threads() - load).elements():
            if queue.shapes:
                sent = queue.take_batch(worker, len(workers.present)) or [queue.take(worker)]
                submit = partial(client.submit, workers=[worker], pure=False)
                if len(sent) > 1:
                    running[submit(_batch_on_a_worker, sent, place)] = worker, sent
                else:
                    running[submit(_on_a_worker, sent[0], place)] = worker, sent
        if running:
            workers.note_busy()
            for future, answer in _ended(client, list(running)).items():
                worker, sent = running.pop(future)
                if len(sent) > 1:
                    queue.return_batch(worker, sent, was_tried=bool(answer))
                else:
                    workers.proven.add(worker)
                    yield sent[0], answer
        elif queue.shapes:
            workers.note_idle()
            time.sleep(POLL_SECONDS)


def _ended(client: Client, futures: list[Future]) -> dict[Future, Any]:
    """Those that end within a short wait, with their answers."""
    ended = {}
    with client.as_current(), contextlib.suppress(TimeoutError, CancelledError):
        for future in wait(futures, timeout=POLL_SECONDS, return_when="FIRST_COMPLETED").done:
            if not _is_lost(future):
                ended[future] = _answer(future)
    return ended
