"""An infinite network layer by layer: each layer's kernel, and the neural tangent kernel of its weights.

With Σ = σ_w²K + σ_b² the covariance of a layer's pre-activations u and v, the next layer has

    K′ = E[φ(u)φ(v)],    T′ = E[φ′(u)φ′(v)]·(Σ + σ_w²T),

from K = x·z/l² and T = 0 (Jacot, Gabriel and Hongler, arXiv:1806.07572). T is the tangent kernel of the
hidden weights under a standard normal readout. A cosine's phase counts as a bias with σ_b = 1.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fl.kernels import activations
from fl.kernels.base import Points, Rows, per_input
from fl.kernels.network import InfiniteNetwork


class _Layer(NamedTuple):
    at_rows: Array
    """K(x, x), as a column."""
    at_points: Array
    """K(z, z), as a row."""
    gram: Array
    tangent: Array


def _cosines(a: Array, b: Array, c: Array) -> Array:
    return jnp.exp(c - (a + b) / 2)


def _next_layer(network: InfiniteNetwork, below: _Layer, known: Array | None = None) -> _Layer:
    """A `known` Gram is that of cosines, whose derivatives have the same Gram under any frequencies."""
    periodic = network.activation == "cos"
    expectation = _cosines if periodic else getattr(activations, network.activation)
    weights, biases = network.weight_scale**2, 1.0 if periodic else network.bias_scale**2
    a, b, c = (weights * moment + biases for moment in below[:3])
    # By Price's theorem, E[φ′(u)φ′(v)] is the derivative of E[φ(u)φ(v)] in the covariance.
    gram, slopes = (
        jax.jvp(partial(expectation, a, b), (c,), (jnp.ones_like(c),)) if known is None else (known, known)
    )
    return _Layer(expectation(a, a, a), expectation(b, b, b), gram, slopes * (c + weights * below.tangent))


def layer_limits(
    network: InfiniteNetwork, x: Rows, z: Points
) -> tuple[Float[Array, "depth rows points"], Float[Array, "rows points"]]:
    """K of every hidden layer, and T of the last."""
    scale = per_input(network.lengthscale, x.shape[1])[None, :]
    h, g = jnp.asarray(x) / scale, jnp.asarray(z) / scale
    inputs = _Layer((h**2).sum(1)[:, None], (g**2).sum(1)[None, :], h @ g.T, jnp.zeros((len(x), len(z))))

    def deepen(below: _Layer, _: None) -> tuple[_Layer, Array]:
        layer = _next_layer(network, below)
        return layer, layer.gram

    if network.activation != "cos":
        last, grams = jax.lax.scan(deepen, inputs, length=network.depth)
        return grams, last.tangent
    first = _next_layer(network, inputs, replace(network, depth=1).gram(x, z))
    last, grams = jax.lax.scan(deepen, first, length=network.depth - 1)
    return jnp.concatenate([first.gram[None], grams]), last.tangent
