"""The prior mean of a kernel, where it is known without sampling."""

import numpy as np

from fl.kernels import RBF, Kernel
from fl.models import Hyper, Model
from fl.models.network import NetworkModel


def prior_mean_kernel(model: Model) -> Kernel | None:
    """One layer's units are independent, so at any width their mean kernel is the infinite-width one."""
    if not isinstance(model, NetworkModel) or len(model.network.layers) > 1:
        return None
    layer = model.network.layers[0]
    hypers = [latent for latent in model.latents().values() if isinstance(latent, Hyper)]
    if not layer.learned or any(hyper is not model.noise for hyper in hypers):
        return None
    if layer.activation != "cos" or layer.smoothness is not None:
        return None
    return RBF(
        np.asarray(model.network.lengthscale.centre.get_value()) / np.asarray(layer.weight_scale.get_value())
    ) * np.asarray(model.variance.centre.get_value())
