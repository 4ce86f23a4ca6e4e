"""How far posteriors on one data set are from a reference, in kernel space and in function space."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fl.data.dataset import Dataset
from fl.inference import Posterior
from fl.metrics.distances import frobenius, gaussian_kl
from fl.metrics.grams import monte_carlo_errors, without_rows
from fl.metrics.montecarlo import Batched, batched
from fl.metrics.predictive import predict

DISTANCES = {
    "gram_distance": "Gram Frobenius",
    "gram_kl": "Gram KL",
    "mean_distance": "mean of f",
    "sd_distance": "sd of f",
    "predictive_kl": "KL of y",
}
"""Each distance's key, and its heading."""

Moments = Float[np.ndarray, "3 points tasks"]
"""At each test row, the mean and variance of f and the variance of the noise."""


class Summary(NamedTuple):
    """What is compared of a posterior: its mean Gram at the probes, and its `Moments` in the user's units."""

    gram: Batched
    moments: Batched

    @classmethod
    def of(cls, posterior: Posterior, dataset: Dataset) -> "Summary":
        def moments(draws: np.ndarray) -> np.ndarray:
            prediction = predict(posterior.select(draws), dataset, dataset.x_compared)
            noise = prediction.weights @ prediction.noises**2
            return np.array(np.broadcast_arrays(prediction.mean, prediction.sd_f**2, noise))

        kernels, batches = without_rows(posterior), batched(posterior, moments)
        # The variance over all draws includes the spread of the batches' means.
        batches.values[:, 1] += (batches.values[:, 0] - batches.mean[0]) ** 2
        return cls(batched(posterior, lambda draws: kernels.select(draws).gram(dataset.probes)), batches)


def _mean_square(moments: Moments, reference: Moments) -> float:
    return float(np.mean((moments[0] - reference[0]) ** 2))


def _sd_square(moments: Moments, reference: Moments) -> float:
    return float(np.mean((np.sqrt(moments[1]) - np.sqrt(reference[1])) ** 2))


def _predictive_kl(moments: Moments, reference: Moments) -> float:
    """The mean over test rows of KL(reference ‖ other), between normals with the moments of y."""
    variance, variance_0 = moments[1:].sum(0), reference[1:].sum(0)
    if not (variance.all() and variance_0.all()):
        return np.nan
    excess = variance_0 / variance - 1
    return float(
        np.mean(excess - np.log(variance_0 / variance) + (moments[0] - reference[0]) ** 2 / variance) / 2
    )


def _of_functions(measure: Callable[[Callable], float]) -> dict[str, float]:
    return {
        "mean_distance": measure(_mean_square) ** 0.5,
        "sd_distance": measure(_sd_square) ** 0.5,
        "predictive_kl": measure(_predictive_kl),
    }


def distances(summary: Summary, reference: Summary, variance: float) -> dict[str, float]:
    """`variance` is the σ² under which Grams are compared. An undefined distance is NaN."""
    gram, gram_0 = summary.gram.mean, reference.gram.mean
    of_grams = {"gram_distance": frobenius(gram, gram_0), "gram_kl": gaussian_kl(gram, gram_0, variance)}
    return of_grams | _of_functions(lambda loss: loss(summary.moments.mean, reference.moments.mean))


def monte_carlo_distances(summary: Summary, variance: float) -> dict[str, float]:
    """The typical `distances` from a summary to its own limit. They are 0 unless the draws are a sample."""
    relative, kl = monte_carlo_errors(summary.gram, variance)
    return {"gram_distance": relative, "gram_kl": kl} | _of_functions(summary.moments.error)


def noise_limit(name: str, error: float) -> float:
    """The distance below which a run cannot be told from a second run of the reference.

    Two such runs typically lie √2 errors apart, and 3 is about twice that. A KL grows as the square.
    """
    return error * (9 if name.endswith("_kl") else 3)
