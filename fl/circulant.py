"""A stationary covariance on a lattice of the torus, which the FFT diagonalises."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Int, PRNGKeyArray

from fl.gaussian import Scalar, Targets
from fl.theory.lattice import axes
from fl.theory.torus import norms, past_zero


class Circulant(NamedTuple):
    """The covariance of y about its mean, which has a flat prior.

    So the mode k = 0 is left out: `solve` is a pseudo-inverse, and the evidence is that of the other N − 1
    orthonormal contrasts of y. Rows that are no lattice give NaN.
    """

    variances: Float[Array, "..."]
    """Of each mode of FFT(y)/N, noise included. The eigenvalues are N times these."""
    order: Int[Array, " rows"]
    """The row at each site."""

    def modes(self, y: Targets) -> Complex[Array, "tasks ..."]:
        """FFT(y − mean)/N."""
        return jnp.fft.fftn(self._gridded(y), axes=axes(self.variances.ndim), norm="forward")

    def solve(self, b: Float[Array, "rows k"]) -> Float[Array, "rows k"]:
        return self._filtered(b, 1 / (self.variances.size * self.variances))

    def logdet(self) -> Scalar:
        counts, variances = self._half()
        return (counts * jnp.log(self.variances.size * variances)).sum()

    def sample(self, key: PRNGKeyArray, tasks: int) -> Targets:
        white = jax.random.normal(key, (len(self.order), tasks), self.variances.dtype)
        return self._filtered(white, jnp.sqrt(self.variances.size * self.variances))

    def quadratic(self, y: Targets) -> Scalar:
        """Σ over tasks of yᵀC⁻¹y."""
        counts, variances = self._half()
        modes = jnp.fft.rfftn(self._gridded(y), axes=axes(variances.ndim), norm="forward")
        return ((modes.real**2 + modes.imag**2).sum(0) * counts / variances).sum()

    def lost_share(self, y: Targets) -> Scalar:
        """The share of yᵀC⁻¹y that is lost when only every second point along each axis is kept."""
        whole, lost = norms(self.modes(y), self.variances, zero_mean=False)
        return lost.sum() / whole.sum()

    def log_evidence(self, y: Targets) -> Scalar:
        return -0.5 * (self.quadratic(y) + y.shape[1] * (self.logdet() + (len(y) - 1) * jnp.log(2 * jnp.pi)))

    def condition_number(self) -> Scalar:
        """1, since nothing is factored."""
        return jnp.ones((), self.variances.dtype)

    def _gridded(self, y: Targets) -> Float[Array, "tasks ..."]:
        centred = (y - y.mean(0, keepdims=True)).T
        return jnp.take(centred, self.order, axis=1, mode="fill").reshape(y.shape[1], *self.variances.shape)

    def _half(self) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
        """How often each mode of a real FFT counts, and its variance."""
        variances = self.variances[..., : self.variances.shape[-1] // 2 + 1]
        counts = jnp.full(variances.shape, 2.0).at[..., 0].set(1).at[..., -1].set(1)
        return counts * past_zero(variances.shape, jnp), variances

    def _filtered(self, y: Targets, gains: Float[Array, "..."]) -> Targets:
        gains = jnp.where(past_zero(gains.shape, jnp), gains, 0)
        values = jnp.fft.ifftn(self.modes(y) * gains[None], axes=axes(gains.ndim), norm="forward").real
        return jnp.full(y.shape, jnp.nan).at[self.order].set(values.reshape(y.shape[::-1]).T, mode="drop")
