"""Hidden layers, learned or frozen, and the model whose features are the last of them."""

from collections.abc import Iterable
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from fl.errors import InputError
from fl.expression import HALF_INTEGERS
from fl.gaussian import Scalar
from fl.kernels import InfiniteNetwork, Kernel, layers
from fl.memory import require_memory
from fl.models.base import FeatureModel, Inputs, Points, Rescaling, Theta, Units, layer_index
from fl.models.cosine import cos
from fl.models.kernel_spec import NetworkSpec
from fl.models.latent import Frozen, Hyper, Latent, hyper, prior_if_learned
from fl.models.laws import UnitLaw

ACTIVATIONS = layers.ACTIVATIONS | {"cos": lambda z: 2**0.5 * cos(z)}
"""A student spends most of its time in its cosines, so it takes the quick one."""


def products(a: Float[Array, "left inner"], b: Float[Array, "right inner"]) -> Float[Array, "left right"]:
    """abᵀ. XLA does not vectorise an activation that overwrites its input, which the spare row prevents."""
    return a @ b.T if a.shape[1] == 1 else (jnp.pad(a, ((0, 1), (0, 0))) @ b.T)[:-1]


class Layer(Latent):
    """h′ = activation(σ_w·h·w + σ_b·b)/√M, with one row (w, b) per unit. A cosine's phase has no σ_b."""

    rounding: Scalar | None = None

    def __init__(
        self,
        spec: NetworkSpec,
        fan_in: int,
        width: int,
        key: PRNGKeyArray,
        learned: bool,
        smoothness: Hyper | None,
    ) -> None:
        self.activation = spec.activation
        self.smoothness = nnx.data(smoothness)
        self.weight_scale = Frozen(jnp.asarray(spec.weight_sd(), float))
        self.bias_scale = Frozen(jnp.asarray(1 if self.activation == "cos" else spec.bias_scale, float))
        super().__init__(self.law().sample(key, (width, fan_in + 1)), learned)

    def law(self) -> UnitLaw:
        return UnitLaw(self.activation == "cos", None if self.smoothness is None else self.smoothness())

    def round_kink(self, reach: Scalar) -> None:
        """Replace the ReLU by a parabola within this distance of zero, so that its slope is continuous."""
        self.rounding = nnx.data(reach)

    def _activation(self, z: Array) -> Array:
        h = ACTIVATIONS[self.activation](z)
        if self.rounding is None:
            return h
        return h + jnp.maximum(self.rounding - jnp.abs(z), 0) ** 2 / (4 * self.rounding)

    def __call__(
        self,
        h: Float[Array, "rows fan_in"],
        units: Float[Array, "units fan_in+1"] | None = None,
        lengthscale: ScalarLike | Float[Array, " fan_in"] = 1.0,
        amplitude: ScalarLike = 1.0,
    ) -> Float[Array, "rows units"]:
        """amplitude × the output for h/lengthscale, or the columns that other `units` would give.

        It is computed with its longer axis contiguous, which is how `Features` multiplies it.
        """
        units, activation = self.value if units is None else units, self._activation
        weights = units[:, :-1] * jnp.atleast_1d(self.weight_scale.get_value() / lengthscale)[None, :]
        biases, scale = self.bias_scale.get_value() * units[:, -1], amplitude / len(self.value) ** 0.5
        if len(h) > len(self.value):
            inputs = jnp.pad(h.T, ((0, 1), (0, 0)), constant_values=1).T
            return (scale * activation(products(jnp.column_stack([weights, biases]), inputs))).T
        return scale * activation(products(h, weights) + biases[None, :])


def lower_units(layers: Iterable[Layer]) -> int:
    """How many units lie below the last layer."""
    return sum(len(layer.value) for layer in list(layers)[:-1])


def _spectrum(spec: NetworkSpec) -> Hyper | None:
    """ν for Matérn frequencies, or None for normal weights."""
    if spec.kernel == "rbf":
        return None
    name = spec.kernel if isinstance(spec.kernel, str) else "of your own"
    if spec.activation != "cos":
        raise InputError(
            f"`model.kernel` {name} sets the frequencies of cosine units, "
            f"which {spec.activation} units do not have; leave it out"
        )
    if name in HALF_INTEGERS:
        return Hyper("smoothness", HALF_INTEGERS[name])
    if spec.kernel == "matern":
        return hyper(spec, "smoothness")
    raise InputError(
        f"cosine units cannot draw frequencies from `model.kernel` {name}; "
        "use rbf, matern12, matern32, matern52 or matern, or `model=GP()`"
    )


