"""The activations, and a hidden layer as teachers compute it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "cos": lambda z: 2**0.5 * jnp.cos(z),
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "erf": jax.lax.erf,
    "linear": lambda z: z,
}


def hidden_layer(
    h: Float[Array, "rows fan_in"],
    weights: Float[Array | np.ndarray, "units fan_in"],
    biases: Float[Array | np.ndarray, " units"],
    activation: Callable[[Array], Array],
    width: int,
) -> Float[Array, "rows units"]:
    """activation(h·w + b)/√width, for any of the units of a layer of this width."""
    return activation(h @ weights.T + biases[None, :]) / width**0.5
