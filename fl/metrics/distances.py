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
    """KL(N(0, K₀ + σ²I) ‖ N(0, K + σ²I)) / n.

    With W = L⁻¹L₀ the ratio of the Cholesky factors, that is ½(‖W‖² − n − 2 Σ log W_ii) / n.
    """
    noise = variance * np.eye(len(gram))
    try:
        lower, lower_0 = (cholesky(k + noise, lower=True, check_finite=False) for k in (gram, reference))
    except LinAlgError:
        return np.nan
    w = solve_triangular(lower, lower_0, lower=True, check_finite=False)
    kl = float(0.5 * (np.vdot(w, w) / len(w) - 1) - np.log(np.diagonal(w)).mean())
    return 0.0 if kl < 1e-14 else kl
