"""How far posteriors on one data set are from a reference, in kernel space and in function space."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from fl.data.dataset import Dataset
from fl.inference import Posterior, Prediction
from fl.inference.predictives import ClassPrediction, StudentPrediction
from fl.metrics.classes import class_kl
from fl.metrics.distances import frobenius, gaussian_kl
from fl.metrics.grams import monte_carlo_errors, without_rows
from fl.metrics.montecarlo import Batched, batched
from fl.metrics.predictive import as_observed, identified, is_additive, predict

DISTANCES = {
    "gram_distance": "Gram Frobenius",
    "gram_kl": "Gram KL",
    "mean_distance": "mean of f",
    "sd_distance": "sd of f",
    "predictive_kl": "KL of y",
}
"""Each distance's key, and its heading."""

Moments = Float[np.ndarray, "3 points tasks"]
"""At each test row, the mean and variance of f, and the variance of the noise or the chance of a 1."""
Outcome = Literal["number", "binary", "class", "other"]
"""What y is. Only fits that agree on it have their f in the same units."""


def _outcome(prediction: Prediction) -> Outcome:
    if isinstance(prediction, ClassPrediction):
        return "class" if prediction.exclusive else "binary"
    return "number" if is_additive(prediction) else "other"


def _moments(prediction: Prediction) -> Moments:
    latent = identified(prediction)
    if isinstance(prediction, StudentPrediction):
        # Its variance is all in the far tails, so normals with its moments would be nothing like it.
        of_y = np.full_like(latent.mean, np.nan)
    elif is_additive(prediction):
        of_y = np.maximum(prediction.sd_y**2 - prediction.sd_f**2, 0)
    else:
        of_y = prediction.mean_y if isinstance(prediction, ClassPrediction) else np.zeros_like(latent.mean)
    return np.array([latent.mean, latent.sd_f**2, of_y])


class Summary(NamedTuple):
    """What is compared of a posterior: its mean Gram at the probes, and its `Moments` in the user's units."""

    gram: Batched
    moments: Batched
    outcome: Outcome = "number"

    @classmethod
    def of(cls, posterior: Posterior, dataset: Dataset) -> "Summary":
        outcomes = []

        def moments(draws: np.ndarray) -> np.ndarray:
            prediction = predict(posterior.select(draws), dataset, dataset.x_compared)
            outcomes.append(_outcome(prediction))
            return _moments(as_observed(prediction, dataset) if len(dataset.x_test) else prediction)

        kernels, batches = without_rows(posterior), batched(posterior, moments)
        # The variance over all draws includes the spread of the batches' means.
        batches.values[:, 1] += (batches.values[:, 0] - batches.mean[0]) ** 2
        gram = batched(posterior, lambda draws: kernels.select(draws).gram(dataset.probes))
        return cls(gram, batches, outcomes[0])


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


def _class_kl(moments: Moments, reference: Moments) -> float:
    return class_kl(reference[2], moments[2])


def _binary_kl(moments: Moments, reference: Moments) -> float:
    ones = (each[2].reshape(-1, 1).clip(0, 1) for each in (reference, moments))
    return class_kl(*(np.hstack([1 - chance, chance]) for chance in ones))


def _of_functions(measure: Callable[[Callable], float], outcome: Outcome) -> dict[str, float]:
    kl = {"number": _predictive_kl, "binary": _binary_kl, "class": _class_kl}.get(outcome)
    return {
        "mean_distance": measure(_mean_square) ** 0.5,
        "sd_distance": measure(_sd_square) ** 0.5,
        "predictive_kl": np.nan if kl is None else measure(kl),
    }


def distances(summary: Summary, reference: Summary, variance: float) -> dict[str, float]:
    """`variance` is the σ² under which Grams are compared. An undefined distance is NaN."""
    gram, gram_0 = summary.gram.mean, reference.gram.mean
    of_grams = {"gram_distance": frobenius(gram, gram_0), "gram_kl": gaussian_kl(gram, gram_0, variance)}
    alike = summary.outcome == reference.outcome
    return of_grams | _of_functions(
        lambda loss: loss(summary.moments.mean, reference.moments.mean) if alike else np.nan, summary.outcome
    )


def monte_carlo_distances(summary: Summary, variance: float) -> dict[str, float]:
    """The typical `distances` from a summary to its own limit. They are 0 unless the draws are a sample."""
    relative, kl = monte_carlo_errors(summary.gram, variance)
    return {"gram_distance": relative, "gram_kl": kl} | _of_functions(summary.moments.error, summary.outcome)


def noise_limit(name: str, error: float) -> float:
    """The distance below which a run cannot be told from a second run of the reference.

    Two such runs typically lie √2 errors apart, and 3 is about twice that. A KL grows as the square.
    """
    return error * (9 if name.endswith("_kl") else 3)
