"""A scheduler, two workers with folders of their own and an MLflow server, as real processes on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Client

import fl
from fl.cli import main
from fl.runs.store import Store
from fl.studies.execution import cluster
from fl.studies.execution.cluster import connected
from fl.studies.execution.queue import Queue
from fl.studies.execution.tasks import Task
from fl.studies.reporting import summary

ROOT = Path(__file__).parents[2]
HOST = "127.0.0.1"
CELLS = 16
FILE = f"""
replicates = {CELLS}
[base]
model = {{ kind = "rff", width = 4 }}
data = {{ n_train = 9, n_test = 5 }}
"""


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def kill(parent):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (*parent.children(recursive=True), parent):
            process.kill()
    parent.wait()


@pytest.fixture
def start(tmp_path):
    """Python, in a new folder. Whatever is still running is killed afterwards."""
    started = []
    settings = {
        "PYTHONPATH": str(ROOT),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "DASK_DISTRIBUTED__SCHEDULER__LOCKS__LEASE_TIMEOUT": "5s",
        "DASK_DISTRIBUTED__SCHEDULER__LOCKS__LEASE_VALIDATION_INTERVAL": "1s",
    }

    def call(folder, *args, **options):
        (tmp_path / folder).mkdir(exist_ok=True)
        command = [sys.executable, *map(str, args)]
        started.append(psutil.Popen(command, cwd=tmp_path / folder, env=os.environ | settings, **options))
        return started[-1]

    yield call
    for parent in started:
        kill(parent)


@pytest.mark.slow
def test_killing_a_worker_the_driver_and_the_server_loses_and_doubles_no_cell(
    start, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(summary, "_write_figures", lambda *_: [])
    file, port, address = tmp_path / "mine.toml", free_port(), f"tcp://{HOST}:{free_port()}"
    file.write_text(FILE)
    tracking = ["--backend-store-uri", f"sqlite:///{tmp_path / 'served.db'}", "--workers", 1]
    serve = ["-m", "mlflow", "server", "--host", HOST, "--port", port, "--allowed-hosts", f"{HOST}:{port}"]
    server = start("server", *serve, *tracking)
    quiet = ["--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    start("scheduler", "-m", "dask", "scheduler", "--host", address, *quiet)
    options = ["--host", HOST, "--nthreads", 1, "--no-nanny", *quiet]
    workers = {name: start(name, "-m", "dask", "worker", address, *options) for name in "ab"}
    undisturbed = fl.sweep(file, store=store).frame
    until(lambda: listening(port))
    with Client(address, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://localhost:{port}")
    with pytest.raises(fl.InputError, match="--allowed-hosts"):
        fl.load_sweep(file, store=tmp_path / "reader")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{HOST}:{port}")
    command = ["-c", "from fl.cli import main; main()", "sweep", file, "--scheduler", address, "--json"]
    driver = start("driver", *command)

    def begun(worker):
        return list(tmp_path.glob(f"{worker}/mlruns/fl/*/artifacts/config.toml"))

    def unfinished(worker):
        return [path for path in begun(worker) if not path.with_name("result.json").exists()]

    orphan = until(lambda: unfinished("a"))[0].parents[1].name
    workers["a"].kill()
    seen = len(begun("b"))
    until(lambda: len(begun("b")) >= seen + 2 and unfinished("b"))
    driver.kill()

    def finished():
        frame = fl.load_sweep(file, store=tmp_path / "reader").frame
        return set(frame.query("status == 'finished'")["run_id"])

    driver, seen = start("driver", *command, stderr=subprocess.PIPE, text=True), len(begun("b"))
    until(lambda: len(begun("b")) >= seen + 2)
    kept = finished()
    until(lambda: unfinished("b"))
    kill(server)
    last_words = driver.communicate(timeout=240)[1].splitlines()[-1]
    assert driver.returncode == 1 and 2 <= len(kept) < CELLS
    assert f"server http://{HOST}:{port} does not answer" in last_words
    assert last_words.endswith("Run the sweep again to continue it.")
    start("server", *serve, *tracking)
    until(lambda: listening(port))

    out, _ = (again := start("driver", *command, stdout=subprocess.PIPE)).communicate(timeout=240)
    outcome = json.loads(out)
    assert (again.returncode, outcome["ran"] + outcome["skipped"], outcome["failed"]) == (0, CELLS, 0)
    assert outcome["ran"] and outcome["skipped"]
    runs = list(Store(tmp_path / "reader").search())
    assert Counter(run.info.status for run in runs) == {"FINISHED": CELLS}
    frame = fl.load_sweep(file, store=tmp_path / "reader").frame
    assert {orphan, *kept} <= set(frame["run_id"])
    assert {run.data.tags["mlflow.parentRunId"] for run in runs} == {outcome["run_id"]}
    same = [
        name for name in undisturbed if name not in ("run_id", "seconds") and not name.startswith("cost/")
    ]
    pd.testing.assert_frame_equal(frame[same], undisturbed[same], rtol=1e-8)
    assert not list(tmp_path.glob("[ab]/mlflow.db"))

    main(["figures", orphan, "--store", str(tmp_path / "reader")])
    served = Store(tmp_path / "reader").client.list_artifacts(orphan)
    assert {"figures", "gram.png"} <= {entry.path for entry in served}


def test_a_local_cluster_listens_on_loopback_alone_and_shares_out_the_cores(monkeypatch):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # Any earlier cluster has set it.
    with connected(None, 2) as client:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [
            each for process in family for each in process.net_connections() if each.status == "LISTEN"
        ]
        shares = client.run(lambda: psutil.Process().cpu_affinity()).values()
        assert not any(client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values())
    assert {each.laddr.ip for each in sockets} == {HOST}
    cores = psutil.Process().cpu_affinity()
    assert sorted(core for share in shares for core in share) == (cores if len(cores) > 1 else cores * 2)


def test_a_worker_keeps_to_its_shape_and_helps_with_another_at_the_end():
    tasks = [
        Task(None, None, {}, {}, seconds, shape=shape)
        for shape, seconds in zip("xyxyyy", (2, 1) * 2 + (1, 1), strict=True)
    ]
    queue = Queue(tasks)
    assert [queue.take(worker).shape for worker in "ababab"] == list("xyxyyy")
    assert not queue.shapes


def test_a_cell_that_kills_every_worker_fails_alone_even_with_one_worker(monkeypatch):
    def deadly(task, place):
        return os._exit(1) if task == "deadly" else None

    class Named(str):
        seconds, shape, key, batches = 1, None, property(str), False

    monkeypatch.setattr(cluster, "_on_a_worker", deadly)
    with connected(None, 1) as client:
        ended = dict(cluster.dispatch(client, [*map(Named, ("first", "deadly", "last"))], None))
    assert (ended["first"], ended["last"]) == (None, None)
    assert "each worker that tried it died" in ended["deadly"]
