"""How often the default sampler converges on fresh problems, and whether it ever claims to and is wrong.

    python -m benchmarks.hard RESULTS.jsonl

Each claim is checked against a longer, tempered run with another seed. Problems that the file already holds
are skipped, so the command can be stopped and continued, or shared out with --first and --last.
"""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro
from scipy import stats

from benchmarks.references import Monitors, means
from fl.config import Config, DataConfig, InferenceConfig, ModelConfig, Seeds
from fl.experiment import prepare
from fl.inference import fit
from fl.runs.summary import trajectory_of

ROWS = 30
CHECKS, SETTLED = ((300, 4, 2500), (1200, 6, 10_000)), 1.01
"""The warm-ups, rungs and draws of the long run, tried in turn until its own R-hat is this low."""
FALSE_ALARM = 0.05 / 30
"""The chance that two correct runs of one problem are said to disagree."""


def problem(number: int) -> Config:
    """Every fifth has depth 2, and is narrower, since its θ grows as the square of the width."""
    rng, depth = np.random.default_rng([2026, number]), 2 if number % 5 == 2 else 1

    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    dim, width = int(rng.integers(1, 6)), round(log_uniform(8, 512 if depth == 1 else 32))
    length, ratio, noise = 0.5 * dim**0.5, log_uniform(1 / 4, 4), log_uniform(0.03, 0.3)
    return Config(
        model=ModelConfig(width=width, depth=depth, lengthscale=ratio * length),
        data=DataConfig(
            teacher="matern32", dim=dim, lengthscale=length, noise=noise, n_train=ROWS, n_test=32
        ),
        seed=1000 + number,
    )


def disagreement(first: Monitors, second: Monitors) -> tuple[float, float, float]:
    """The largest z of a difference in means, its Bonferroni limit, and the largest difference in sds."""
    scores, gaps = [], []
    for name, chains in second.items():
        (one, error), (other, other_error) = means(first[name]), means(chains)
        scores += list(np.abs(one - other) / np.hypot(error, other_error))
        gaps += list(np.abs(one - other) / chains.std((0, 1)).ravel())
    return max(scores), stats.norm.isf(FALSE_ALARM / 2 / len(scores)), max(gaps)


def measure(number: int) -> dict[str, Any]:
    config, began = problem(number), time.process_time()
    posterior = fit(prepare(config).method)
    model, data, metrics = config.model, config.data, posterior.metrics
    row = {"problem": number, "d": data.dim, "l ratio": model.lengthscale / data.lengthscale}
    row |= {"width": model.width, "depth": model.depth, "noise": data.noise}
    row |= {name: metrics[f"mcmc/{name}"] for name in ("effort", "rungs", "rhat_max", "ess_min")}
    row |= {"thinning": metrics.get("mcmc/thinning", 1), "trajectory": (used := trajectory_of(metrics))}
    row |= {"CPU s": round(time.process_time() - began), "converged": posterior.converged}
    if posterior.converged:
        effort = 1 if metrics["mcmc/rungs"] == 1 else int(metrics["mcmc/effort"])
        for warmup, rungs, draws in CHECKS:
            longer = InferenceConfig(warmup=warmup, draws=draws, rungs=rungs, effort=effort, trajectory=used)
            check = fit(prepare(replace(config, inference=longer, seeds=Seeds(sampler=number))).method)
            if check.metrics["mcmc/rhat_max"] <= SETTLED:
                break
        z, limit, gap = disagreement(posterior.monitors, check.monitors)
        row |= {
            "long rungs": rungs,
            "long R-hat": check.metrics["mcmc/rhat_max"],
            "z": z,
            "gap": gap,
            "wrong": bool(z > limit),
        }
    return row


def read(results: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in results.read_text().splitlines()]


def main(results: Path, /, first: int = 0, last: int = 29) -> None:
    results.touch()
    for number in range(first, last + 1):
        if number not in (row["problem"] for row in read(results)):
            row = measure(number)
            with results.open("a") as file:
                print(json.dumps(row), file=file)
            jax.clear_caches()
    rows = sorted(read(results), key=lambda row: row["problem"])
    names = list(max(rows, key=len))
    print("", *names, "\n" + "|---" * len(names) + "|", sep=" | ")
    for row in rows:
        cells = (row.get(name, "") for name in names)
        print("", *(f"{cell:.4g}" if isinstance(cell, float) else cell for cell in cells), "", sep=" | ")
    converged, wrong = (sum(row.get(name, False) for row in rows) for name in ("converged", "wrong"))
    unsettled = sum(row.get("long R-hat", 1) > SETTLED for row in rows)
    print(f"\n{converged} of {len(rows)} converged, and the long run disagrees with {wrong} of those.")
    print(f"{unsettled} of the long runs have an R-hat above {SETTLED}, and prove nothing.")


if __name__ == "__main__":
    tyro.cli(main)
