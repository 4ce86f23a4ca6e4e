"""The kernel that `--model.kernel` names, with a `Hyper` for each of its numbers."""

from flax import nnx

from fl.config import ModelConfig
from fl.kernels import NAMED, Kernel, Linear
from fl.models.latent import hyper


class NamedKernel(nnx.Module):
    """Call it for the `Kernel` at the present θ. `prefix` starts each hyperparameter's label."""

    def __init__(self, config: ModelConfig, dim: int, prefix: str = "") -> None:
        self.text = config.kernel
        self.variance = hyper(config, "variance")
        self.lengthscale = hyper(config, "lengthscale", dim)
        self.variance.name, self.lengthscale.name = f"{prefix}variance", f"{prefix}lengthscale"

    def __call__(self) -> Kernel:
        return (Linear() if self.text == "linear" else NAMED[self.text](self.lengthscale())) * self.variance()
