"""Polynomial interpolation on [−1, 1], which converges geometrically for an analytic function."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fl.theory.lattice import Either


def nodes(count: int) -> Float[np.ndarray, " count"]:
    return np.cos(np.pi * (np.arange(count) + 0.5) / count)


def transform(count: int) -> Float[np.ndarray, "count count"]:
    """The matrix that takes values at the nodes to the coefficients of T₀, T₁, …."""
    degree = np.arange(count)[:, None]
    return np.cos(degree * np.pi * (np.arange(count) + 0.5) / count) * np.where(degree, 2, 1) / count


def evaluate(coefficients: Either | Sequence[Either], z: Either) -> Either:
    """Σ_r c_r T_r(z), by Clenshaw's recurrence over the leading axis."""
    last, before = coefficients[-1], 0 * z
    for coefficient in coefficients[-2:0:-1]:
        last, before = coefficient + 2 * z * last - before, last
    return coefficients[0] + z * last - before
