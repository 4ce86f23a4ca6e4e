"""Real MLflow servers, on loopback."""

import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import fl
from fl.cli import main
from fl.runs.links import served_address
from fl.runs.store import Store
from fl.runs.tracker import DESCRIPTION, OWN_DESCRIPTION

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_fl_ui_serves_a_runs_artifacts_takes_new_runs_and_stops_when_told(
    train, closed_form, store, monkeypatch
):
    result = train(closed_form)
    command = [sys.executable, "-c", "from fl.cli import main; main()", "ui", "--store", store, "--port", "0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as ui:
        try:
            port = int(re.search(r"127\.0\.0\.1:(\d+)/#/experiments/\d+/runs", ui.stdout.readline())[1])
            address = f"http://127.0.0.1:{port}/get-artifact?run_id={result.run_id}&path=config.toml"
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as page:
                assert page.read() == (result.artifacts / "config.toml").read_bytes()
            assert served_address(Store(store)) == f"http://127.0.0.1:{port}"
            # A server on a store with earlier runs keeps new ones in the very folder that fl writes to.
            monkeypatch.setenv("MLFLOW_TRACKING_URI", served_address(Store(store)))
            later = train(closed_form)
            assert fl.load("latest", store=store).run_id == later.run_id
        finally:
            ui.terminate()
    assert (ui.returncode, listening(port)) == (0, False)


def test_a_server_holds_runs_that_any_folder_can_load_or_finish(
    train, closed_form, tmp_path, monkeypatch, capsys
):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    quiet = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen([*command, "--workers", "1"], cwd=tmp_path, env=quiet) as server:
        try:
            while not listening(port):
                assert server.poll() is None
                time.sleep(0.2)
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
            first = train(closed_form, name="it's here", store=tmp_path / "a")
            loaded = fl.load("it's here", store=tmp_path / "b")
            (loaded.artifacts / "posterior.npz").write_bytes(b"PK")
            assert fl.load("it's here", store=tmp_path / "b").metrics == first.metrics

            client = Store().client
            described = client.get_run(first.run_id).data.tags[DESCRIPTION]
            for tag in (DESCRIPTION, OWN_DESCRIPTION):
                client.delete_tag(first.run_id, tag)
            main(["ui", "--store", str(tmp_path / "d")])
            assert f"127.0.0.1:{port}/#/experiments/" in capsys.readouterr().out
            assert client.get_run(first.run_id).data.tags[DESCRIPTION] == described
            assert "gram.png" in {entry.path for entry in client.list_artifacts(first.run_id)}
            assert not (tmp_path / "d").exists()

            Store().client.set_terminated(first.run_id, "KILLED")
            resumed = train(resume="latest", store=tmp_path / "c")
        finally:
            server.terminate()
    for result in (loaded, resumed):
        assert (result.run_id, result.artifacts.exists()) == (first.run_id, True)
        np.testing.assert_array_equal(result.predict([0.3]).mean, first.predict([0.3]).mean)
    assert not list(tmp_path.glob("[abc]/mlflow.db"))
    assert capsys.readouterr() == ("", "")
    with pytest.raises(fl.InputError, match="check MLFLOW_TRACKING_URI"):
        fl.load("latest", store=tmp_path / "b")
