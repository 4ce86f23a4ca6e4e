"""The exact Gaussian process: θ is whichever hyperparameters of its kernel are learned."""

from jaxtyping import Array, Float, PRNGKeyArray

from fl.config import ModelConfig
from fl.config.expression import factors, parse
from fl.errors import InputError
from fl.models import torus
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

    def working_floats(self, rows: int) -> int:
        return (6 + self.kernel.working_grams()) * rows**2


def _refuse_unread(config: ModelConfig) -> None:
    """Refuse the flags that ask for a kernel other than the one named."""
    kernels = {factor.kernel for factor in factors(parse(config.kernel))}
    if "network" not in kernels and (config.activation, config.depth) != ("cos", 1):
        raise InputError(
            f"a gp with --model.kernel {config.kernel} has no layers; leave out --model.activation and "
            "--model.depth, or use --model.kernel network for their infinite-width limit"
        )


def build(config: ModelConfig, dim: int, key: PRNGKeyArray) -> Model:
    if config.kernel == "torus":
        return torus.build(config, dim, key)
    _refuse_unread(config)
    return GaussianProcess(config, dim)
