"""Every metric of a run: for the posterior, its prior, the oracle and the teacher."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from jaxtyping import PRNGKeyArray
from threadpoolctl import threadpool_limits

from fl.data.dataset import Dataset
from fl.inference import Posterior, Prediction, Problem, prior
from fl.metrics import grams
from fl.metrics.distances import floored_variance
from fl.metrics.hypers import hyper_metrics
from fl.metrics.oracle import kernel_gram, oracle_scores
from fl.metrics.predictive import predict, scores

Value = TypeVar("Value")


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    """All finite, the posterior's own included."""
    prediction: Prediction
    """At the test rows, in the user's units."""
    gram: dict[str, np.ndarray]
    """`x`, `mean`, `sd`, `prior`, and `true` with a teacher."""
    arrays: dict[str, np.ndarray]
    """Spectra and other curves."""
    warnings: tuple[str, ...]
    """The evaluation's own; the posterior's are not repeated."""


def _under(prefix: str, values: dict[str, Value]) -> dict[str, Value]:
    return {prefix + name: value for name, value in values.items()}


def evaluate(posterior: Posterior, dataset: Dataset, key: PRNGKeyArray) -> Evaluation:
    """`key` draws from the prior. A metric that is undefined for this run is left out."""
    with threadpool_limits(1), np.errstate(all="ignore"):
        empty = grams.without_rows(posterior)
        before = prior(Problem(posterior.model, empty.x, empty.y, dataset.probes), key)
        prediction = predict(posterior, dataset, dataset.x_test)
        moments, prior_moments = (grams.gram_moments(p, dataset.probes) for p in (posterior, before))
        gram = {"x": dataset.x_units.to_user(dataset.probes), "mean": moments.mean, "sd": moments.sd}
        gram["prior"] = prior_moments.mean
        metrics = posterior.metrics | scores(prediction, dataset) | hyper_metrics(posterior, before)
        metrics |= _under("prior/", scores(predict(before, dataset, dataset.x_test), dataset))
        warnings: list[str] = []
        if truth := dataset.truth:
            true = gram["true"] = np.asarray(kernel_gram(truth.kernel, dataset.probes, dataset.probes))
            variance = floored_variance(truth.noise, true)
            for prefix, draws, own in (("", posterior, moments), ("prior/", before, prior_moments)):
                metrics |= _under(prefix, grams.errors(own, true, variance))
                metrics |= _under(prefix, grams.risks(draws, dataset.probes, true, variance))
            oracle, warnings = oracle_scores(dataset, truth)
            metrics |= _under("oracle/", oracle)
    finite = {name: float(value) for name, value in metrics.items() if np.isfinite(value)}
    return Evaluation(finite, prediction, gram, {}, tuple(warnings))
