"""The spectral-mixture kernel of Wilson and Adams (2013), whose spectrum is a mixture of normals."""

import operator
from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fl.errors import InputError
from fl.kernels.base import Density, Diagonal, Frequencies, Gram, Kernel, Lengthscale, Points, Rows, per_input
from fl.kernels.nodes import Spectrum
from fl.kernels.stationary import RBF


class Spectral(Kernel):
    """One component of a spectral mixture: k = Π_d exp(−δ_d²/2l_d²)·cos(2πδ_d/p_d), with δ = x − z.

    Along each input its spectrum is a pair of normals, with means ±2π/p_d and sd 1/l_d.

    Parameters
    ----------
    lengthscale
        l, the distance over which a wave keeps its phase: a number, or one for each input.
    period
        p: a number, or one for each input. A very long one gives `RBF`.

    Examples
    --------
    >>> kernel = fl.kernels.Spectral(1.0, period=2.0)
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    -0.607
    """

    lengthscale: Lengthscale
    period: Lengthscale

    def peak(self, dim: int) -> Array:
        return 2 * jnp.pi / per_input(self.period, dim)

    def gram(self, x: Rows, z: Points) -> Gram:
        # The angle-difference formula takes cosines of rows, not of pairs.
        peak = self.peak(x.shape[1])[:, None]
        a, b = (peak * x.T)[:, :, None], (peak * z.T)[:, None, :]
        waves = jnp.cos(a) * jnp.cos(b) + jnp.sin(a) * jnp.sin(b)
        return RBF(self.lengthscale).gram(x, z) * waves.prod(0)

    def variances(self, x: Rows) -> Diagonal:
        return jnp.ones(len(x), x.dtype)

    def spectral_density(self, omega: Frequencies, axis: int = 0) -> Density:
        peak = 2 * jnp.pi / (jnp.asarray(self.period)[axis] if jnp.ndim(self.period) else self.period)
        density = RBF(self.lengthscale).spectral_density
        return (density(omega - peak, axis) + density(omega + peak, axis)) / 2

    def spectrum(self, rng: np.random.Generator, count: int, dim: int) -> Spectrum:
        """Each of `RBF`'s frequencies is shifted both ways, by the peak with a random sign for each input."""
        centred, weights = RBF(self.lengthscale).spectrum(rng, max(count // 2, 1), dim)
        shifts = rng.choice([-1.0, 1.0], centred.shape) * np.asarray(self.peak(dim))
        return Spectrum(np.vstack([centred + shifts, centred - shifts]), np.tile(weights, 2) / 2)


def spectral_mixture(
    variances: Sequence[float] | np.ndarray,
    lengthscales: Sequence[Lengthscale | Sequence[float]] | np.ndarray,
    periods: Sequence[Lengthscale | Sequence[float]] | np.ndarray,
) -> Kernel:
    """The spectral mixture Σ_q variance_q·`Spectral`(lengthscale_q, period_q) of Wilson and Adams (2013).

    Their weight is the variance, their mean frequency 1/period, and their variance 1/(2π·lengthscale)².

    Parameters
    ----------
    variances
        One for each component.
    lengthscales, periods
        For each component a number, or one for each input.

    Examples
    --------
    >>> kernel = fl.kernels.spectral_mixture([1.0, 0.5], lengthscales=[2.0, 1.0], periods=[1.0, 0.25])
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    1.186
    """
    if not len(variances) == len(lengthscales) == len(periods) > 0:
        raise InputError("a spectral mixture needs a variance, a lengthscale and a period for each component")
    terms = (
        float(variance) * Spectral(np.asarray(lengthscale, float), np.asarray(period, float))
        for variance, lengthscale, period in zip(variances, lengthscales, periods, strict=True)
    )
    return reduce(operator.add, terms)
