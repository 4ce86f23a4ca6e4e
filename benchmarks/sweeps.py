"""What a sweep costs beside its mathematics, in CPU seconds.

    python -m benchmarks.sweeps study --against OTHER_CHECKOUT
    python -m benchmarks.sweeps idle
    python -m benchmarks.sweeps scale
    python -m benchmarks.sweeps batch

Each figure comes from a fresh process and a temporary store.
"""

import contextlib
import io
import multiprocessing
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
import tracemalloc
import uuid
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import tyro

import fl
from fl import cli

ROOT = Path(__file__).parents[1]
SMALL_FIT = {"model.kind": "rff", "model.width": 8, "data.n_train": 12, "data.n_test": 16}
SEEDS = 50
Figures = dict[str, float]


def _fresh(function: Callable[..., Figures], *arguments: Any, **environment: str) -> Figures:
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment), ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function, *arguments).result()


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _seconds(function: Callable[[], object]) -> float:
    """Of this process, and of the workers that it has started and ended."""
    began = time.process_time() + _children_seconds()
    function()
    return time.process_time() + _children_seconds() - began


def _table(columns: dict[str, Figures]) -> None:
    """With the ratio of the last column to the first."""
    print(f"{'':<44}", *(f"{name:>12}" for name in (*columns, "ratio")))
    for row in next(iter(columns.values())):
        values = [column[row] for column in columns.values()]
        print(f"{row:<44}", *(f"{value:>12.3g}" for value in (*values, values[-1] / values[0])), flush=True)


def study(against: Path, name: str = "kernel-recovery", profile: str = "quick") -> None:
    """`fl sweep`, workers included, from another checkout and from this one."""
    columns = {}
    for label, root in ("other", against), ("this", ROOT):
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"PYTHONPATH": str(root), "JAX_COMPILATION_CACHE_DIR": f"{folder}/jax"}
            command = [sys.executable, "-c", "from fl.cli import main; main()", "sweep", name, "--profile"]
            run = partial(subprocess.run, cwd=root, env=environment, check=True, stdout=subprocess.DEVNULL)
            columns[label] = {
                f"with the compilation cache {cache}": _seconds(
                    partial(run, [*command, profile, "--store", f"{folder}/{cache}"])
                )
                for cache in ("empty", "filled")
            }
    _table(columns)


def _per_cell(store: Path | str, base: dict, cells: int, workers: int = 0) -> float:
    """Milliseconds for each further cell, once a first few have paid for imports and compilation."""
    from fl.studies import sweep

    opened = fl.load_sweep({"base": base}, store=store, seed=10**6, replicates=cells + 3)
    settle, marks = sweep._settle, []

    def marking(*arguments: Any) -> None:
        settle(*arguments)
        if len(marks) in (2, cells + 2):
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            marks.append(sum(sum(process.cpu_times()[:2]) for process in family))
        else:
            marks.append(None)

    with mock.patch.object(sweep, "_settle", marking):
        sweep.run_cells(opened, store, workers, None, figures=False, show=False)
    assert opened.counts["ran"] == cells + 3
    return 1000 * (marks[-1] - marks[2]) / cells


def _idle_cell(task: Any, place: Any) -> str | None:
    """A real cell, with its locks, run, parameters and config, whose measure returns at once."""
    from fl.studies.execution import cells

    with mock.patch.object(cells, "measure", lambda *_: ({"nothing": 0.0}, True)):
        return cells.run_cell(task, place)


def _idle_on_a_worker(task: Any, place: Any) -> str | None:
    from fl.studies.execution import cluster

    with cluster._claimed(task):
        return _idle_cell(task, place)


def _idle(cells: int) -> Figures:
    nothing = SMALL_FIT | {"cell.kind": "prior"}
    with (
        tempfile.TemporaryDirectory() as store,
        mock.patch("fl.studies.execution.cluster._on_a_worker", _idle_on_a_worker),
    ):
        with mock.patch("fl.studies.sweep.run_cell", _idle_cell):
            here = _per_cell(store, nothing, cells)
        return {
            "a cell that does nothing": here,
            "the same on a Dask worker": _per_cell(store, nothing | {"model.width": 9}, cells, workers=1),
            "random features on 12 rows, with metrics": _per_cell(store, SMALL_FIT, cells // 5),
        }


def idle(cells: int = 50) -> None:
    """Milliseconds for each cell, driver and worker together."""
    figures = _fresh(_idle, cells)
    for name, value in figures.items():
        print(f"{name:<44} {value:>6.0f} ms {value / min(figures.values()):>6.1f}")


def _copy_run(sql: sqlite3.Connection, original: str, key: str) -> None:
    """Its rows in MLflow's tables, under another id and config hash, with some noise on its metrics."""
    noisy = "value * (1 + abs(random() % 1000) / 1e4)"
    own = {"tags": "iif(key = 'fl.config_hash', :key, value)", "metrics": noisy, "latest_metrics": noisy}
    names = {"original": original, "copy": uuid.uuid4().hex, "key": key}
    with sql:
        for table in "runs", "params", "tags", "metrics", "latest_metrics":
            columns = [row[1] for row in sql.execute(f"PRAGMA table_info({table})")]
            changed = {"run_uuid": ":copy", "value": own.get(table, "value")}
            values = ", ".join(changed.get(column, column) for column in columns)
            sql.execute(f"INSERT INTO {table} SELECT {values} FROM {table} WHERE run_uuid = :original", names)
        sql.execute(
            "INSERT INTO inputs SELECT :copy, source_type, source_id, destination_type, :copy, step "
            "FROM inputs WHERE destination_type = 'RUN' AND destination_id = :original",
            names,
        )


def _peak_megabytes() -> float:
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    )


