"""Distances from differences, since |x|² + |z|² − 2x·z loses close points to rounding."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from fl.kernels.base import Gram, Lengthscale, Points, Rows, per_input

TINY = 1e-60
"""The floor of a squared distance under a root, which keeps gradients finite at zero.

It is a floor, and not a branch to a safe stand-in, because XLA may repeat a sum with different rounding on
the two sides of a branch, and then the stand-in leaks out.
"""
FEW_INPUTS = 4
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
    return (_with_quick_gradient if len(weights) > FEW_INPUTS else _weighted)(*columns, weights)


def _weighted(left: Array, right: Array, weights: Array) -> Array:
    return sum_over(lambda a, b, weight: weight * (a[:, None] - b[None, :]) ** 2, left, right, weights)


def _weighted_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The change with the weights is one matrix product, which rounding spoils only for coincident points.

    Those are left out: their distance does not change, but a rough kernel's slope there is huge.
    """
    if not all(isinstance(tangent, SymbolicZero) for tangent in tangents[:2]):
        filled = (jnp.zeros(t.shape, t.dtype) if isinstance(t, SymbolicZero) else t for t in tangents)
        return jax.jvp(_weighted, primals, tuple(filled))
    left, right, weights = primals
    centre = left.sum(1, keepdims=True) / max(left.shape[1], 1)
    a, b, square = (left - centre).T, (right - centre).T, _with_quick_gradient(*primals)
    step = tangents[2]
    change = (a**2 @ step)[:, None] + (b**2 @ step)[None, :] - 2 * (a * step[None, :]) @ b.T
    apart = square > 1e-2 * jnp.finfo(square.dtype).eps * (a**2 @ weights)[:, None]
    return square, jnp.where(apart, change, 0)


_with_quick_gradient = jax.custom_jvp(_weighted)
_with_quick_gradient.defjvp(_weighted_jvp, symbolic_zeros=True)
