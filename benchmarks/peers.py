"""`hmc` beside NumPyro's NUTS and BlackJAX's MCLMC at equal CPU time, on hundreds of rows.

    uv run --group bench python -m benchmarks.peers 0 FOLDER/yacht.csv

A number is a problem of `benchmarks.planted`. A file gives split 0 of that table, with the model of
`table-bnn`. `hmc` runs first, at its defaults, and each peer's chains are then made long enough to take the
same time. If that is known, `--seconds` gives it, and `hmc` is left out. The peers sample all the weights in
float64, and start from an ensemble that Adam has fitted.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import tyro

from benchmarks.planted import planted
from benchmarks.uci import dataset_of, recipes_by_name, standard_splits
from fl.config.files import build_config
from fl.data import Dataset
from fl.experiment import prepare
from fl.inference import HMC, MCLMC, Posterior, Problem, fit
from fl.inference.mcmc.diagnostics import diagnose, monitor
from fl.inference.posterior import equal_weights
from fl.inference.weight_space import Weights, log_joint
from fl.metrics.predictive import predict, scores

Peer = Callable[[float], Posterior]
"""It samples for about so many CPU seconds."""

CHAINS = 4
LEAST_SHARE = 0.9
"""A peer that ends before this share of its time is run again with longer chains."""
MOST_LEAPFROGS = 1023
"""In an iteration of NumPyro's NUTS, which nearly every iteration takes where there is little noise."""


def problem_named(name: str) -> tuple[Problem, Dataset]:
    if name.isdigit():
        return planted(int(name))
    table = pd.read_csv(name)
    dataset = dataset_of(table, *next(standard_splits(len(table))))
    config = build_config(recipes_by_name()["bnn"] | {"data.file": Path(name).name})
    return prepare(config, dataset).method.problem, dataset


def timed(sample: Callable[[], Posterior]) -> tuple[Posterior, float]:
    began = time.process_time()
    return sample(), time.process_time() - began


def fitted(method: HMC | MCLMC, problem: Problem) -> Posterior:
    return fit(method.bind(problem, jax.random.key(0)))


def mclmc(problem: Problem) -> Peer:
    """Two short runs, after one that compiles, tell what a step costs."""
    trials = [MCLMC(warmup=100, draws=100, cycle_steps=steps) for steps in (10, 10, 60)]
    _, few, many = (timed(lambda trial=trial: fitted(trial, problem))[1] for trial in trials)

    def sample(seconds: float) -> Posterior:
        steps = seconds / ((many - few) / (200 * 50) * 2000)
        return fitted(MCLMC(warmup=1000, draws=1000, cycle_steps=max(round(steps), 1)), problem)

    return sample


def numpyro_nuts(problem: Problem) -> Peer:
    """It starts where a short run of MCLMC has ended, which is not counted in its time."""
    ends = fitted(MCLMC(draws=1, cycle_steps=100), problem)
    starts = [jax.tree.map(lambda v, c=c: v[c], Weights(ends.theta, ends.readout)) for c in range(CHAINS)]
    gradient = jax.grad(lambda weights: log_joint(problem, weights))

    @jax.jit
    def leapfrogs(weights: Weights) -> Weights:
        def step(_: jax.Array, now: Weights) -> Weights:
            return jax.tree.map(lambda value, slope: value + 1e-30 * slope, now, gradient(now))

        return jax.lax.fori_loop(0, MOST_LEAPFROGS, step, weights)

    iteration = min(timed(lambda: jax.block_until_ready(leapfrogs(starts[0])))[1] for _ in range(3))
    return lambda seconds: nuts_from(starts, problem, max(round(seconds / (2 * CHAINS * iteration)), 20))


def nuts_from(starts: list[Weights], problem: Problem, half: int) -> Posterior:
    """Half of its iterations are warm-up."""
    from numpyro.infer import MCMC, NUTS

    kernel = NUTS(potential_fn=lambda weights: -log_joint(problem, weights))
    chains, mcmc = [], MCMC(kernel, num_warmup=half, num_samples=half, progress_bar=False)
    for chain, start in enumerate(starts):
        mcmc.run(jax.random.key(chain), init_params=start)
        chains.append(mcmc.get_samples())
    theta, readout = jax.tree.map(lambda *values: np.concatenate(values), *chains)
    posterior = Posterior(*problem[:3], theta, equal_weights(CHAINS * half), readout, CHAINS)
    values = posterior.each(monitor, jax.random.key(0), problem.probes)
    return replace(posterior, monitors={k: v.reshape(CHAINS, half, *v.shape[1:]) for k, v in values.items()})


def within(budget: float, peer: Peer) -> tuple[Posterior, float]:
    """The peer's run that takes about the budget. The runs that only find its length are not counted."""
    asked = budget
    while True:
        posterior, seconds = timed(lambda asked=asked: peer(asked))
        if seconds >= LEAST_SHARE * budget:
            return posterior, seconds
        asked *= 1.1 * budget / seconds


def row(posterior: Posterior, seconds: float, dataset: Dataset) -> str:
    diagnosis, levels = diagnose(posterior.monitors), posterior.monitors["log_evidence"].mean(1)
    log_likelihood = scores(predict(posterior, dataset, dataset.x_test), dataset)["y/log_lik"]
    mixing = f"{diagnosis.rhat:.3f} | {diagnosis.ess_bulk:.0f}"
    return f"{seconds:.0f} | {levels.min():.0f} to {levels.max():.0f} | {mixing} | {log_likelihood:.2f}"


def main(problems: list[str], /, draws: int = 1000, seconds: float | None = None) -> None:
    print("| problem | sampler | CPU s | chains' log evidence | R-hat | least ESS | test log-likelihood |")
    print("|---" * 7 + "|")
    for name in problems:
        problem, dataset = problem_named(name)
        if (budget := seconds) is None:
            posterior, budget = timed(lambda problem=problem: fitted(HMC(draws=draws), problem))
            print(f"| {Path(name).stem} | `hmc` | {row(posterior, budget, dataset)} |", flush=True)
        for title, peer in (("MCLMC", mclmc), ("NumPyro", numpyro_nuts)):
            found = within(budget, peer(problem))
            print(f"| {Path(name).stem} | {title} | {row(*found, dataset)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
