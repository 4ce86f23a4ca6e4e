"""A small convolutional network on rows that are flattened images, with the prior of any module."""

import math
from typing import Annotated

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field

from fl.errors import InputError
from fl.memory import require_memory
from fl.models.module import ModuleModel, ModuleSpec
from fl.models.network import ACTIVATIONS
from fl.options import Activation, Count, usual_weight_scale

Maps = Float[Array, "rows height width channels"]


def _patches(maps: Maps) -> Float[Array, "rows height width patch"]:
    """Each pixel's 3×3 neighbourhood, padded with zeros; 1×3 in an image one pixel high."""
    _, height, width, _ = maps.shape
    down, across = (int(side > 1) for side in (height, width))
    padded = jnp.pad(maps, ((0, 0), (down, down), (across, across), (0, 0)))
    places = ((i, j) for i in range(2 * down + 1) for j in range(2 * across + 1))
    return jnp.concatenate([padded[:, i : i + height, j : j + width] for i, j in places], axis=-1)


def _pooled(maps: Maps) -> Float[Array, "rows half_height half_width channels"]:
    """The mean of each 2×2 block. An odd side repeats its last line."""
    rows, height, width, channels = maps.shape
    if height % 2 or width % 2:
        maps = jnp.pad(maps, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    return maps.reshape(rows, -(-height // 2), 2, -(-width // 2), 2, channels).mean((2, 4))


class ConvNet(nnx.Module):
    """`depth` times: convolve with `width` filters, activate, pool.

    A convolution is written as a product with patches, since XLA's own is slow in float64 on a CPU.
    """

    def __init__(self, spec: "CNN", image: tuple[int, ...]) -> None:
        self.image, self.activation = image, spec.activation
        *sides, channels = image
        self.layers = nnx.List[nnx.Linear]()
        for _ in range(spec.depth):
            fan_in = channels * math.prod(3 if side > 1 else 1 for side in sides)
            self.layers.append(
                nnx.Linear(fan_in, spec.width, kernel_init=nnx.initializers.zeros, rngs=nnx.Rngs(0))
            )
            sides, channels = [-(-side // 2) for side in sides], spec.width

    def __call__(self, x: Float[Array, "rows dim"]) -> Maps:
        return self._maps(x)[-1]

    def lower_layers(self, x: Float[Array, "rows dim"]) -> list[Array]:
        return self._maps(x)[:-1]

    def _maps(self, x: Float[Array, "rows dim"]) -> list[Array]:
        maps, activation = x.reshape(len(x), *self.image), ACTIVATIONS[self.activation]
        return [maps := _pooled(activation(layer(_patches(maps)))) for layer in self.layers]


def _image(spec: "CNN", dim: int) -> tuple[int, ...]:
    """Height, width and channels."""
    image = spec.image or (math.isqrt(dim),) * 2
    if math.prod(image) != dim:
        shape = "×".join(map(str, image)) if spec.image else "square"
        raise InputError(
            f"{dim} inputs do not make a {shape} image; give its height, width and any channels in "
            "`model.image`, and its pixels, row by row, in `data.inputs`"
        )
    return (*image, 1)[:3]


class CNN(ModuleSpec):
    """A small convolutional network on rows that are flattened images, with the prior of a `Module`.

    Each of `depth` layers convolves with `width` filters of 3×3 pixels, applies `activation`, and averages
    2×2 blocks. The last maps are the features.

    Parameters
    ----------
    image
        The height, the width and any channels; square unless given. A sequence has height 1.
    width, depth, activation
        The filters in a layer, the layers, and their nonlinearity.
    weight_scale
        σ_w; √2 for `relu` and otherwise 1, unless given.
    frozen
        Keep one prior draw of the filters.

    Examples
    --------
    >>> images = np.random.default_rng(0).random((6, 16))
    >>> model = fl.models.CNN(width=3, activation="relu", frozen=True)
    >>> fl.fit(model, images, images.mean(1)).model.width()
    12
    """

    image: Annotated[tuple[Count, ...], Field(max_length=3)] = ()
    width: Count = 128
    depth: Count = 1
    activation: Activation = "cos"

    def check(self) -> None:
        if len(self.image) == 1:
            raise InputError(f"`model.image` needs a height and a width; a sequence is 1 {self.image[0]}")

    def weight_sd(self) -> float:
        return self.weight_scale or usual_weight_scale(self.activation)

    def build(self, dim: int, key: PRNGKeyArray) -> ModuleModel:
        image = _image(self, dim)
        weights = 9 * self.width * (image[2] + (self.depth - 1) * self.width)
        require_memory(16 * weights, "this network's weights", "lower `model.width` or `model.depth`")
        return ModuleModel(self, dim, key, ConvNet(self, image), redraw=True)
