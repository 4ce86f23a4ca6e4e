"""A cosine that XLA vectorises on a CPU, where its own is a scalar library call."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fl.backend import on_cpu

# sin(2πr)/r as a polynomial in r², on the quarter turn |r| ≤ ¼.
_COEFFICIENTS = (
    np.polynomial.Chebyshev.interpolate(lambda s: 2 * np.pi * np.sinc(2 * np.sqrt(s)), 7, domain=[0, 1 / 16])
    .convert(kind=np.polynomial.Polynomial)
    .coef.tolist()
)


@jax.custom_jvp
def _cos_turns(turns: Array) -> Array:
    """cos(2πt) = sin(2πr), where r = ¼ − (the distance from t to the nearest integer)."""
    r = 0.25 - jnp.abs(turns - jnp.rint(turns))
    square, total = r * r, _COEFFICIENTS[-1]
    for coefficient in _COEFFICIENTS[-2::-1]:
        total = total * square + coefficient
    return r * total


@_cos_turns.defjvp
def _cos_turns_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (turns,), (change,) = primals, tangents
    return _cos_turns(turns), 2 * np.pi * _cos_turns(turns + 0.25) * change


def cos(angle: Array) -> Array:
    """Within 1e-14 + 2e-16·|angle| of the cosine."""
    return _cos_turns(angle * (0.5 / np.pi)) if on_cpu() else jnp.cos(angle)