def _allocated_megabytes(function: Callable[[], object]) -> float:
    """Unlike the process's peak, this leaves out the libraries, and counts memory that is used again."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def _source(cells: int) -> dict[str, Any]:
    trend = {"metric": "f/error", "log": True, "slope": "model.lengthscale", "expect": "above"}
    return {
        "title": "scale",
        "base": SMALL_FIT,
        "replicates": SEEDS,
        "grid": {"model.lengthscale": [0.1 + point / 100 for point in range(cells // SEEDS)]},
        "hypotheses": [{"claim": "The error rises with the lengthscale."} | trend],
        "figures": [{"metric": ["f/error", "kernel/error"], "x": "model.lengthscale", "log": True}],
    }


def _scale(cells: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        store, copying = Path(folder), []
        first = fl.sweep(_source(2 * SEEDS), store=store, seed=SEEDS, replicates=1, progress=False)
        original, report = first.frame["run_id"][0], partial(cli.main, ["report", "--store", folder])
        report()
        disk = (store / "mlflow.db").stat().st_size
        sql = sqlite3.connect(store / "mlflow.db")
        sql.execute("PRAGMA synchronous = OFF")

        def copy(task: Any, place: Any) -> None:
            copying.append(_seconds(partial(_copy_run, sql, original, task.key)))

        sweep = partial(fl.sweep, _source(cells), store=store, progress=False)
        with mock.patch("fl.studies.sweep.run_cell", copy):
            figures = {"driver, s": _seconds(sweep) - sum(copying)}
            figures["its peak memory, MB"] = _peak_megabytes()
            figures["the finished sweep again, s"] = _seconds(sweep)
            figures["the most that it allocates for that, MB"] = _allocated_megabytes(sweep)
        assert len(copying) == cells
        figures["fl report, s"] = _seconds(report)
        figures["report.html, MB"] = (store / "report.html").stat().st_size / 1e6
        figures["mlflow.db, MB"] = ((store / "mlflow.db").stat().st_size - disk) / 1e6
        files = (store / "mlruns" / "fl" / original).rglob("*.*")
        figures["files of one real cell, MB"] = sum(file.stat().st_size for file in files) / 1e6
        figures["one more real cell, ms"] = _per_cell(store, SMALL_FIT, 10)
    return figures


def scale(cells: tuple[int, ...] = (1000, 10_000)) -> None:
    """The real driver, database and report. A stub stands for each fit: it copies a real cell's rows.

    The stub's time is left out, and it copies no files. Real cells are then run in the filled store.
    """
    _table({f"{count:,}": _fresh(_scale, count) for count in cells})


def _sampling(cells: int, width: int, rows: int, together: bool) -> Figures:
    from fl.config.files import build_config
    from fl.experiment import prepare
    from fl.inference import fit
    from fl.inference.collapsed.batch import fit_together

    settings = {"model.width": width, "data.n_train": rows, "inference.warmup": 50, "inference.draws": 50}
    methods = [prepare(build_config(settings | {"seed": seed})).method for seed in range(cells)]
    sample = partial(fit_together, methods) if together else lambda: [fit(method) for method in methods]
    sample()
    return {f"{cells} fits, once compiled": _seconds(sample)}


def batch(cells: int = 8, width: int = 8, rows: int = 12) -> None:
    """A loop over one compiled program, against one batched program on two virtual CPU devices."""
    sizes = cells, width, rows
    loop = _fresh(_sampling, *sizes, False)
    _table({"loop": loop, "batch": _fresh(_sampling, *sizes, True, JAX_NUM_CPU_DEVICES="2")})


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({each.__name__: each for each in (study, idle, scale, batch)})
