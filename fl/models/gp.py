"""The exact Gaussian process: θ is whichever hyperparameters of its kernel are learned."""

import importlib

from jaxtyping import Array, Float, PRNGKeyArray

from fl.config import ModelConfig
from fl.models.base import Inputs, Model, Points
from fl.models.named_kernel import NamedKernel


class GaussianProcess(Model):
    def __init__(self, config: ModelConfig, dim: int) -> None:
        super().__init__(config)
        self.kernel = NamedKernel(config, dim)

    def gram(self, x: Inputs, z: Points) -> Float[Array, "rows points"]:
        return self.kernel().gram(x, z)

    def variances(self, x: Inputs) -> Float[Array, " rows"]:
        return self.kernel().variances(x)


def build(config: ModelConfig, dim: int, key: PRNGKeyArray) -> Model:
    if config.kernel == "torus":
        return importlib.import_module("fl.models.torus").build(config, dim, key)
    return GaussianProcess(config, dim)
