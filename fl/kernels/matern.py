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
_NEAR = 25.0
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


def _floored(square: Array) -> Array:
    return jnp.maximum(square, TINY if square.dtype == jnp.float64 else TINY**0.5)


def _position(square: Array) -> Array:
    u = jnp.sqrt(jnp.sqrt(jnp.sqrt(jnp.sqrt(jnp.minimum(_floored(square), _REACH**16)))))
    return u * (_PIECES / _REACH)


def _with_ends(square: Array, at_zero: float, values: Array) -> Array:
    return jnp.where(square == 0, at_zero, jnp.where(square > _REACH**16, 0, values))


@jax.custom_jvp
def _tabulated(square: Array, smoothness: Array) -> Array:
    return _with_ends(square, 1.0, _look_up(_table(smoothness), _position(square)))


@_tabulated.defjvp
def _tabulated_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The slopes are looked up too, since the transpose of a look-up is a slow scatter.

    Near zero the table's slope is mostly rounding. There, for ν > 1, k_ν′(ρ²) = −c·k_{ν−1}(cρ²)/2 with
    c = ν/(ν − 1), which also gives every higher derivative that exists.
    """
    square, smoothness = primals
    table, in_smoothness = jax.jvp(_table, (smoothness,), (jnp.ones_like(smoothness),))
    position = _position(square)
    in_position = _look_up(table[:-1] * np.arange(_DEGREE, 0, -1)[:, None], position)
    slope = jnp.where(square < TINY, 0, in_position * position / (16 * _floored(square)))
    rougher = jnp.where(smoothness > 1, smoothness - 1, 1)
    c = (rougher + 1) / rougher
    near = (smoothness > 1) & (c * square < _NEAR)
    slope = jnp.where(near, -c / 2 * _tabulated(c * square, rougher), _with_ends(square, 0.0, slope))
    change = slope * tangents[0] + _with_ends(square, 0.0, _look_up(in_smoothness, position)) * tangents[1]
    return _tabulated(square, smoothness), change


def matern(square: Array, smoothness: ScalarLike) -> Array:
    """Within 1e-10 of the Bessel formula for ν ≥ 0.3. Rougher ones lose digits only for ρ < 1e-12."""
    return _tabulated(jnp.asarray(square), jnp.asarray(smoothness, square.dtype))


def _closed_form(r_squared: Array, smoothness: float) -> Array:
    r = jnp.sqrt(_floored(r_squared))
    polynomials = {0.5: jnp.ones_like(r), 1.5: 1 + r, 2.5: 1 + r + r**2 / 3}
    return polynomials[smoothness] * jnp.exp(-r)


_differentiable = jax.custom_jvp(_closed_form, nondiff_argnums=(1,))


@_differentiable.defjvp
def _closed_form_jvp(smoothness: float, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """In r², the slope of k_ν is −k_{ν−1}/(4ν − 4). The chain rule through the root cancels to nothing."""
    rougher = _differentiable if smoothness > 2 else _closed_form
    slope = -rougher(primals[0], smoothness - 1) / (4 * smoothness - 4)
    return _differentiable(primals[0], smoothness), slope * tangents[0]


def half_integer_matern(square: Array, smoothness: float) -> Array:
    """The closed forms for ν = ½, 3/2 and 5/2."""
    return (_differentiable if smoothness > 1 else _closed_form)(2 * smoothness * square, smoothness)
