"""The eigenvalues and eigenspaces of a Gram matrix, as far as they stand above the noise."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fl.metrics.distances import Gram

ROUNDING = 1e-13
"""Eigenvalues below this share of the largest count as zero."""


class Spectrum(NamedTuple):
    values: Float[np.ndarray, " probes"]
    """Largest first."""
    vectors: Float[np.ndarray, "probes probes"]

    @classmethod
    def of(cls, gram: Gram) -> "Spectrum":
        values, vectors = np.linalg.eigh(gram)
        return cls(np.where(values > ROUNDING * values[-1], values, 0)[::-1], vectors[:, ::-1])

    def effective_dimension(self, variance: float) -> float:
        """tr K(K + σ²I)⁻¹."""
        return float(np.sum(self.values / (self.values + variance)))

    def tail(self, variance: float) -> np.ndarray:
        """The ranks m/2 … m, where m eigenvalues exceed σ². Aliasing bends those beyond a quarter of all."""
        last = min(int(np.sum(self.values > variance)), len(self.values) // 4)
        return np.arange(-(-last // 2), last + 1) if last >= 4 else np.arange(0)

    def decay(self, variance: float) -> float:
        """The r of λ_k ∝ k^−r, by least squares over the tail."""
        ranks = self.tail(variance)
        return (
            float(-np.polyfit(np.log(ranks), np.log(self.values[ranks - 1]), 1)[0]) if len(ranks) else np.nan
        )

    def overlaps(self, other: "Spectrum", variance: float) -> Float[np.ndarray, " probes"]:
        """‖U_mᵀV_m‖²/m for each m: the mean squared cosine between the spans of the first m eigenvectors.

        An eigenvector below the noise counts as missing: nothing can be learned along it.
        """
        ours, theirs = (spectrum.vectors * (spectrum.values > variance) for spectrum in (self, other))
        shared = ((ours.T @ theirs) ** 2).cumsum(0).cumsum(1)
        return np.diagonal(shared) / np.arange(1, len(shared) + 1)


def spectrum_metrics(spectrum: Spectrum, variance: float) -> dict[str, float]:
    return {
        "spectrum/effective_dimension": spectrum.effective_dimension(variance),
        "spectrum/decay": spectrum.decay(variance),
    }


def spectrum_errors(spectrum: Spectrum, true: Spectrum, variance: float) -> dict[str, float]:
    log_ratios = np.log((spectrum.values + variance) / (true.values + variance))
    found = {"spectrum/distance": float(np.sqrt(np.mean(log_ratios**2)))}
    if len(ranks := true.tail(variance)):
        found["spectrum/tail_ratio"] = float(np.exp(log_ratios[ranks - 1].mean()))
    # Spans of more than half the directions would overlap whatever the kernels.
    if size := min(int(np.sum(true.values > variance)), len(true.values) // 2):
        found["spectrum/overlap"] = float(spectrum.overlaps(true, variance)[size - 1])
    return found
