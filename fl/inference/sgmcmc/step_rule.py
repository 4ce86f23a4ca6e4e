"""The peak step of a cyclical stochastic-gradient sampler, from the curvature and noise of its gradients.

Take a direction with curvature λ in which minibatch gradients have variance V. A step that moves the weights
by h × gradient is stable while hλ is small, and adds hV/2 to the temperature, which should be 1. As the step
falls to zero over a cycle, the direction sheds that heat if it relaxes fast enough.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.mcmc.warm_start import Flat

PROBES = 16
HEAT = 0.05
"""The excess variance that minibatch noise may leave in a draw, in the worst direction."""
PEAK_HEAT_RATIO = 30
"""How much hotter than that the start of a cycle may be."""


class Landscape(NamedTuple):
    curvature: Scalar
    """λ, the largest eigenvalue of a minibatch's Hessian."""
    noise: Scalar
    """V, the largest eigenvalue of the covariance of minibatch gradients."""


def survey(gradient: Callable[[Flat, PRNGKeyArray], Flat], position: Flat, key: PRNGKeyArray) -> Landscape:
    """λ by power iteration, with a new minibatch each time, and V from the same minibatches."""

    def probe(direction: Flat, key: PRNGKeyArray) -> tuple[Flat, tuple[Flat, Scalar]]:
        slope, bent = jax.jvp(lambda at: gradient(at, key), (position,), (direction,))
        length = jnp.linalg.norm(bent)
        return bent / length, (slope, length)

    keys = jax.random.split(key, PROBES + 1)
    slopes, lengths = jax.lax.scan(probe, jax.random.normal(keys[0], position.shape), keys[1:])[1]
    errors = slopes - slopes.mean(0, keepdims=True)
    return Landscape(lengths[PROBES // 2 :].max(), jnp.linalg.eigvalsh(errors @ errors.T)[-1] / (PROBES - 1))


def cosine_decay(step: Array, steps: Array) -> Scalar:
    """The share of the peak step that is taken at this step of a cycle (Zhang et al. 2020)."""
    return 0.5 * (1 + jnp.cos(jnp.pi * step / steps))


def peak_mobility(
    largest: Scalar, relaxation: Callable[[Array], Array], noise: Scalar, steps: Array
) -> Scalar:
    """The largest peak h, up to `largest`, that leaves no more than `HEAT` at the end of a cycle.

    With a peak relaxation rate k per step and L steps, the heat that remains is the average of hV/2 over the
    last relaxation time: Γ(5/3)·(3π/2kL)^⅔ of its peak if kL is large, and ¾ of it if kL is small.
    """
    h = largest * np.geomspace(1, 1e-18, 400)
    peak = h * noise / 2
    remaining = peak * jnp.minimum(0.75, 2.54 * (relaxation(h) * steps) ** (-2 / 3))
    return jnp.where((remaining <= HEAT) & (peak <= PEAK_HEAT_RATIO * HEAT), h, h[-1]).max()
