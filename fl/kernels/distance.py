"""Distances from differences, since |x|² + |z|² − 2x·z loses close points to rounding."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from fl.kernels.base import Gram, Lengthscale, Points, Rows, per_input

TINY = 1e-60
"""The floor of a squared distance under a root, which keeps gradients finite at zero.

It is a floor, and not a branch to a safe stand-in, because XLA may repeat a sum with different rounding on
the two sides of a branch, and then the stand-in leaks out.
"""
UNROLLED = 2
"""Beyond this many terms a loop is faster, since its gradient reuses its buffers."""


def sum_over(term: Callable[..., Array], *arrays: Array) -> Array:
    """Σ_i term(a[i], b[i], …), whose gradient holds a few terms in memory however many there are."""
    if len(arrays[0]) <= UNROLLED:
        return sum((term(*row) for row in zip(*arrays, strict=True)), jnp.zeros(()))
    shape = jax.eval_shape(term, *(array[0] for array in arrays))
    lean = jax.checkpoint(term, prevent_cse=False)
    zero = jnp.zeros(shape.shape, shape.dtype)
    return jax.lax.scan(lambda total, row: (total + lean(*row), None), zero, arrays, unroll=4)[0]


def squared_distance(x: Rows, z: Points, lengthscale: Lengthscale = 1.0) -> Gram:
    """Σ_d (x_d − z_d)²/l_d²."""
    columns = jnp.asarray(x).T, jnp.asarray(z).T
    if jnp.ndim(lengthscale) == 0:
        return sum_over(lambda a, b: (a[:, None] - b[None, :]) ** 2, *columns) * (1 / jnp.square(lengthscale))
    weights = per_input(lengthscale, x.shape[1]) ** -2
    return sum_over(lambda a, b, weight: weight * (a[:, None] - b[None, :]) ** 2, *columns, weights)
