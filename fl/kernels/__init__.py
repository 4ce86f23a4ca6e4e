"""Covariance functions. `kernel(x, z)` is a Gram matrix, and kernels add, multiply and scale."""

from fl.kernels.base import Kernel, Product, Scaled, Sum
from fl.kernels.stationary import RBF, Linear, Matern12, Matern32, Matern52

__all__ = ["RBF", "Kernel", "Linear", "Matern12", "Matern32", "Matern52", "Product", "Scaled", "Sum"]

NAMED = {"rbf": RBF, "matern12": Matern12, "matern32": Matern32, "matern52": Matern52, "linear": Linear}
