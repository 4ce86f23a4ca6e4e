"""Models. Each is a prior over kernels: θ ~ p(θ), f ~ GP(0, K_θ), y = f + noise.

`BNN`, `GP` and the like hold a model's options, and build a `Model`, which holds one value of θ.
"""

from fl.models.average import Average
from fl.models.base import FeatureModel, Model, Offer, Theta
from fl.models.bnn import BNN
from fl.models.cnn import CNN
from fl.models.deep_kernel import DeepKernel
from fl.models.gp import GP
from fl.models.latent import Hyper, Latent, hyper
from fl.models.mixture import Mixture
from fl.models.mkl import MKL
from fl.models.module import Module
from fl.models.rff import RFF
from fl.models.spec import ModelSpec

__all__ = [
    "BNN",
    "CNN",
    "GP",
    "MKL",
    "RFF",
    "Average",
    "DeepKernel",
    "FeatureModel",
    "Hyper",
    "Latent",
    "Mixture",
    "Model",
    "ModelSpec",
    "Module",
    "Offer",
    "Theta",
    "hyper",
]
