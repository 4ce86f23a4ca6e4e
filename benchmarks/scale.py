"""What one iteration of the collapsed sampler costs as the rows and the width grow.

    python -m benchmarks.scale

Each size runs one chain in a fresh process. The gradient's rate counts the multiplications and additions that
it needs, 4·N·M·n + 2n³ for n = min(N, M), against the rate of a large matrix product in the same process.
A lifted step's rate counts only the N³ + 4N²(2M + d + 1) of its factorisation, and none of its projections.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from threadpoolctl import threadpool_limits

from fl import Config, DataConfig, InferenceConfig, InputError, ModelConfig
from fl.experiment import prepare
from fl.fitting import problem_of
from fl.inference.collapsed.moves import Target
from fl.inference.collapsed.moves.lifted import LiftedTuning, lifted_trajectory
from fl.models import BNN

SIZES = (
    *((rows, 128) for rows in (100, 1000, 10_000, 100_000)),
    *((100, width) for width in (16, 1024, 4096)),
    (100_000, 16),
    (1000, 1024),
    (1000, 4096),
    (100_000, 4096),
)
LIFTED_ROWS, LIFTED_WIDTH, LIFTED_INPUTS, LIFTED_NOISE = (250, 500, 1000), 50, 6, 0.002


def seconds(function: Callable[[], Any], at_least: float = 1.0) -> float:
    """Of CPU per call, after the first."""
    jax.block_until_ready(function())
    began, calls = time.process_time(), 0
    while time.process_time() - began < at_least:
        jax.block_until_ready(function())
        calls += 1
    return (time.process_time() - began) / calls


def share(rate: float) -> str:
    square = jnp.asarray(np.random.default_rng(0).normal(size=(1000, 1000)))
    best = 2e9 / seconds(lambda: square @ square)
    return f"{rate / best:.0%} of {best / 1e9:.0f}"


def measure(rows: int, width: int) -> str:
    threadpool_limits(1)
    data = DataConfig(teacher="matern32", n_train=rows)
    try:
        config = Config(model=ModelConfig(width=width), data=data, inference=InferenceConfig(chains=1))
        method = prepare(config).method
    except InputError as error:
        return f"refused: {error}"
    steps, progress = max(10**8 // (rows * width * min(rows, width) + 10**6), 1), method.init()
    iteration = seconds(lambda: method.advance(progress, steps)) / steps
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    @jax.jit
    def descend(target: Target) -> Any:
        def nudged(_: int, theta: Any) -> Any:
            return jax.tree.map(lambda a, g: a + 1e-12 * g, theta, jax.grad(target.log_density)(theta))

        return jax.lax.fori_loop(0, steps, nudged, target.model.theta())

    gradient, small = seconds(lambda: descend(Target(*method.problem[:3]))) / steps, min(rows, width)
    rate = (4 * rows * width * small + 2 * small**3) / gradient
    return f"{1e3 * iteration:.1f} | {peak:.2f} | {1e3 * gradient:.3g} | {share(rate)}"


def measure_lifted(rows: int) -> str:
    """One trajectory, from the network that made the targets."""
    threadpool_limits(1)
    rng, key = np.random.default_rng(0), jax.random.key(0)
    x = rng.normal(size=(rows, LIFTED_INPUTS))
    network = BNN(width=LIFTED_WIDTH, activation="tanh", lengthscale=2.0, noise=LIFTED_NOISE)
    model = problem_of(network, x, x[:, 0]).model
    theta = model.draw_theta(key)
    design = np.asarray(model.at(theta).design(jnp.asarray(x)))
    y = design @ rng.normal(size=design.shape[1]) + LIFTED_NOISE * rng.normal(size=rows)
    target, tuning = Target(*problem_of(network, x, y)[:3]), LiftedTuning(jnp.array(0.03), jnp.array(1.5), {})
    travel = jax.jit(lambda target: lifted_trajectory(key, target, theta, tuning=tuning)[1]["lifted_steps"])
    step = seconds(lambda: travel(target)) / float(travel(target))
    return (
        f"{1e3 * step:.1f} | {share((rows**3 + 4 * rows**2 * (2 * LIFTED_WIDTH + LIFTED_INPUTS + 1)) / step)}"
    )


def in_a_fresh_process(function: Callable[..., str], *sizes: int) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *sizes).result()


def main(sizes: tuple[tuple[int, int], ...] = SIZES, lifted_rows: tuple[int, ...] = LIFTED_ROWS) -> None:
    print("| rows | width | iteration, ms | peak GiB | gradient, ms | its share of the product's GFLOP/s |")
    print("|---" * 6 + "|")
    for rows, width in sizes:
        print(f"| {rows:,} | {width:,} | {in_a_fresh_process(measure, rows, width)} |", flush=True)
    print("\n| rows | lifted step, ms | its share of the product's GFLOP/s |\n" + "|---" * 3 + "|")
    for rows in lifted_rows:
        print(f"| {rows:,} | {in_a_fresh_process(measure_lifted, rows)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
