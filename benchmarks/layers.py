"""What measuring every layer adds to a run.

    python -m benchmarks.layers

Each case is one run in a fresh process with an empty cache of compiled programs. The share is of the whole
run's CPU time. The metrics are then computed again from the run's draws repeated, to show how their memory
grows: it is the peak of what NumPy and Python allocate, beyond the draws themselves.

The large cases have 1,000 rows, 32 inputs and depth 3. They are cut short, and are among the quickest methods
at that size, since a longer fit only lowers the share.
"""

import multiprocessing
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import tyro

LARGE = {"data.n_train": 1000, "data.dim": 32, "data.lengthscale": 6.0, "model.lengthscale": 6.0}
LARGE |= {"model.depth": 3, "model.activation": "tanh", "model.noise": 0.3}
CASES: dict[str, dict[str, Any]] = {
    "default": {},
    "map": LARGE | {"inference.method": "map", "inference.starts": 1, "inference.steps": 1000},
    "vi": LARGE | {"inference.method": "vi", "inference.steps": 2000},
}


def _peak(function: Callable, posterior: Any, draws: int, *args: Any) -> str:
    repeated = replace(posterior.select(np.arange(draws) % len(posterior)), chains=4)
    tracemalloc.start()
    function(repeated, *args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 2**20:.0f} MiB at {draws:,} draws"


def measure(case: str, folder: str) -> str:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{folder}/cache"
    import fl
    from fl.metrics.layers import layer_findings

    calls = []

    def timed(*args: Any) -> Any:
        began = time.process_time()
        found = layer_findings(*args)
        calls.append((time.process_time() - began, args))
        return found

    with patch("fl.metrics.evaluation.layer_findings", timed):
        fl.run(CASES[case], store=folder, progress=False)
    whole, [(added, (posterior, *rest))] = time.process_time(), calls
    line = f"{case}: {added:.1f} of {whole:.0f} CPU s, or {added / whole:.1%}"
    if case == "vi":
        line += "; " + ", ".join(_peak(layer_findings, posterior, draws, *rest) for draws in (400, 2000))
    return line


def main(cases: tuple[str, ...] = tuple(CASES)) -> None:
    for case in cases:
        context = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
            print(pool.submit(measure, case, folder).result(), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
