import contextlib
import re
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

import fl
from fl.errors import InputError
from fl.runs.database import is_at
from fl.runs.store import Store

ROOT = Path(__file__).parents[2]
KILL_WHILE_MIGRATING = """
import os, sys
from fl.runs.store import Store
def hook(event, args):
    if event == "open" and "db_migrations/versions" in str(args[0]):
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
Store(sys.argv[1]).experiment()
"""
START_TOGETHER = """
import sys
from fl.runs.store import Store
print(flush=True), input()
Store(sys.argv[1]).start("train")
"""


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_two_first_runs_succeed_even_after_a_creator_was_killed(tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILL_WHILE_MIGRATING, tmp_path], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    assert list(tmp_path.glob("mlflow.db.*"))
    command, pipe = [sys.executable, "-c", START_TOGETHER, tmp_path], subprocess.PIPE
    pair = [subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, stderr=pipe) for _ in range(2)]
    for process in pair:
        process.stdout.readline()
    for process in pair:
        process.stdin.write(b"\n")
        process.stdin.flush()
    assert [(process.communicate()[1], process.returncode) for process in pair] == [(b"", 0)] * 2
    assert len(list(Store(tmp_path).search())) == 2
    assert {path.name for path in tmp_path.iterdir()} == {"mlflow.db", "mlruns"}


def test_names_are_text(store):
    runs = Store(store)
    names = ["it's", 'a "b"', "'\"", "a_b", "a%b", "aXb", "axb", "`x` or 1=1", "ν\\½", "latest ", "0" * 32]
    ids = [runs.start("train", name).run_id for name in names]
    assert [runs.find(name).info.run_id for name in names] == ids
    assert runs.find(ids[3]).info.run_name == names[3]


def test_latest_is_a_training_run_and_a_shared_name_is_refused(store):
    runs = Store(store)
    first, second = (runs.start("train", "twin").run_id for _ in range(2))
    comparison = runs.start("compare").run_id
    assert runs.find("latest").info.run_id == second
    with pytest.raises(InputError, match=f"2 runs are named 'twin'.*{second}, {first}"):
        runs.find("twin")
    with pytest.raises(InputError, match="no training run"):
        runs.find(comparison)
    runs.client.delete_run(second)
    assert runs.find("twin").info.run_id == runs.find("latest").info.run_id == first


def test_runs_go_on_after_their_experiment_is_deleted(store):
    runs = Store(store)
    runs.client.delete_experiment(runs.start("train").run.info.experiment_id)
    assert runs.start("train").run_id == runs.find("latest").info.run_id


def test_a_store_can_be_replaced_while_python_runs(store, empty_store):
    Store(store).start("train")
    shutil.rmtree(store)
    shutil.copytree(empty_store, store)
    assert list(Store(store).search()) == []


def test_a_damaged_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "mlflow.db").write_text("not a database, but longer than the header of one" * 9)
    before = (tmp_path / "mlflow.db").read_bytes()
    with pytest.raises(InputError, match=r"cannot use the store.*not a database"):
        Store(tmp_path).start("train")
    assert (tmp_path / "mlflow.db").read_bytes() == before


def test_a_copy_stands_alone(train, closed_form, store, tmp_path):
    original = train(closed_form)
    before = contents(store)
    copy = shutil.copytree(store, tmp_path / "it's a %20 #copy?")
    Store(copy).client.update_run(original.run_id, status="KILLED")
    again, new = train(resume="latest", store=copy), train(closed_form, store=copy)
    assert contents(store) == before
    shutil.rmtree(store)
    client = MlflowClient(Store(copy).client.tracking_uri)
    for result in (again, new):
        assert "gram.npz" in {entry.path for entry in client.list_artifacts(result.run_id)}
        loaded = fl.load(result.run_id, store=copy)
        np.testing.assert_array_equal(loaded.predict([0.3]).mean, original.predict([0.3]).mean)
    assert not store.exists()


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_tracking_uri_may_name_the_stores_own_database(elsewhere, train, closed_form, store, monkeypatch):
    earlier = train(closed_form)
    monkeypatch.chdir(store.parent if elsewhere else store)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{'store/' * elsewhere}mlflow.db")
    later = train(closed_form, store=None)
    assert fl.load(earlier.run_id).metrics == earlier.metrics
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert fl.load(later.run_id, store=store).metrics == later.metrics


def test_a_read_only_store_is_read_and_refuses_new_runs_in_plain_words(train, closed_form, store, capfd):
    result = train(closed_form)
    # SQLite treats a file with this header as read-only, even for root, whom no permission binds.
    with (store / "mlflow.db").open("r+b") as file:
        file.seek(18)
        file.write(b"\3")
    assert fl.load("latest", store=store).metrics == result.metrics
    with pytest.raises(InputError, match=r"^cannot use the store \S+: it is read-only; make it writable"):
        train(closed_form)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("revision", "remedy"),
    [("451aebb31d03", "older than .* run mlflow db upgrade (.*)"), ("f00", "newer than .* --upgrade mlflow")],
)
def test_tables_of_another_mlflow_are_named_with_the_step_to_take(revision, remedy, empty_store, tmp_path):
    store = shutil.copytree(empty_store, tmp_path / "my runs")
    with contextlib.closing(sqlite3.connect(store / "mlflow.db")) as sql, sql:
        sql.execute("UPDATE alembic_version SET version_num = ?", [revision])
    with pytest.raises(InputError, match=remedy) as refusal:
        fl.load("latest", store=store)
    for uri in re.search(remedy, str(refusal.value)).groups():
        assert is_at(store / "mlflow.db", *shlex.split(uri))
