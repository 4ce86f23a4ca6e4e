"""`fl ui`."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tqdm import tqdm

from fl.cli.parsing import Folder, parse
from fl.errors import InputError
from fl.runs.links import DEFAULT_PORT, HOST, remember_port, served_address
from fl.runs.signals import Signals

if TYPE_CHECKING:
    from fl.runs.store import Store

FIRST_RUNS = 25


@dataclass(frozen=True, kw_only=True)
class Ui:
    """Serve MLflow's pages for a store, to this machine only."""

    store: Folder = None
    """The folder of mlflow.db and mlruns/; the working folder unless given."""
    port: int = DEFAULT_PORT
    """0 takes any free port."""


def main(args: list[str]) -> None:
    options = parse(Ui, args, "fl ui")
    from fl.runs.database import uri_of
    from fl.runs.store import Store

    store = Store(options.store)
    if store.server and store.server.startswith("http"):
        _announce(store, served_address(store), "MLFLOW_TRACKING_URI names a server. Its runs are at {}")
        return
    if not store.root.is_dir():
        raise InputError(f"--store {options.store}: there is no such folder")
    port = _free_port(options.port)
    store.experiment()
    # MLflow's defaults of four workers and a job runner take several times as long to start.
    command = ["server", "--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    command += ["--backend-store-uri", store.server or uri_of(store.database)]
    with Signals(), tempfile.TemporaryFile("w+", errors="replace") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "mlflow", *command],
            cwd=store.root,
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=log,
            stderr=log,
        )
        try:
            print("Starting MLflow…", file=sys.stderr)
            while server.poll() is None and not _listening(port):
                time.sleep(0.1)
            if server.poll() is None:
                with contextlib.suppress(OSError):  # A read-only store can still be browsed.
                    remember_port(store, port)
                _announce(store, f"http://{HOST}:{port}", "Runs: {}\nCtrl-C stops it.")
            if server.wait():
                log.seek(0)
                raise SystemExit(f"MLflow's server failed:\n{log.read()[-2000:]}")
        except KeyboardInterrupt:
            pass
        finally:
            server.terminate()
            server.wait()


def _announce(store: "Store", address: str, line: str) -> None:
    """Print the link once some of an earlier release's runs are described. The others follow behind it."""
    link, earlier = store.table_link(), store.undescribed("compare", "sweep", "train")
    # Sweeps and their cells may be thousands of runs.
    first = [run for run in earlier if "sweep" not in (run.data.tags["fl.kind"], *run.data.tags)][:FIRST_RUNS]
    _describe(store, first)
    print(line.format(f"{address}/{link}"), flush=True)
    done = {run.info.run_id for run in first}
    _describe(store, [run for run in earlier if run.info.run_id not in done])


def _describe(store: "Store", runs: list) -> None:
    if not runs:
        return
    # These load JAX.
    from fl.runs.backfill import backfill
    from fl.studies.reporting.backfill import backfill_sweep

    for run in tqdm(runs, "Describing earlier runs", leave=False, disable=None):
        (backfill_sweep if run.data.tags["fl.kind"] == "sweep" else backfill)(store, run)


def _free_port(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    except OverflowError:
        raise InputError(f"--port {port}: should be from 0 to 65535") from None
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"cannot listen on port {port}: {cause}; choose another --port, or 0 for any"
        ) from error


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
