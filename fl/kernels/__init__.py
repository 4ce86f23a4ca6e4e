"""Covariance functions. `kernel(x, z)` is a Gram matrix, and kernels add, multiply and scale."""

from fl.kernels.base import Kernel, Product, Scaled, Sum
from fl.kernels.function import as_kernel
from fl.kernels.named import NAMED, from_expression
from fl.kernels.network import FiniteNetwork, InfiniteNetwork
from fl.kernels.nodes import Spectrum
from fl.kernels.nonstationary import Envelope, Linear, Nonstationary
from fl.kernels.spectral import Spectral, spectral_mixture
from fl.kernels.stationary import RBF, Matern, Matern12, Matern32, Matern52, Periodic, RationalQuadratic

__all__ = [
    "NAMED",
    "RBF",
    "Envelope",
    "FiniteNetwork",
    "InfiniteNetwork",
    "Kernel",
    "Linear",
    "Matern",
    "Matern12",
    "Matern32",
    "Matern52",
    "Nonstationary",
    "Periodic",
    "Product",
    "RationalQuadratic",
    "Scaled",
    "Spectral",
    "Spectrum",
    "Sum",
    "as_kernel",
    "from_expression",
    "spectral_mixture",
]
