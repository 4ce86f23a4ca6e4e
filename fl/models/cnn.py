"""A small convolutional network on rows that are flattened images, with the prior of any module."""

import math

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from fl.config import ModelConfig
from fl.errors import InputError
from fl.memory import require_memory
from fl.models.module import ModuleModel
from fl.models.network import ACTIVATIONS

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

    def __init__(self, config: ModelConfig, image: tuple[int, ...]) -> None:
        self.image, self.activation = image, config.activation
        *sides, channels = image
        self.layers = nnx.List[nnx.Linear]()
        for _ in range(config.depth):
            fan_in = channels * math.prod(3 if side > 1 else 1 for side in sides)
            self.layers.append(
                nnx.Linear(fan_in, config.width, kernel_init=nnx.initializers.zeros, rngs=nnx.Rngs(0))
            )
            sides, channels = [-(-side // 2) for side in sides], config.width

    def __call__(self, x: Float[Array, "rows dim"]) -> Maps:
        maps = x.reshape(len(x), *self.image)
        for layer in self.layers:
            maps = _pooled(ACTIVATIONS[self.activation](layer(_patches(maps))))
        return maps


def _image(config: ModelConfig, dim: int) -> tuple[int, ...]:
    """Height, width and channels."""
    image = config.image or (math.isqrt(dim),) * 2
    if math.prod(image) != dim:
        shape = "×".join(map(str, image)) if config.image else "square"
        raise InputError(
            f"{dim} inputs do not make a {shape} image; give its height, width and any channels in "
            "--model.image, and its pixels, row by row, in --data.inputs"
        )
    return (*image, 1)[:3]


def build(config: ModelConfig, dim: int, key: PRNGKeyArray) -> ModuleModel:
    if config.kernel != "rbf":
        raise InputError(f"--model.kernel {config.kernel} does nothing in a cnn; leave it out")
    image = _image(config, dim)
    weights = 9 * config.width * (image[2] + (config.depth - 1) * config.width)
    require_memory(16 * weights, "this network's weights", "lower --model.width or --model.depth")
    return ModuleModel(config, dim, key, ConvNet(config, image), redraw=True)
