"""How alike two Gram matrices at the same points are. An undefined measure is NaN."""

import numpy as np
from jaxtyping import Float

Gram = Float[np.ndarray, "probes probes"]


def ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator > 0 else np.nan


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


def participation_ratio(gram: Gram) -> float:
    """The effective rank (Σλ)²/Σλ², over the eigenvalues of HKH."""
    gram = centred(gram)
    return ratio(float(np.trace(gram) ** 2), float(np.vdot(gram, gram)))
