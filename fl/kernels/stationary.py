"""Kernels of x − z alone, with unit variance."""

from typing import ClassVar

import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array

from fl.kernels.base import Density, Diagonal, Frequencies, Gram, Kernel, Lengthscale, Points, Rows
from fl.kernels.distance import squared_distance
from fl.kernels.matern import matern


class Radial(Kernel):
    """A function of ρ² = Σ_d (x_d − z_d)²/l_d²."""

    lengthscale: Lengthscale

    def profile(self, square: Array) -> Array:
        raise NotImplementedError

    def unit_density(self, omega: Density) -> Density:
        """The spectral density along an axis whose lengthscale is 1."""
        raise NotImplementedError

    def gram(self, x: Rows, z: Points) -> Gram:
        return self.profile(squared_distance(x, z, self.lengthscale))

    def variances(self, x: Rows) -> Diagonal:
        return jnp.ones(len(x), x.dtype)

    def spectral_density(self, omega: Frequencies, axis: int = 0) -> Density:
        lengthscales = jnp.atleast_1d(self.lengthscale)
        lengthscale = lengthscales[axis if len(lengthscales) > 1 else 0]
        return lengthscale * self.unit_density(lengthscale * omega)


class RBF(Radial):
    """exp(−ρ²/2)."""

    def profile(self, square: Array) -> Array:
        return jnp.exp(-square / 2)

    def unit_density(self, omega: Density) -> Density:
        return jnp.exp(-(omega**2) / 2) / (2 * jnp.pi) ** 0.5


class Matern12(Radial):
    smoothness: ClassVar[float] = 0.5

    def profile(self, square: Array) -> Array:
        return matern(square, self.smoothness)

    def unit_density(self, omega: Density) -> Density:
        nu = self.smoothness
        constant = gammaln(nu + 0.5) - gammaln(nu) - jnp.log(2 * jnp.pi * nu) / 2
        return jnp.exp(constant - (nu + 0.5) * jnp.log1p(omega**2 / (2 * nu)))


class Matern32(Matern12):
    smoothness: ClassVar[float] = 1.5


class Matern52(Matern12):
    smoothness: ClassVar[float] = 2.5


class Linear(Kernel):
    lengthscale: Lengthscale = 1.0

    def gram(self, x: Rows, z: Points) -> Gram:
        return (x / jnp.atleast_1d(self.lengthscale)[None, :] ** 2) @ z.T
