"""fl's sampler against NumPyro's NUTS and BlackJAX's MCLMC, on the reference posteriors.

    uv run --group bench python -m benchmarks.sampler wide-short narrow wide-long

The measure is the smallest bulk ESS, over a Gram row, f at the probes and the log evidence, per CPU second.
Each sampler runs four chains in a fresh process with an empty compilation cache, and pays for its warm-up and
compilation. Only fl also pays for computing the monitors and diagnostics. The peers run in float32, their
default, which is faster.
"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from threadpoolctl import threadpool_limits

from benchmarks.references import LIMIT, Monitors, largest_z, method_for, model_of
from fl.config import ModelConfig
from fl.inference import Posterior, Problem, fit
from fl.inference.mcmc.diagnostics import diagnose, monitor
from fl.inference.posterior import equal_weights

CHAINS = 4


def numpyro_model(config: ModelConfig, problem: Problem) -> Any:
    """The same network, as a NumPyro user would write it."""
    import numpyro
    import numpyro.distributions as dist

    x, y = np.asarray(problem.x, np.float32), np.asarray(problem.y, np.float32)[:, 0]

    def model() -> None:
        w = numpyro.sample("w", dist.Normal().expand((config.width, x.shape[1])))
        b = numpyro.sample("b", dist.Uniform(0, 2 * np.pi).expand((config.width,)))
        v = numpyro.sample("v", dist.Normal().expand((config.width + config.output_bias,)))
        features = (2 / config.width) ** 0.5 * jnp.cos(x @ w.T / config.lengthscale + b)
        f = features @ v[: config.width] + v[config.width :].sum()
        numpyro.sample("y", dist.Normal(f, config.noise), obs=y)

    return model


def numpyro_nuts(model: Any, draws: int = 250) -> dict[str, Any]:
    from numpyro.infer import MCMC, NUTS

    mcmc = MCMC(NUTS(model), num_warmup=250, num_samples=draws, progress_bar=False)
    chains = []
    for key in jax.random.split(jax.random.key(0), CHAINS):
        mcmc.run(key)
        chains.append(mcmc.get_samples())
    return jax.tree.map(lambda *values: np.concatenate(values), *chains)


def blackjax_mclmc(model: Any, steps: int = 50_000, thinning: int = 50) -> dict[str, Any]:
    import blackjax
    from numpyro.infer.util import initialize_model

    keys = jax.random.split(jax.random.key(0), CHAINS)
    starts, potential, constrain, _ = initialize_model(keys, model)

    def log_density(position: Any) -> jax.Array:
        return -potential(position)

    @jax.jit
    def chain(position: Any, key: jax.Array) -> Any:
        init_key, tune_key, run_key = jax.random.split(key, 3)
        kernel = blackjax.mcmc.mclmc.build_kernel()
        state = blackjax.mcmc.mclmc.init(position, log_density, init_key)
        state, tuned, _ = blackjax.mclmc_find_L_and_step_size(
            mclmc_kernel=kernel, num_steps=steps, state=state, rng_key=tune_key, logdensity_fn=log_density
        )
        sampler = blackjax.mclmc(
            log_density, tuned.L, tuned.step_size, inverse_mass_matrix=tuned.inverse_mass_matrix
        )

        def draw(state: Any, keys: jax.Array) -> tuple[Any, Any]:
            state, _ = jax.lax.scan(lambda state, key: (sampler.step(key, state)[0], None), state, keys)
            return state, constrain(state.position)

        return jax.lax.scan(draw, state, jax.random.split(run_key, (steps // thinning, thinning)))[1]

    chains = [chain(jax.tree.map(lambda z, c=c: z[c], starts.z), keys[c]) for c in range(CHAINS)]
    return jax.tree.map(lambda *values: np.concatenate(values), *chains)


def monitors_of(problem: Problem, draws: dict[str, Any]) -> Monitors:
    (layer,) = problem.model.theta()
    theta = {layer: np.concatenate([draws["w"], draws["b"][..., None]], axis=-1)}
    posterior = Posterior(*problem[:3], theta, equal_weights(len(draws["v"])), draws["v"][..., None])
    values = posterior.each(monitor, jax.random.key(0), problem.probes)
    return {name: v.reshape(CHAINS, -1, *v.shape[1:]) for name, v in values.items()}


PEERS = {"numpyro": numpyro_nuts, "numpyro-long": partial(numpyro_nuts, draws=1000), "mclmc": blackjax_mclmc}
OURS: dict[str, dict[str, Any]] = {
    "fl": {},
    "fl-long": {"draws": 10_000},
    "fl-long-float32": {"draws": 10_000, "precision": "float32"},
}
"""Options other than the defaults."""


def measure(sampler: str, case: str) -> tuple[float, float, float, float, float]:
    jax.config.update("jax_enable_compilation_cache", False)
    threadpool_limits(1)
    method = method_for(case, chains=CHAINS, **OURS.get(sampler, {}))
    began = time.process_time()
    if sampler in OURS:
        monitors, seconds = fit(method).monitors, time.process_time() - began
    else:
        with jax.enable_x64(False):
            sampled = PEERS[sampler](numpyro_model(model_of(case), method.problem))
        seconds = time.process_time() - began
        monitors = monitors_of(method.problem, jax.tree.map(lambda values: values.astype(float), sampled))
    diagnosis = diagnose(monitors)
    evidence = float(monitors["log_evidence"].mean())
    return seconds, diagnosis.ess_bulk, diagnosis.rhat, largest_z(monitors, case), evidence


def main(cases: list[str], /, samplers: tuple[str, ...] = (*PEERS, *OURS)) -> None:
    """Ratios are to the first sampler. One that misses the reference gets none."""
    print("| case | sampler | CPU s | ESS | R-hat | largest z | log evidence | ESS/s | ratio |")
    print("|---" * 9 + "|")
    for case in cases:
        rates = {}
        for sampler in samplers:
            # fl sets XLA's flags unless they are set already, and the peers are to have XLA's own.
            flags = mock.patch.dict(os.environ, {"XLA_FLAGS": ""} if sampler in PEERS else {})
            with flags, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, ess, rhat, z, evidence = pool.submit(measure, sampler, case).result()
            rates[sampler] = ess / seconds
            ratio = f"{rates[sampler] / rates[samplers[0]]:.3g}" if z < LIMIT else "wrong"
            figures = f"{seconds:.0f} | {ess:.0f} | {rhat:.3f} | {z:.1f} | {evidence:.1f}"
            print(f"| {case} | {sampler} | {figures} | {rates[sampler]:.3g} | {ratio} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
