"""The Matérn correlation as a function of the squared scaled distance ρ²."""

import jax.numpy as jnp
from jaxtyping import Array, ScalarLike

from fl.kernels.distance import root


def matern(square: Array, smoothness: ScalarLike) -> Array:
    r = root(2 * smoothness * square)
    return {0.5: 1, 1.5: 1 + r, 2.5: 1 + r + r**2 / 3}[smoothness] * jnp.exp(-r)
