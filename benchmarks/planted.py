"""The default sampler on planted problems of hundreds of rows, where the right answer is known.

    python -m benchmarks.planted RESULTS.jsonl [0 1 2 …]

Problem 0 has 250 rows, 6 inputs, 50 tanh units and a noise of 0.002. Problems 1 to 60 are drawn at random,
and are run if none is named. Results that the file already holds are skipped. `--trajectory short` gives the
sampler without long or lifted trajectories.
"""

import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import tyro
from scipy import stats

import fl
from fl.data import Dataset
from fl.fitting import problem_of
from fl.inference import HMC, Chunk, Problem
from fl.inference.collapsed.schedule import Trajectory
from fl.metrics.planted import RANK, plant, planted_metrics
from fl.runs.summary import trajectory_of

PROBES, TEST_ROWS = 32, 200
FACTORS = ("effort", "rungs", "thinning")
SHOWN = ("rhat_max", "ess_min", *FACTORS, "trajectory_length", "log_evidence", "divergences")


def sizes_of(number: int) -> dict[str, Any]:
    if number == 0:
        network = {"width": 50, "depth": 1, "activation": "tanh"}
        return {"rows": 250, "dim": 6, **network, "noise": 0.002, "lengthscale": 2.0}
    rng = np.random.default_rng([2027, number])

    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    rows, dim, depth = round(log_uniform(50, 500)), round(log_uniform(1, 16)), (1, 1, 2, 1, 3)[number % 5]
    # With more rows than half the weights, the planted network itself can be hard to find.
    width = next(m for m in range(8, 1000) if m * (dim + 2) + (depth - 1) * m * (m + 1) >= 2 * rows)
    network = {"width": width, "depth": depth, "activation": ("cos", "tanh", "relu")[number % 3]}
    scales = {"noise": float(f"{log_uniform(0.003, 0.3):.2g}"), "lengthscale": round(dim**0.5, 2)}
    return {"rows": rows, "dim": dim} | network | scales


def planted(number: int) -> tuple[Problem, Dataset]:
    sizes = sizes_of(number)
    rows, dim = sizes.pop("rows"), sizes.pop("dim")
    x, test = np.split(np.random.default_rng(number).normal(size=(rows + TEST_ROWS, dim)), [rows])
    blank, probes = problem_of(fl.models.BNN(**sizes), x, 0 * x[:, 0]), test[:PROBES]
    inputs = Dataset.of_arrays(x, x[:, :1], test, test[:, :1], probes)
    dataset = plant(blank.model, inputs, jax.random.split(jax.random.key(number), 3)[0])
    return blank._replace(y=jax.device_put(dataset.y_train), probes=jax.device_put(probes)), dataset


def measure(number: int, method: HMC) -> dict[str, Any]:
    (problem, dataset), keys = planted(number), jax.random.split(jax.random.key(number), 3)

    def report(chunk: Chunk) -> None:
        if chunk.reviewed and chunk.progress.step < chunk.plan.total:
            print(
                f"problem {number}, {time.process_time() - began:.0f} CPU s: {chunk.plan.phase}", flush=True
            )

    began = time.process_time()
    posterior = fl.inference.fit(method.bind(problem, keys[1]), callbacks=[report])
    seconds, metrics = time.process_time() - began, posterior.metrics
    found = {"used": trajectory_of(metrics), "CPU s": round(seconds)}
    found |= {name: metrics.get(f"mcmc/{name}", 1 if name in FACTORS else None) for name in SHOWN}
    found["converged"] = posterior.converged
    return sizes_of(number) | found | planted_metrics(posterior, dataset, keys[2])


def summary(fits: pd.DataFrame) -> str:
    """A table of the fits, and Kolmogorov's test that the ranks of those that converged are uniform."""
    shown = [name for name in fits if "/" not in name or name == RANK + "log_evidence"]
    lines = [fits[shown].round(3).to_string(index=False), f"{fits.converged.sum()} of {len(fits)} converged."]
    if fits.converged.any():
        for name, ranks in fits[fits.converged].filter(like=RANK).items():
            lines.append(f"{name}: p = {stats.kstest(ranks, 'uniform').pvalue:.3f}")
    return "\n".join(lines)


def main(
    results: Path,
    numbers: tuple[int, ...] = tuple(range(1, 61)),
    /,
    trajectory: Trajectory | None = None,
    draws: int = 1000,
) -> None:
    results.touch()
    fits = []
    for number in numbers:
        case = {"problem": number, "trajectory": trajectory, "draws": draws}
        stored = map(json.loads, results.read_text().splitlines())
        if not (found := next((line for line in stored if case.items() <= line.items()), None)):
            found = case | measure(number, HMC(trajectory=trajectory, draws=draws))
            with results.open("a") as file:
                print(json.dumps(found), file=file)
            jax.clear_caches()
        fits.append(found)
    print(summary(pd.DataFrame(fits)))


if __name__ == "__main__":
    tyro.cli(main)
