"""Draws and losses on the torus, where the FFT diagonalises every Gram matrix.

With û = FFT(y)/N and M the aliased spectrum, yᵀK⁻¹y = Σ_k |û_k|²/M(k) and log|K| = Σ_k log N·M(k).
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
from jaxtyping import Bool, Complex, Float, ScalarLike

from fl.errors import InputError
from fl.theory.aliasing import Spectrum
from fl.theory.lattice import Either, axes, folded, require_side, require_smoothness, tiled


class Losses(NamedTuple):
    empirical_bayes: Float[np.ndarray, "..."] | float
    """yᵀK⁻¹y + log|K|."""
    kernel_flow: Float[np.ndarray, "..."] | float
    """The share of yᵀK⁻¹y that is lost when only every second point along each axis is kept."""
    variance: Float[np.ndarray, "..."] | float
    """The factor on K that would maximise the likelihood."""


def _aliased(spectrum: Spectrum, side: int) -> np.ndarray:
    require_smoothness(spectrum.smoothness, spectrum.dim)  # type: ignore[arg-type]
    require_side(side**spectrum.dim, spectrum.dim)
    return np.asarray(spectrum.aliased(side))


def draw(
    spectrum: Spectrum, side: int, rng: np.random.Generator, draws: int = 1
) -> Float[np.ndarray, "draws ..."]:
    """Exact draws of the field on the lattice."""
    over = axes(spectrum.dim)
    white = scipy.fft.fftn(rng.normal(size=(draws,) + (side,) * spectrum.dim), axes=over, norm="ortho")
    return scipy.fft.ifftn(white * np.sqrt(_aliased(spectrum, side)), axes=over, norm="forward").real


def past_zero(shape: tuple[int, ...], xp: Any = np) -> Bool[Either, "..."]:
    """True at every mode but k = 0."""
    return xp.arange(math.prod(shape)).reshape(shape) > 0


def explained(
    coarse: Complex[Either, "..."], variances: Float[Either, "..."], zero_mean: bool, noise: ScalarLike = 0.0
) -> Complex[Either, "..."]:
    """The mean of a finer lattice's modes, which have these `variances`, given a coarser one's.

    Each coarser mode is the sum of those that fold onto it, plus noise of this variance.
    """
    xp, dim, fine = variances.__array_namespace__(), variances.ndim, variances.shape[-1]
    side = coarse.shape[-1]
    share = variances / tiled(folded(variances, dim, side) + noise, dim, fine)
    if not zero_mean:
        others = tiled(past_zero((side,) * dim, xp), dim, fine)
        share = xp.where(others, share, ~past_zero(variances.shape, xp))
    return share[(None,) * (coarse.ndim - dim)] * tiled(coarse, dim, fine)


def norms(
    modes: Complex[Either, "..."], variances: Float[Either, "..."], zero_mean: bool
) -> tuple[Float[Either | np.floating, "..."], Float[Either | np.floating, "..."]]:
    """yᵀK⁻¹y, and the part of it that every second point along each axis fails to explain.

    The part is the norm of a residual, since a difference of two norms would cancel.
    """
    xp, dim = variances.__array_namespace__(), variances.ndim
    missed = modes - explained(folded(modes, dim, modes.shape[-1] // 2), variances, zero_mean)
    precisions = ((past_zero(variances.shape, xp) | zero_mean) / variances)[(None,) * (modes.ndim - dim)]
    whole, lost = (((part.real**2 + part.imag**2) * precisions).sum(axes(dim)) for part in (modes, missed))
    return whole, lost


def losses(y: Float[np.ndarray, "..."], spectrum: Spectrum, zero_mean: bool = False) -> Losses:
    """Both losses of noiseless values on the lattice, which fill the last axes of y.

    Aliasing alone gives the mode k = 0 its tiny variance, so that any offset in y would swamp the losses.
    That mode is left out, which gives the mean a flat prior, unless the field is known to have `zero_mean`.
    """
    dim, side, over = spectrum.dim, y.shape[-1], axes(spectrum.dim)
    if y.shape[-dim:] != (side,) * dim or side < 4:
        raise InputError(f"y must end in {dim} equal axes of at least 4 points, not {y.shape}")
    variances = _aliased(spectrum, side)
    modes = scipy.fft.fftn(y if zero_mean else y - y.mean(over, keepdims=True), axes=over, norm="forward")
    whole, lost = map(np.asarray, norms(modes, variances, zero_mean))
    eigenvalues = variances.size * variances.ravel()[0 if zero_mean else 1 :]
    return Losses(whole + np.log(eigenvalues).sum(), lost / whole, whole / len(eigenvalues))
