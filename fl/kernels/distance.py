"""Distances from differences, since |x|² + |z|² − 2x·z loses close points to rounding."""

import jax.numpy as jnp
from jaxtyping import Array

from fl.kernels.base import Gram, Lengthscale, Points, Rows


def squared_distance(x: Rows, z: Points, lengthscale: Lengthscale = 1.0) -> Gram:
    """Σ_d (x_d − z_d)²/l_d²."""
    weights = jnp.broadcast_to(1 / jnp.square(lengthscale), x.shape[1:])
    return sum(weights[d] * (x[:, d, None] - z[None, :, d]) ** 2 for d in range(x.shape[1]))


def root(square: Array) -> Array:
    """A square root whose slope at zero is zero, not infinite."""
    positive = square > 0
    return jnp.where(positive, jnp.sqrt(jnp.where(positive, square, 1)), 0)
