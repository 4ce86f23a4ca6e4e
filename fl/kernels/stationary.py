"""Kernels of x − z alone, with unit variance."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, ScalarLike
from scipy import special

from fl.kernels import nodes
from fl.kernels.base import (
    Density,
    Diagonal,
    Frequencies,
    Gram,
    Kernel,
    Lengthscale,
    Points,
    Rows,
    per_input,
    static,
)
from fl.kernels.distance import squared_distance, sum_over
from fl.kernels.matern import gamma_rule, half_integer_matern, matern
from fl.kernels.nodes import Column, Spectrum


class Radial(Kernel):
    """A function of ρ² = Σ_d (x_d − z_d)²/l_d². A subclass describes the case l = 1."""

    lengthscale: Lengthscale

    def profile(self, square: Array) -> Array:
        raise NotImplementedError

    def unit_density(self, omega: Frequencies) -> Density:
        raise NotImplementedError

    def radii(self, rng: np.random.Generator, tail: Column, dim: int) -> Column:
        """Lengths of frequencies, with the right law if `tail` is uniform, and long where it is small."""
        raise NotImplementedError

    def gram(self, x: Rows, z: Points) -> Gram:
        return self.profile(squared_distance(x, z, self.lengthscale))

    def variances(self, x: Rows) -> Diagonal:
        return jnp.ones(len(x), x.dtype)

    def spectral_density(self, omega: Frequencies, axis: int = 0) -> Density:
        lengthscale = jnp.asarray(self.lengthscale)[axis] if jnp.ndim(self.lengthscale) else self.lengthscale
        return self.unit_density(lengthscale * omega) * lengthscale

    def spectrum(self, rng: np.random.Generator, count: int, dim: int) -> Spectrum:
        tail, weights = nodes.tail_probabilities(count)
        unit = self.radii(rng, tail, dim)[:, None] * nodes.directions(rng, count, dim)
        return Spectrum(unit / np.asarray(self.lengthscale), weights)


class RBF(Radial):
    """The squared exponential, k = exp(−ρ²/2), where ρ² = Σ_d (x_d − z_d)²/l_d².

    Parameters
    ----------
    lengthscale
        l: a number, or one for each input.

    Examples
    --------
    >>> kernel = fl.kernels.RBF(1.0)
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    0.607
    """

    def profile(self, square: Array) -> Array:
        return jnp.exp(-square / 2)

    def unit_density(self, omega: Frequencies) -> Density:
        return jnp.exp(-(omega**2) / 2) / (2 * jnp.pi) ** 0.5

    def radii(self, rng: np.random.Generator, tail: Column, dim: int) -> Column:
        return nodes.normal_radii(tail, dim)


class Matern(Radial):
    """k = 2^(1−ν)/Γ(ν) · r^ν K_ν(r), with r = √(2ν)ρ and ρ² = Σ_d (x_d − z_d)²/l_d².

    Its frequencies are Student-t with 2ν degrees of freedom.

    Parameters
    ----------
    lengthscale
        l: a number, or one for each input.
    smoothness
        ν. Draws have ⌈ν⌉ − 1 derivatives.

    Examples
    --------
    >>> kernel = fl.kernels.Matern(1.0, smoothness=0.5)
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    0.368
    """

    smoothness: ScalarLike

    def profile(self, square: Array) -> Array:
        return matern(square, self.smoothness)

    def unit_density(self, omega: Frequencies) -> Density:
        nu = self.smoothness
        constant = gammaln(nu + 0.5) - gammaln(nu) - jnp.log(2 * jnp.pi * nu) / 2
        return jnp.exp(constant - (nu + 0.5) * jnp.log1p(omega**2 / (2 * nu)))

    def radii(self, rng: np.random.Generator, tail: Column, dim: int) -> Column:
        """2ν/(2ν + |ω|²) ~ Beta(ν, d/2)."""
        nu = np.asarray(self.smoothness)
        return np.sqrt(
            2 * nu * special.betainccinv(dim / 2, nu, tail) / special.betaincinv(nu, dim / 2, tail)
        )


class _HalfIntegerMatern(Matern):
    smoothness: float = static()

    def profile(self, square: Array) -> Array:
        return half_integer_matern(square, self.smoothness)


class Matern12(_HalfIntegerMatern):
    """The Matérn with ν = 1/2, k = exp(−ρ), where ρ² = Σ_d (x_d − z_d)²/l_d².

    Parameters
    ----------
    lengthscale
        l: a number, or one for each input.

    Examples
    --------
    >>> kernel = fl.kernels.Matern12(1.0)
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    0.368
    """

    smoothness: float = static(default=0.5)


class Matern32(_HalfIntegerMatern):
    """The Matérn with ν = 3/2, k = (1 + √3ρ)·exp(−√3ρ), where ρ² = Σ_d (x_d − z_d)²/l_d².

    Parameters
    ----------
    lengthscale
        l: a number, or one for each input.

    Examples
    --------
    >>> kernel = fl.kernels.Matern32(1.0)
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    0.483
    """

    smoothness: float = static(default=1.5)


class Matern52(_HalfIntegerMatern):
    """The Matérn with ν = 5/2, k = (1 + √5ρ + 5ρ²/3)·exp(−√5ρ), where ρ² = Σ_d (x_d − z_d)²/l_d².

    Parameters
    ----------
    lengthscale
        l: a number, or one for each input.

    Examples
    --------
    >>> kernel = fl.kernels.Matern52(1.0)
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    0.524
    """

    smoothness: float = static(default=2.5)


class RationalQuadratic(Radial):
    """k = (1 + ρ²/2α)^−α, where ρ² = Σ_d (x_d − z_d)²/l_d².

    That is E exp(−gρ²/2), with g ~ Gamma(α, rate α).

    Parameters
    ----------
    lengthscale
        l: a number, or one for each input.
    alpha
        α. The larger it is, the closer the kernel is to `RBF`.

    Examples
    --------
    >>> kernel = fl.kernels.RationalQuadratic(1.0, alpha=1.0)
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    0.667
    """

    alpha: ScalarLike

    def profile(self, square: Array) -> Array:
        return jnp.exp(-jnp.log1p(square / (2 * self.alpha)) * self.alpha)

    def unit_density(self, omega: Frequencies) -> Density:
        log_g, weights = gamma_rule(self.alpha)
        exponent = omega[:, None] ** 2 * jnp.exp(-log_g)[None, :] + log_g[None, :]
        return jnp.exp(-exponent / 2) @ weights / (2 * jnp.pi) ** 0.5

    def radii(self, rng: np.random.Generator, tail: Column, dim: int) -> Column:
        alpha = np.asarray(self.alpha)
        g = special.gammainccinv(alpha, tail) / alpha
        return np.sqrt(g) * nodes.normal_radii(1 - nodes.rotation(rng, len(tail)), dim)


class Periodic(Kernel):
    """exp(−2 Σ_d sin²(π(x_d − z_d)/p_d)/l_d²).

    This is a product over inputs, since the same function of the Euclidean distance is not a covariance.

    Parameters
    ----------
    lengthscale
        l, relative to the period.
    period
        p: a number, or one for each input.

    Examples
    --------
    >>> kernel = fl.kernels.Periodic(0.3, period=0.5)
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    1.0
    """

    lengthscale: Lengthscale
    period: Lengthscale

    def gram(self, x: Rows, z: Points) -> Gram:
        def term(a: Array, b: Array, period: Array, lengthscale: Array) -> Array:
            # The angle-difference formula takes sines of rows, not of pairs.
            a, b = jnp.pi * a[:, None] / period, jnp.pi * b[None, :] / period
            return ((jnp.sin(a) * jnp.cos(b) - jnp.cos(a) * jnp.sin(b)) / lengthscale) ** 2

        scales = (per_input(value, x.shape[1]) for value in (self.period, self.lengthscale))
        return jnp.exp(-2 * sum_over(term, jnp.asarray(x).T, jnp.asarray(z).T, *scales))

    def variances(self, x: Rows) -> Diagonal:
        return jnp.ones(len(x), x.dtype)

    def spectrum(self, rng: np.random.Generator, count: int, dim: int) -> Spectrum:
        """Harmonic n of an input has weight e^(−c) I_n(c), with c = 1/l²: a difference of Poissons' law."""
        c = np.broadcast_to(np.asarray(self.lengthscale, float) ** -2, dim)
        if dim == 1 and (last := int(20 + 9 * c[0] ** 0.5)) <= count:
            harmonics = np.arange(last)[:, None]
            weights = special.ive(harmonics[:, 0], c[0]) * np.where(harmonics[:, 0] == 0, 1, 2)
        else:
            harmonics = np.subtract(*rng.poisson(np.minimum(c, 1e18) / 2, (2, count, dim)))
            weights = np.full(count, 1 / count)
        return Spectrum(2 * np.pi * harmonics / np.asarray(self.period), weights)
