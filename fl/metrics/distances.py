"""Distances between two Gram matrices at the same points. An undefined one is NaN."""

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from fl.kernels.similarity import Gram, alignment, centred, centred_alignment, frobenius, ratio

__all__ = [
    "Gram",
    "alignment",
    "centred",
    "centred_alignment",
    "floored_variance",
    "frobenius",
    "gaussian_kl",
    "ratio",
]

NOISE_FLOOR = 1e-8
"""Grams are compared under a noise variance of at least this share of the kernel's variance."""


def floored_variance(noise: float, gram: Gram) -> float:
    """σ², raised if need be so that K + σ²I can be factored."""
    return float(max(noise**2, NOISE_FLOOR * np.diagonal(gram).mean()))


def gaussian_kl(gram: Gram, reference: Gram, variance: float) -> float:
    """KL(N(0, K₀ + σ²I) ‖ N(0, K + σ²I)) / n."""
    return kl_of_factors(noisy_factor(gram, variance), noisy_factor(reference, variance))


def noisy_factor(gram: Gram, variance: float) -> Gram | None:
    """The Cholesky factor of K + σ²I, if it has one."""
    noisy = np.array(gram, float, order="F")
    noisy[np.diag_indices_from(noisy)] += variance
    try:
        return cholesky(noisy, lower=True, overwrite_a=True, check_finite=False)
    except LinAlgError:
        return None


def kl_of_factors(lower: Gram | None, lower_0: Gram | None) -> float:
    """`gaussian_kl` from two of `noisy_factor`. With W = L⁻¹L₀, it is ½(‖W‖² − n − 2 Σ log W_ii) / n."""
    if lower is None or lower_0 is None:
        return np.nan
    w = solve_triangular(lower, lower_0, lower=True, check_finite=False)
    kl = float(0.5 * (np.vdot(w.T, w.T) / len(w) - 1) - np.log(np.diagonal(w)).mean())
    return 0.0 if kl < 1e-14 else kl
