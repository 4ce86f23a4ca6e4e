"""What one iteration of the collapsed sampler costs as the rows and the width grow.

    python -m benchmarks.scale

Each size runs one chain in a fresh process. The gradient's rate counts the multiplications and additions that
it needs, 4·N·M·n + 2n³ for n = min(N, M), against the rate of a large matrix product in the same process.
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
from fl.inference.collapsed.moves import Target

SIZES = (
    *((rows, 128) for rows in (100, 1000, 10_000, 100_000)),
    *((100, width) for width in (16, 1024, 4096)),
    (100_000, 16),
    (1000, 1024),
    (1000, 4096),
    (100_000, 4096),
)


def seconds(function: Callable[[], Any], at_least: float = 1.0) -> float:
    """Of CPU per call, after the first."""
    jax.block_until_ready(function())
    began, calls = time.process_time(), 0
    while time.process_time() - began < at_least:
        jax.block_until_ready(function())
        calls += 1
    return (time.process_time() - began) / calls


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
    square = jnp.asarray(np.random.default_rng(0).normal(size=(1000, 1000)))
    best = 2e9 / seconds(lambda: square @ square)
    return (
        f"{1e3 * iteration:.1f} | {peak:.2f} | {1e3 * gradient:.3g} | {rate / best:.0%} of {best / 1e9:.0f}"
    )


def main(sizes: tuple[tuple[int, int], ...] = SIZES) -> None:
    print("| rows | width | iteration, ms | peak GiB | gradient, ms | its share of the product's GFLOP/s |")
    print("|---" * 6 + "|")
    for rows, width in sizes:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(f"| {rows:,} | {width:,} | {pool.submit(measure, rows, width).result()} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
