"""The default sampler on planted problems of hundreds of rows, where the right answer is known.

    python -m benchmarks.planted RESULTS.jsonl 0 1 2

Problem 0 has 250 rows, 6 inputs, 50 tanh units and a noise of 0.002. The others are drawn at random.
Results that the file already holds are skipped. `--trajectory short` gives the sampler without long or lifted
trajectories.
"""

import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro

import fl
from fl.data import Dataset
from fl.fitting import problem_of
from fl.inference import HMC, Chunk
from fl.inference.collapsed.schedule import Trajectory
from fl.metrics.planted import plant, planted_metrics

PROBES = 32
SHOWN = ("rhat_max", "ess_min", "effort", "rungs", "log_evidence", "step_size", "acceptance", "divergences")


def problem(number: int) -> dict[str, Any]:
    if number == 0:
        return {
            "rows": 250,
            "dim": 6,
            "width": 50,
            "depth": 1,
            "activation": "tanh",
            "noise": 0.002,
            "lengthscale": 2.0,
        }
    rng = np.random.default_rng([2027, number])
    rows, dim = round(np.exp(rng.uniform(np.log(101), np.log(300)))), int(rng.integers(2, 13))
    depth = 2 if number % 4 == 0 else 1
    # With more rows than half the weights, the planted network itself can be hard to find.
    width = max(-(-2 * rows // (dim + 2)), 16) if depth == 1 else int((2 * rows) ** 0.5)
    sizes = {"rows": rows, "dim": dim, "width": width, "depth": depth}
    noise = float(f"{np.exp(rng.uniform(np.log(0.003), np.log(0.1))):.2g}")
    return sizes | {
        "activation": ("cos", "tanh", "relu")[number % 3],
        "noise": noise,
        "lengthscale": round(dim**0.5, 2),
    }


def measure(number: int, method: HMC, watch: bool) -> dict[str, Any]:
    sizes = problem(number)
    model = fl.models.BNN(**{name: value for name, value in sizes.items() if name not in ("rows", "dim")})
    x, probes = np.split(
        np.random.default_rng(number).normal(size=(sizes["rows"] + PROBES, sizes["dim"])), [-PROBES]
    )
    blank = problem_of(model, x, 0 * x[:, 0])
    keys = jax.random.split(jax.random.key(number), 3)
    rows = plant(blank.model, Dataset.of_arrays(x, x[:, :1], probes, probes[:, :1], probes), keys[0])
    bound = method.bind(
        blank._replace(y=jax.device_put(rows.y_train), probes=jax.device_put(probes)), keys[1]
    )

    def report(chunk: Chunk) -> None:
        if chunk.reviewed and watch:
            print(
                f"  {time.process_time() - began:.0f} CPU s: next, {chunk.plan.phase}",
                chunk.progress.marks,
                flush=True,
            )

    began = time.process_time()
    posterior = fl.inference.fit(bound, callbacks=[report])
    seconds, metrics = time.process_time() - began, posterior.metrics
    planted = planted_metrics(posterior, rows, keys[2])
    used = (
        "lifted"
        if "mcmc/lifted_steps" in metrics
        else "long"
        if "mcmc/trajectory_length" in metrics
        else "short"
    )
    found = {"used": used, "CPU s": round(seconds), "converged": posterior.converged}
    found |= {name: round(metrics[f"mcmc/{name}"], 4) for name in SHOWN}
    return (
        sizes
        | found
        | {name: round(planted[name], 3) for name in ("planted/log_evidence", "planted/rank/log_evidence")}
    )


def main(
    results: Path,
    numbers: list[int],
    /,
    trajectory: Trajectory | None = None,
    draws: int = 1000,
    watch: bool = False,
) -> None:
    results.touch()
    for number in numbers:
        case = {"problem": number, "trajectory": trajectory, "draws": draws}
        if not any(case.items() <= json.loads(line).items() for line in results.read_text().splitlines()):
            line = json.dumps(case | measure(number, HMC(trajectory=trajectory, draws=draws), watch))
            with results.open("a") as file:
                print(line, file=file)
            print(line, flush=True)
            jax.clear_caches()


if __name__ == "__main__":
    tyro.cli(main)