class Network(nnx.Module):
    """`depth` hidden layers on x/l."""

    def __init__(self, spec: NetworkSpec, dim: int, key: PRNGKeyArray, learned: bool) -> None:
        smoothness = _spectrum(spec)
        if smoothness is not None and smoothness.learned and not learned:
            raise InputError("frozen frequencies cannot learn their smoothness; use `model=BNN()` or `GP`")
        self.lengthscale = hyper(spec, "lengthscale", dim)
        remedy = "lower `model.width` or `model.depth`"
        require_memory(16 * spec.count_weights(dim), "this network's weights", remedy)
        shapes = zip((dim, *spec.widths()), spec.widths(), strict=False)
        self.layers = nnx.List(
            Layer(spec, *shape, jax.random.fold_in(key, index), learned, None if index else smoothness)
            for index, shape in enumerate(shapes)
        )

    def input_of(self, layer: int, x: Inputs) -> Float[Array, "rows fan_in"]:
        """What this layer receives."""
        below = list(self.layers)[:layer]
        return self._through(below, x) if below else x / jnp.atleast_1d(self.lengthscale())[None, :]

    def __call__(self, x: Inputs, amplitude: ScalarLike = 1.0) -> Float[Array, "rows width"]:
        return self._through(list(self.layers), x, amplitude)

    def _through(self, stack: list[Layer], x: Inputs, amplitude: ScalarLike = 1.0) -> Array:
        """The scales go to the weights and the activation, which spares the gradient passes over the rows."""
        h, lengthscale = x, self.lengthscale()
        for layer in stack[:-1]:
            h, lengthscale = layer(h, lengthscale=lengthscale), jnp.ones((), x.dtype)
        return stack[-1](h, lengthscale=lengthscale, amplitude=amplitude)

    def units(self, x: Inputs, amplitude: Array, start: int = 0) -> list[Units]:
        """The last layer's units, for a model whose features from `start` on are amplitude × this output."""
        last, h = self.layers[-1], self.input_of(-1, x)
        return [Units(last, start, partial(last, h, amplitude=amplitude))] if last.learned else []

    def rescalings(self) -> list[Rescaling]:
        both = self.lengthscale.learned and self.layers[0].learned
        return [Rescaling(self.lengthscale, self.layers[0])] if both else []


class NetworkModel(FeatureModel):
    """Φ = √variance × the last hidden layer."""

    def __init__(self, spec: NetworkSpec, dim: int, key: PRNGKeyArray, learned: bool) -> None:
        super().__init__(spec)
        self.network = Network(spec, dim, key, learned)
        self.variance = Hyper("variance", spec.readout_variance(), prior_if_learned(spec, "variance"))

    def features(self, x: Inputs) -> Float[Array, "rows width"]:
        return self.network(x, jnp.sqrt(self.variance()))

    def width(self) -> int:
        return len(self.network.layers[-1].value)

    def layer_gram(self, x: Inputs, z: Points, layer: int) -> Float[Array, "rows points"]:
        if (above := layer_index(layer, self.depth()) + 1) == self.depth():
            return self.gram(x, z)
        return self.network.input_of(above, x) @ self.network.input_of(above, z).T

    def prior_mean_kernel(self) -> Kernel | None:
        """One layer's units are independent, so at any width their mean kernel is the infinite-width one."""
        layer, *deeper = self.network.layers
        learned = {hyper.kind for hyper in self.learned_hypers().values()}
        if deeper or not layer.learned or learned & {"lengthscale", "variance", "smoothness"}:
            return None
        return self.limit_kernel(1) * self.variance()

    def limit_kernel(self, depth: int) -> InfiniteNetwork:
        """Of the first `depth` layers at infinite width, without the variance."""
        first = self.network.layers[0]
        smoothness = None if first.smoothness is None else first.smoothness()
        scales = first.weight_scale.get_value(), first.bias_scale.get_value()
        return InfiniteNetwork(self.network.lengthscale(), smoothness, *scales, first.activation, depth)

    def frequencies(self) -> tuple[Float[Array, " units"], Scalar] | None:
        first, lengthscale = self.network.layers[0], jnp.atleast_1d(self.network.lengthscale())[0]
        if first.activation != "cos":
            return None
        return jnp.abs(first.weight_scale.get_value() * first.value[:, 0] / lengthscale), self.variance()

    def depth(self) -> int:
        return len(self.network.layers)

    def units(self, x: Inputs) -> list[Units]:
        return self.network.units(x, jnp.sqrt(self.variance()))

    def rescalings(self) -> list[Rescaling]:
        return self.network.rescalings()

    def propose_jump(self, key: PRNGKeyArray) -> Theta:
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
        return super().working_floats(rows) + 4 * rows * lower_units(self.network.layers)
