"""Hidden layers, learned or frozen, and the model whose features are the last of them."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from fl.config import ModelConfig
from fl.config.expression import HALF_INTEGERS
from fl.errors import InputError
from fl.memory import require_memory
from fl.models.base import FeatureModel, Inputs, Rescaling, Theta, Units
from fl.models.cosine import cos
from fl.models.latent import Frozen, Hyper, Latent, hyper
from fl.models.laws import UnitLaw

ACTIVATIONS = {"cos": lambda z: 2**0.5 * cos(z), "relu": jax.nn.relu, "tanh": jnp.tanh, "erf": jax.lax.erf}


class Layer(Latent):
    """h′ = activation(σ_w·h·w + σ_b·b)/√M, with one row (w, b) per unit. A cosine's phase has no σ_b."""

    def __init__(
        self, config: ModelConfig, fan_in: int, key: PRNGKeyArray, learned: bool, smoothness: Hyper | None
    ) -> None:
        self.activation = config.activation
        self.smoothness = nnx.data(smoothness)
        self.weight_scale = Frozen(jnp.asarray(config.weight_scale, float))
        self.bias_scale = Frozen(jnp.asarray(1 if self.activation == "cos" else config.bias_scale, float))
        super().__init__(self.law().sample(key, (config.width, fan_in + 1)), learned)

    def law(self) -> UnitLaw:
        return UnitLaw(self.activation == "cos", None if self.smoothness is None else self.smoothness())

    def __call__(
        self, h: Float[Array, "rows fan_in"], units: Float[Array, "units fan_in+1"] | None = None
    ) -> Float[Array, "rows units"]:
        """The layer's output, or the columns that other `units` would give in its place."""
        units = self.value if units is None else units
        weights, bias = (
            self.weight_scale.get_value() * units[:, :-1],
            self.bias_scale.get_value() * units[:, -1],
        )
        return ACTIVATIONS[self.activation](h @ weights.T + bias[None, :]) / len(self.value) ** 0.5


def _spectrum(config: ModelConfig) -> Hyper | None:
    """ν for Matérn frequencies, or None for normal weights."""
    if config.kernel == "rbf":
        return None
    if config.activation != "cos":
        raise InputError(
            f"--model.kernel {config.kernel} sets the frequencies of cosine units, "
            f"which {config.activation} units do not have; leave it out"
        )
    if config.kernel in HALF_INTEGERS:
        return Hyper("smoothness", HALF_INTEGERS[config.kernel])
    if config.kernel == "matern":
        return hyper(config, "smoothness")
    raise InputError(
        f"cosine units cannot draw frequencies from --model.kernel {config.kernel}; "
        "use rbf, matern12, matern32, matern52 or matern, or --model.kind gp"
    )


class Network(nnx.Module):
    """`depth` hidden layers on x/l."""

    def __init__(self, config: ModelConfig, dim: int, key: PRNGKeyArray, learned: bool) -> None:
        smoothness = _spectrum(config)
        if smoothness is not None and smoothness.learned and not learned:
            raise InputError("frozen frequencies cannot learn their smoothness; use --model.kind bnn or gp")
        self.lengthscale = hyper(config, "lengthscale", dim)
        weights = config.width * (dim + (config.depth - 1) * config.width)
        require_memory(16 * weights, "this network's weights", "lower --model.width or --model.depth")
        self.layers = nnx.List(
            Layer(config, fan_in, jax.random.fold_in(key, index), learned, smoothness if index == 0 else None)
            for index, fan_in in enumerate([dim] + [config.width] * (config.depth - 1))
        )

    def below_last(self, x: Inputs) -> Float[Array, "rows fan_in"]:
        """The input of the last layer."""
        h = x / jnp.atleast_1d(self.lengthscale())[None, :]
        for layer in list(self.layers)[:-1]:
            h = layer(h)
        return h

    def __call__(self, x: Inputs) -> Float[Array, "rows width"]:
        return self.layers[-1](self.below_last(x))

    def units(self, x: Inputs, amplitude: Array, start: int = 0) -> list[Units]:
        """The last layer's units, for a model whose features from `start` on are amplitude × this output."""
        last, h = self.layers[-1], self.below_last(x)
        return [Units(last, start, lambda units: amplitude * last(h, units))] if last.learned else []

    def rescalings(self) -> list[Rescaling]:
        both = self.lengthscale.learned and self.layers[0].learned
        return [Rescaling(self.lengthscale, self.layers[0])] if both else []


class NetworkModel(FeatureModel):
    """Φ = √variance × the last hidden layer."""

    def __init__(self, config: ModelConfig, dim: int, key: PRNGKeyArray, learned: bool) -> None:
        super().__init__(config)
        self.variance = hyper(config, "variance")
        self.network = Network(config, dim, key, learned)

    def features(self, x: Inputs) -> Float[Array, "rows width"]:
        return jnp.sqrt(self.variance()) * self.network(x)

    def width(self) -> int:
        return len(self.network.layers[-1].value)

    def units(self, x: Inputs) -> list[Units]:
        return self.network.units(x, jnp.sqrt(self.variance()))

    def rescalings(self) -> list[Rescaling]:
        return self.network.rescalings()

    def leap(self, key: PRNGKeyArray) -> Theta:
        """Frozen cosines fit well wherever some of them line up with the data, so l has many modes."""
        lengthscale, first = self.network.lengthscale, self.network.layers[0]
        if first.learned or first.activation != "cos" or not lengthscale.learned:
            return {}
        size = lengthscale.value.size
        step, which, scale = jax.random.split(key, 3)
        one = jax.nn.one_hot(jax.random.randint(which, (), 0, size), size).reshape(lengthscale.value.shape)
        reach = jnp.exp(jax.random.uniform(scale, minval=-2.0, maxval=0.5))
        return {self.name_of(lengthscale): lengthscale.value + one * reach * jax.random.normal(step)}

    def working_floats(self, rows: int) -> int:
        return super().working_floats(rows) + 4 * (len(self.network.layers) - 1) * rows * self.width()
