"""Distances between two Gram matrices at the same points. An undefined one is NaN."""

import numpy as np
from jaxtyping import Float
from scipy.linalg import LinAlgError, cholesky, solve_triangular

Gram = Float[np.ndarray, "probes probes"]

NOISE_FLOOR = 1e-8
"""Grams are compared under a noise variance of at least this share of the kernel's variance."""


def ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator > 0 else np.nan


def floored_variance(noise: float, gram: Gram) -> float:
    """σ², raised if need be so that K + σ²I can be factored."""
    return float(max(noise**2, NOISE_FLOOR * np.diagonal(gram).mean()))


def frobenius(gram: Gram, reference: Gram) -> float:
    """‖K − K₀‖ / ‖K₀‖."""
    return ratio(float(np.linalg.norm(gram - reference)), float(np.linalg.norm(reference)))


def alignment(gram: Gram, reference: Gram) -> float:
    """⟨K, K₀⟩ / ‖K‖‖K₀‖."""
    cosine = ratio(float(np.vdot(gram, reference)), float(np.linalg.norm(gram) * np.linalg.norm(reference)))
    return float(np.minimum(cosine, 1))


def centred(gram: Gram) -> Gram:
    """HKH, with H = I − 11ᵀ/n; zero if only rounding error is left."""
    means = gram.mean(0)
    rest = gram - means[:, None] - means[None, :] + means.mean()
    return rest * (np.linalg.norm(rest) > 1e-12 * np.linalg.norm(gram))


def centred_alignment(gram: Gram, reference: Gram) -> float:
    return alignment(centred(gram), centred(reference))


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
