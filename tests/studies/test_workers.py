"""No state of a cluster leaves a sweep waiting for ever. The cells here are stand-ins, on real workers."""

import os
import signal
import sys
import time

import dask
import psutil
import pytest
from distributed import Client, LocalCluster, get_worker
from distributed.core import Status

from fl.studies.execution import cluster, workers
from fl.studies.execution.cluster import HOST, dispatch, interruptible
from fl.studies.execution.workers import OutOfReach

LOOPBACK = {
    "protocol": "tcp",
    "host": HOST,
    "dashboard_address": f"{HOST}:0",
    "worker_dashboard_address": f"{HOST}:0",
    "scheduler_kwargs": {"dashboard": False},
    "threads_per_worker": 1,
}


@pytest.fixture
def ended(monkeypatch):
    """What each of the named cells ends with, if `cell` is what runs them."""
    monkeypatch.setattr(workers, "GRACE_SECONDS", 1)

    class Named(str):
        seconds, shape, key, batches = 1, None, property(str), False

    def run(client, cell, names):
        monkeypatch.setattr(cluster, "_on_a_worker", cell)
        return dispatch(client, [*map(Named, names)], None)

    return run


@pytest.fixture
def client():
    """Two workers in this process, which nothing restarts."""
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
        LocalCluster(n_workers=2, processes=False, memory_limit=0, **LOOPBACK) as local,
        Client(local) as connected,
    ):
        yield connected


def address(task, place):
    return get_worker().address


def pause(dask_worker):
    dask_worker.status = Status.paused


def close_workers(client):
    for worker in list(client.cluster.workers.values()):
        client.sync(worker.close)


@pytest.mark.slow
def test_a_worker_that_pauses_at_its_memory_limit_finishes_its_cell_and_is_restarted(ended):
    def leaky(task, place):
        if task == "leaky":
            sys.leak = b"x" * (450_000_000 - psutil.Process().memory_info().rss)
            while get_worker().status != Status.paused:
                time.sleep(0.05)
            time.sleep(2)  # Past the grace that an idle worker has.
        return os.getpid()

    with (
        dask.config.set({"distributed.worker.memory.terminate": False}),
        LocalCluster(n_workers=1, memory_limit=500_000_000, **LOOPBACK) as local,
        Client(local) as client,
    ):
        process = dict(ended(client, leaky, ["first", "leaky", "last"]))
    assert process["first"] == process["leaky"] != process["last"]


def test_a_cell_that_was_sent_to_a_worker_as_it_paused_goes_to_another(ended, client, monkeypatch):
    (paused, other), submit = client.nthreads(), client.submit

    def too_late(*args, **options):
        client.run(pause, workers=[paused])
        return submit(*args, **options)

    monkeypatch.setattr(client, "submit", too_late)
    assert dict(ended(client, address, "abc")) == dict.fromkeys("abc", other)


def test_a_retired_worker_leaves_its_cells_to_the_others(ended, client):
    cells = ended(client, address, "abcdef")
    first, retired = next(cells)
    client.retire_workers([retired], close_workers=False)
    rest = dict(cells)
    assert sorted([first, *rest]) == list("abcdef") and retired not in rest.values()


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (lambda client: client.run(pause), "paused near their memory limit; start them again with more"),
        (close_workers, "no workers left"),
        (lambda client: client.sync(client.cluster.scheduler.close), "connection to the scheduler was lost"),
    ],
    ids=["paused", "gone", "scheduler"],
)
def test_a_cluster_that_can_run_no_more_cells_ends_the_sweep(mishap, message, ended, client, monkeypatch):
    monkeypatch.setattr(workers, "PATIENCE_SECONDS", 0)
    cells = ended(client, address, "abcdef")
    next(cells)
    mishap(client)
    with pytest.raises(OSError, match=message):
        list(cells)


def test_a_job_that_is_still_in_the_queue_is_waited_for(client, monkeypatch):
    monkeypatch.setattr(workers, "PATIENCE_SECONDS", 0)
    watched = workers.Workers(client)
    watched.look()
    with monkeypatch.context() as patch:
        patch.setattr(LocalCluster, "requested", {*client.cluster.requested, "queued"})
        watched.note_idle()
    with pytest.raises(OSError, match="no workers left"):
        watched.note_idle()


def test_a_cell_s_own_timeout_is_its_failure_and_a_lost_store_stops_all(ended, client):
    def failing(task, place):
        raise TimeoutError("slow disk") if task == "slow" else OutOfReach("no store")

    assert dict(ended(client, failing, ["slow"])) == {"slow": "TimeoutError: slow disk"}
    with pytest.raises(OutOfReach, match="no store"):
        list(ended(client, failing, ["cut off"]))


def test_ctrl_c_is_no_success_under_the_handler_of_dask_jobqueue():
    def theirs(*_):
        sys.exit()

    theirs.__module__ = "dask_jobqueue.runner"
    before = signal.signal(signal.SIGINT, theirs)
    try:
        with pytest.raises(KeyboardInterrupt), interruptible():
            signal.raise_signal(signal.SIGINT)
        assert signal.getsignal(signal.SIGINT) is theirs
    finally:
        signal.signal(signal.SIGINT, before)
