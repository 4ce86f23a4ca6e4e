"""The prior mean of a kernel, where it is known without sampling."""

import jax

from fl.kernels import Kernel
from fl.kernels.network import InfiniteNetwork
from fl.models import Model
from fl.models.network import NetworkModel


@jax.jit
def _limit(model: NetworkModel) -> Kernel:
    layer = model.network.layers[0]
    smoothness = None if layer.smoothness is None else layer.smoothness()
    scales = layer.weight_scale.get_value(), layer.bias_scale.get_value()
    return (
        InfiniteNetwork(model.network.lengthscale(), smoothness, *scales, layer.activation) * model.variance()
    )


def prior_mean_kernel(model: Model) -> Kernel | None:
    """One layer's units are independent, so at any width their mean kernel is the infinite-width one."""
    if not isinstance(model, NetworkModel) or len(model.network.layers) > 1:
        return None
    hypers = model.learned_hypers().values()
    if not model.network.layers[0].learned or any(hyper is not model.noise for hyper in hypers):
        return None
    return _limit(model)
