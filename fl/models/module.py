"""Any Flax module g as the feature map: Φ = √(variance/M)·g(x/l), where M counts a row's outputs.

Its parameters are independent normals. The fan-in is the number of an array's entries that are summed into
one output of its layer.

    a matrix or filter bank            N(0, σ_w²/fan-in)
    one named `scale`, as in a norm    N(1, σ_b²)
    one named `bias`, and any other    N(0, σ_b²)
"""

import contextlib
import inspect
import math
import textwrap
from collections.abc import Iterator
from dataclasses import field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from fl.errors import InputError
from fl.kernels.function import described
from fl.memory import require_memory
from fl.models.base import FeatureModel, Inputs, Points
from fl.models.fan_in import fan_ins
from fl.models.flax_function import FlaxModule, take_apart
from fl.models.hidden import gram_of_layer
from fl.models.latent import Frozen, Latent, hyper
from fl.models.module_layers import lower_outputs, shows_layers
from fl.models.spec import ScaledSpec
from fl.options import NonNegative, Positive

CHECKED_ROWS = 8


class ModuleSpec(ScaledSpec):
    """A model whose features come from a Flax module. Inputs reach the module as they are."""

    lengthscale: Positive = 1.0
    weight_scale: Positive | None = None
    bias_scale: NonNegative = 1.0
    frozen: bool = False

    def weight_sd(self) -> float:
        """σ_w."""
        return self.weight_scale or 1.0


def _is_matrix(path: str, value: Array) -> bool:
    return value.ndim > 1 and path.rpartition(".")[2] not in ("bias", "scale")


class _Parameter(Latent):
    """centre + sd × a standard normal, which is what θ holds. Call it for its value."""

    def __init__(self, spec: ModuleSpec, path: str, white: Array, fan_in: int) -> None:
        super().__init__(white, learned=not spec.frozen)
        name = path.rpartition(".")[2]
        sd = spec.weight_sd() / fan_in**0.5 if _is_matrix(path, white) else spec.bias_scale
        self.centre, self.sd = float(name == "scale"), Frozen(jnp.asarray(np.asarray(sd, float)))

    def __call__(self) -> Array:
        return self.centre + self.sd.get_value() * self.value


class _Given(Latent):
    """An array of the module, kept at its value."""

    def __init__(self, value: Array) -> None:
        super().__init__(value, learned=False)

    def __call__(self) -> Array:
        return self.value


@contextlib.contextmanager
def _trying(name: str, dim: int) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # A user's code may raise anything.
        cause = f"{type(error).__name__}: {textwrap.shorten(str(error), 400, placeholder=' …')}"
        if "carry" in cause and "float32" in cause:
            cause += " fl computes in float64, so give a loop's first carry the dtype of the inputs"
        raise InputError(
            f"the module {name} fails on an array of shape (rows, {dim}), with {cause}"
        ) from error


class ModuleModel(FeatureModel):
    def __init__(self, spec: ModuleSpec, dim: int, key: PRNGKeyArray, module: object, redraw: bool) -> None:
        """Unless `redraw`, frozen parameters keep the module's own values."""
        super().__init__(spec)
        self.lengthscale, self.variance = hyper(spec, "lengthscale", dim), hyper(spec, "variance")
        self.name, self.runs_own_code = type(module).__name__, not type(module).__module__.startswith("fl.")
        with _trying(self.name, dim):
            self.function, given, others = take_apart(module, dim, key)
        require_memory(16 * sum(value.size for value in given.values()), "the parameters", "use fewer")
        with _trying(self.name, dim):
            arguments = list(given.values()), others, jax.ShapeDtypeStruct((2, dim), float)
            self.fan_ins = tuple(fan_ins(jax.make_jaxpr(self.function)(*arguments).jaxpr, len(given)))
        parameters: dict[str, Latent] = {}
        for index, (path, value) in enumerate(given.items()):
            if redraw and jnp.issubdtype(value.dtype, jnp.floating):
                white = jax.random.normal(jax.random.fold_in(key, index), value.shape)
                parameters[path] = _Parameter(spec, path, white, self.fan_ins[index])
            else:
                parameters[path] = _Given(value)
        self.paths, self.module = tuple(parameters), nnx.data(parameters)
        self.others = nnx.List(map(_Given, others))
        with _trying(self.name, dim):
            small, large = (self._trace(rows, dim) for rows in (2, 3))
        self.outputs, self.floats_per_row = small[0], large[1] - small[1]
        self.shows_layers = shows_layers(module)
        if self.shows_layers:
            with _trying(self.name, dim):
                jax.eval_shape(ModuleModel.lower_features, self, jax.ShapeDtypeStruct((3, dim), float))

    def _trace(self, rows: int, dim: int) -> tuple[int, int]:
        """A row's outputs, and how many numbers the module computes on the way."""
        program, out = jax.make_jaxpr(ModuleModel._apply, return_shape=True)(
            self, jax.ShapeDtypeStruct((rows, dim), float)
        )
        shape = getattr(out, "shape", None)
        if not shape or shape[0] != rows or 0 in shape:
            found = f"a {type(out).__name__}" if shape is None else f"the shape {shape}"
            raise InputError(
                f"the module {self.name} returns {found} for {rows} rows; "
                "it must return one array, of shape (rows, features)"
            )
        sizes = (getattr(value.aval, "size", 0) for step in program.eqns for value in step.outvars)
        return math.prod(shape[1:]), sum(sizes)

    def _arrays(self) -> tuple[list[Array], list[Array]]:
        return [self.module[path]() for path in self.paths], [other() for other in self.others]

    def _apply(self, x: Inputs) -> object:
        return self.function(*self._arrays(), x)

    def features(self, x: Inputs) -> Float[Array, "rows width"]:
        if not len(x):  # Many a module cannot reshape an empty batch.
            return jnp.zeros((0, self.outputs))
        out = jnp.asarray(self._apply(x / jnp.atleast_1d(self.lengthscale())[None, :]), float)
        return jnp.sqrt(self.variance() / self.outputs) * out.reshape(len(x), self.outputs)

    def lower_features(self, x: Inputs) -> list[Array]:
        """The outputs of each layer below the last, over the root of their number."""
        if not self.shows_layers:
            return []
        outputs = lower_outputs(
            self.function, *self._arrays(), x / jnp.atleast_1d(self.lengthscale())[None, :]
        )
        if not isinstance(outputs, list | tuple) or any(
            getattr(h, "shape", ())[:1] != (len(x),) or 0 in h.shape[1:] for h in outputs
        ):
            raise InputError(
                f"`lower_layers` of the module {self.name} must return a list with one array, "
                "of shape (rows, features), for each layer below the last"
            )
        sizes = [math.prod(h.shape[1:]) for h in outputs]
        return [
            jnp.asarray(h, float).reshape(len(x), size) / size**0.5
            for h, size in zip(outputs, sizes, strict=True)
        ]

    def layer_gram(self, x: Inputs, z: Points, layer: int) -> Float[Array, "rows points"]:
        return gram_of_layer(self, x, z, layer)

    def with_fan_in_from_shapes(self) -> "ModuleModel":
        """The model under the prior of fl 0.1, whose fan-in was the product of all axes but the last."""
        copy = self.at({})
        for path in self.paths:
            if isinstance(each := copy.module[path], _Parameter) and _is_matrix(path, each.value):
                ratio = self.fan_ins[self.paths.index(path)] / math.prod(each.value.shape[:-1])
                each.sd = Frozen(each.sd.get_value() * ratio**0.5)
        return copy

    def width(self) -> int:
        return self.outputs

    def working_floats(self, rows: int) -> int:
        return super().working_floats(rows) + 2 * rows * self.floats_per_row

    def check_rows(self, x: np.ndarray, y: np.ndarray) -> None:
        if len(x) < 2:
            return
        rows = x[:CHECKED_ROWS]
        # This batch has the first row in another place, and in other company.
        moved = rows[[-1] * (len(rows) - 1) + [0]]
        here, there = (np.asarray(features_at(self, batch)) for batch in (rows, moved))
        if not np.isfinite(here).all():
            raise InputError(
                f"the module {self.name} gives features that are not finite at the training rows"
            )
        if np.abs(here[0] - there[-1]).max() > 1e-4 * np.abs(here).max():
            raise InputError(
                f"the module {self.name} gives a row features that depend on the rest of its batch, so they "
                "define no kernel; turn off its dropout and batch statistics"
            )


