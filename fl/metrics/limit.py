"""The prior mean of a kernel, where it is known without sampling."""

import jax

from fl.kernels import Kernel
from fl.models import Model


@jax.jit
def prior_mean_kernel(model: Model) -> Kernel | None:
    """The model's own answer, compiled."""
    return model.prior_mean_kernel()
