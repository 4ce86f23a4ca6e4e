"""The logistic likelihood is Gaussian in f given a Pólya-Gamma precision ω (Polson, Scott and Windle 2013).

It is then that of a target (y − ½)/ω with the noise variance 1/ω, and ω | f ~ PG(1, f).
"""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from fl.gaussian import Scalar, Targets, cholesky, inner, plus_identity

TERMS = 64
TRAJECTORIES, LEAPFROG_STEPS = 2, 8
STEP_SIZES = (0.05, 0.7)
"""Each trajectory's is drawn between these, so that none needs tuning."""


def polya_gamma(key: PRNGKeyArray, f: Array) -> Array:
    """ω = Σ_k E_k/(2π²(k − ½)² + f²/2), for standard exponentials E.

    One gamma variable, with their mean and variance, stands for the terms beyond the 64th. They hold a
    millionth of ω's variance at f = 0, and a thousandth at |f| = 50.
    """
    terms_key, rest_key = jax.random.split(key)
    squares = (2 * (np.pi * (np.arange(TERMS) + 0.5)) ** 2).reshape(-1, *[1] * f.ndim)
    weights, half = 1 / (squares + f[None] ** 2 / 2), jnp.abs(f) / 2
    # Near 0 the closed forms cancel, and their series take over.
    small, wide = half < 0.02, jnp.maximum(half, 0.02)
    mean = (
        jnp.where(small, 1 - half**2 / 3 + 2 * half**4 / 15 - 17 * half**6 / 315, jnp.tanh(wide) / wide) / 4
    )
    series = 2 / 3 - 8 * half**2 / 15 + 34 * half**4 / 105 - 496 * half**6 / 2835
    variance = jnp.where(small, series, (jnp.tanh(wide) - wide * (1 - jnp.tanh(wide) ** 2)) / wide**3) / 16
    rest, spread = mean - weights.sum(0), variance - (weights**2).sum(0)
    head = (weights * jax.random.exponential(terms_key, weights.shape)).sum(0)
    return head + spread / rest * jax.random.gamma(rest_key, rest**2 / spread)


def moved_readout(
    key: PRNGKeyArray, basis: Float[Array, "rows readouts"], readout: Array, y: Targets, offset: Targets
) -> Array:
    """Some HMC on v, under the logistic likelihood of f = Bv + offset.

    Given ω, a row that is far from the boundary holds its f as firmly as any, so f alone would crawl. The
    metric has the mean curvature of a logit under the prior, and so does not depend on v.
    """
    curvature = 1 / jnp.sqrt(16 + 2 * np.pi * (basis**2).sum() / len(basis))
    lower = cholesky(plus_identity(curvature * inner(basis, basis), 1))

    def logits(white: Array) -> tuple[Array, Targets]:
        readout = solve_triangular(lower, white, lower=True, trans=1)
        return readout, basis @ readout + offset

    def log_density(white: Array) -> Scalar:
        readout, f = logits(white)
        fit = jnp.where(jnp.isnan(y), 0, jnp.nan_to_num(y) * f - jax.nn.softplus(f))
        return fit.sum() - 0.5 * (readout**2).sum()

    def trajectory(
        state: blackjax.mcmc.hmc.HMCState, key: PRNGKeyArray
    ) -> tuple[blackjax.mcmc.hmc.HMCState, None]:
        size_key, key = jax.random.split(key)
        size = jnp.exp(jax.random.uniform(size_key, (), float, *np.log(STEP_SIZES)))
        kernel = blackjax.hmc.build_kernel()
        return kernel(key, state, log_density, size, jnp.ones(readout.size), LEAPFROG_STEPS)[0], None

    start = blackjax.hmc.init(lower.T @ readout, log_density)
    return logits(jax.lax.scan(trajectory, start, jax.random.split(key, TRAJECTORIES))[0].position)[0]