@jax.jit
def features_at(model: FeatureModel, x: Array) -> Array:
    return model.features(x)


def _signature(maker: Any) -> inspect.Signature:
    """An NNX class shows only `*args, **kwargs`, so a class's own `__init__` is read instead."""
    inner, keywords = (maker.func, maker.keywords) if isinstance(maker, partial) else (maker, {})
    init = getattr(inner, "__init__", inner)
    try:
        return inspect.signature(partial(init, None, **keywords) if isinstance(inner, type) else maker)
    except ValueError as error:
        raise InputError(f"cannot make a module from {described(maker)}: {error}; give an instance") from None


class Module(ModuleSpec):
    """Any Flax module g as the feature map: Φ = √(variance/M)·g(x/l), where M counts a row's outputs.

    θ is the module's parameters, which are independent normals: N(0, σ_w²/fan-in) for a matrix or a filter
    bank, N(1, σ_b²) for one named `scale`, and N(0, σ_b²) for any other. The fan-in is the number of an
    array's entries that are summed into one output. It also takes the options of `ModelSpec`.

    Parameters
    ----------
    module
        An NNX or linen module that maps (rows, dim) to (rows, features). It may also be a class or a
        function that makes one, which is given `dim` and `rngs` if it has arguments of those names. Its
        layers are measured if it is an `nnx.Sequential`, or if its method `lower_layers(x)` lists the
        outputs of those below the last.
    lengthscale, variance, ard
        As in `BNN`, but l is 1 unless given.
    weight_scale, bias_scale
        σ_w and σ_b; 1 unless given.
    frozen
        Keep the module's own values, as for a pretrained network.

    Examples
    --------
    >>> from flax import nnx
    >>> layer = nnx.Sequential(nnx.Linear(1, 8, rngs=nnx.Rngs(0)), nnx.tanh)
    >>> posterior = fl.fit(fl.models.Module(layer, frozen=True), [-1.0, 1.0], [0.0, 1.0])
    >>> posterior.gram([0.0, 0.5, 1.0]).shape
    (3, 3)
    """

    module: Any = field(kw_only=False)

    def check(self) -> None:
        if self.frozen and (self.weight_sd(), self.bias_scale) != (1, 1):
            raise InputError(
                "a frozen module keeps its values; leave out `model.weight_scale` and `model.bias_scale`"
            )

    def build(self, dim: int, key: PRNGKeyArray) -> ModuleModel:
        module = self.module
        if callable(module) and not isinstance(module, FlaxModule):
            signature = _signature(module)
            offered = {"dim": dim, "rngs": nnx.Rngs(key)}
            arguments = {name: value for name, value in offered.items() if name in signature.parameters}
            try:
                signature.bind(**arguments)
            except TypeError as error:
                raise InputError(
                    f"cannot make a module from {described(module)}: {error}; fl gives it only dim and rngs, "
                    "so give an instance of a Flax module, or defaults for its other arguments"
                ) from None
            module = module(**arguments)
        return ModuleModel(self, dim, key, module, redraw=not self.frozen)
