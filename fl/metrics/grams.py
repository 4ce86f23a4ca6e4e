"""The mean and spread of a random kernel at the probes, and its error and risk."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fl.inference import Posterior
from fl.inference.posterior import draw_gram
from fl.metrics.distances import (
    Gram,
    alignment,
    centred,
    centred_alignment,
    frobenius,
    gaussian_kl,
    kl_of_factors,
    noisy_factor,
)
from fl.metrics.montecarlo import Batched, batched

RISK_DRAWS = 200


class Moments(NamedTuple):
    """Of K_θ at the probes."""

    batches: Batched
    sd: Gram

    @property
    def mean(self) -> Gram:
        return self.batches.mean


def without_rows(posterior: Posterior) -> Posterior:
    """The same kernels. Without the data, a prior and its posterior share their compiled programs."""
    x, y = (np.empty((0, np.shape(rows)[1])) for rows in (posterior.x, posterior.y))
    return replace(posterior, x=x, y=y, readout=None)


def gram_moments(posterior: Posterior, probes: Float[np.ndarray, "probes dim"]) -> Moments:
    kernels = without_rows(posterior)
    both = batched(posterior, lambda draws: np.array(kernels.select(draws).gram_moments(probes)))
    return pooled(both._replace(values=both.values[:, 0]), both.values[:, 1] ** 2)


def pooled(means: Batched, variances: Float[np.ndarray, "batches probes probes"]) -> Moments:
    """From each batch's mean and variance."""
    variance = np.tensordot(means.weights, variances + (means.values - means.mean) ** 2, axes=1)
    # Below this, E K² − (E K)² is rounding error.
    return Moments(means, np.sqrt(variance * (variance > 1e-13 * means.mean**2)))


def errors(moments: Moments, true: Gram, variance: float) -> dict[str, float]:
    """The mean Gram against the true one."""
    mean = moments.mean
    error = float(np.mean((mean - true) ** 2))
    return {
        "kernel/error": error,
        "kernel/risk": error + float(np.mean(moments.sd**2)),
        "kernel/frobenius": frobenius(mean, true),
        "kernel/alignment": alignment(mean, true),
        "kernel/centred_alignment": centred_alignment(mean, true),
        "kernel/kl": gaussian_kl(mean, true, variance),
    }


def risks(
    posterior: Posterior, probes: Float[np.ndarray, "probes dim"], true: Gram, variance: float
) -> dict[str, float]:
    """The expected loss of one draw's Gram."""
    kept = without_rows(posterior).thin(RISK_DRAWS)
    centred_true, factor = centred(true), noisy_factor(true, variance)
    losses = [
        (
            frobenius(k, true),
            1 - alignment(k, true),
            1 - alignment(centred(k), centred_true),
            kl_of_factors(noisy_factor(k, variance), factor),
        )
        for k in kept.each(draw_gram, probes, probes)
    ]
    names = (f"kernel/{name}_risk" for name in ("frobenius", "alignment", "centred_alignment", "kl"))
    return dict(zip(names, (kept.weights @ np.array(losses)).tolist(), strict=True))


def monte_carlo_errors(batches: Batched, variance: float) -> tuple[float, float]:
    """How far chance alone puts the mean Gram from its limit: in relative Frobenius norm, and in KL."""
    return (
        batches.error(lambda gram, limit: frobenius(gram, limit) ** 2) ** 0.5,
        batches.divergence(lambda gram, limit: gaussian_kl(gram, limit, variance)),
    )
