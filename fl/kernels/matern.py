"""The Matérn correlation of any smoothness ν, as a function of the squared scaled distance ρ².

It is E exp(−ρ²/2g) with g ~ Gamma(ν, rate ν), which a trapezoid rule in log g gives to rounding error. So
that a Gram does not pay for the rule at every entry, it is tabulated as piecewise polynomials in u = ρ^⅛: the
cusp ρ^2ν at zero becomes u^16ν, which is smooth enough.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, ScalarLike

from fl.kernels.distance import TINY

NODES = 256
LOWEST = -85.0
"""Scales g below exp(LOWEST) matter only at distances under 1e-18 lengthscales."""
NEGLIGIBLE = 30.0
"""Tails of the gamma law are cut at a mass of about exp(−NEGLIGIBLE)."""

_PIECES, _DEGREE, _REACH = 80, 7, 1.8
_OFFSETS = np.cos(np.pi * np.arange(_DEGREE + 1) / _DEGREE) / 2
_FIT = np.linalg.inv(np.vander(_OFFSETS))
_SQUARES = ((np.arange(_PIECES)[:, None] + 0.5 + _OFFSETS[None, :]) * _REACH / _PIECES) ** 16


def log_gamma_range(shape: ScalarLike) -> tuple[Array, Array]:
    """The interval of log g that holds all but the negligible tails of Gamma(shape, rate shape)."""
    spread = NEGLIGIBLE / shape + jnp.sqrt(2 * NEGLIGIBLE / shape)
    low = -jnp.minimum(spread, 1 + NEGLIGIBLE / shape)
    return jax.lax.stop_gradient((jnp.maximum(low, LOWEST), jnp.log1p(spread)))


def gamma_rule(shape: ScalarLike) -> tuple[Float[Array, " nodes"], Float[Array, " nodes"]]:
    """Nodes log g and weights for expectations under Gamma(shape, rate shape), leaving out g ≈ 0."""
    low, high = log_gamma_range(shape)
    log_g = jnp.linspace(low, high, NODES)
    weights = jnp.exp(shape * (log_g - jnp.expm1(log_g)))
    # Below the first node the weights fall geometrically.
    left_out = weights[0] / jnp.expm1(shape * (high - low) / (NODES - 1))
    return log_g, weights / (weights.sum() + left_out)


def _table(smoothness: Array) -> Float[Array, "terms pieces"]:
    """Each piece's coefficients, highest power first."""
    log_g, weights = gamma_rule(smoothness)
    values = jnp.exp(-_SQUARES[:, :, None] * jnp.exp(-log_g)[None, None, :] / 2) @ weights
    # Fitting differences keeps the large entries of _FIT from amplifying rounding.
    return (_FIT @ (values - values[:, -1:]).T).at[-1].add(values[:, -1])


def _look_up(table: Float[Array, "terms pieces"], position: Array) -> Array:
    piece = jnp.clip(position.astype(jnp.int32), 0, _PIECES - 1)
    offset, total = position - piece - 0.5, jnp.zeros_like(position)
    for coefficients in table:
        total = total * offset + coefficients.at[piece].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
    return total


@jax.custom_jvp
def _tabulated(position: Array, smoothness: Array) -> Array:
    return _look_up(_table(smoothness), position)


@_tabulated.defjvp
def _tabulated_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The slopes are looked up too, since the transpose of a look-up is a slow scatter."""
    position, smoothness = primals
    table, in_smoothness = jax.jvp(_table, (smoothness,), (jnp.ones_like(smoothness),))
    in_position = table[:-1] * np.arange(_DEGREE, 0, -1)[:, None]
    change = _look_up(in_position, position) * tangents[0] + _look_up(in_smoothness, position) * tangents[1]
    return _look_up(table, position), change


def matern(square: Array, smoothness: ScalarLike) -> Array:
    """Within 1e-10 of the Bessel formula for ν ≥ 0.3. Rougher ones lose digits only for ρ < 1e-12."""
    u = jnp.sqrt(jnp.sqrt(jnp.sqrt(jnp.sqrt(jnp.clip(square, TINY, _REACH**16)))))
    value = _tabulated(u * (_PIECES / _REACH), jnp.asarray(smoothness, square.dtype))
    return jnp.where(square == 0, 1, jnp.where(square > _REACH**16, 0, value))


def half_integer_matern(square: Array, smoothness: float) -> Array:
    """The closed forms for ν = ½, 3/2 and 5/2."""
    r = jnp.sqrt(2 * smoothness * jnp.maximum(square, TINY))
    polynomials = {0.5: jnp.ones_like(r), 1.5: 1 + r, 2.5: 1 + r + r**2 / 3}
    return polynomials[smoothness] * jnp.exp(-r)
