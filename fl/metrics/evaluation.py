"""Every metric of a run: for the posterior, its prior, the oracle and the teacher."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from fl.backend import one_blas_thread
from fl.checks import check_fit
from fl.data.dataset import Dataset
from fl.inference import Posterior, Prediction, Problem, prior
from fl.kernels import Kernel
from fl.metrics import grams
from fl.metrics.distances import Gram, floored_variance, frobenius, gaussian_kl, ratio
from fl.metrics.hypers import hyper_metrics, periods
from fl.metrics.layers import layer_findings
from fl.metrics.limit import prior_mean_kernel
from fl.metrics.members import member_metrics
from fl.metrics.montecarlo import Batched, is_sample
from fl.metrics.noise import noise_of, noise_range
from fl.metrics.oracle import oracle_scores
from fl.metrics.planted import planted_metrics
from fl.metrics.predicted import predicted_error
from fl.metrics.predictive import as_observed, has_density, predict, scores
from fl.metrics.recovery import Sites, describe, profile_band, property_errors, survey_draws, survey_kernel
from fl.metrics.subspace import subspace_metrics
from fl.metrics.units import unit_arrays
from fl.models import FeatureModel

PRIOR_WORK, FEWEST_PRIOR_DRAWS = 2 * 10**9, 100
"""The prior's prediction is only a baseline, so it computes about this many numbers at most."""


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    """All finite, the posterior's own included."""
    prediction: Prediction
    """At the test rows, in the user's units, without their known errors."""
    gram: dict[str, np.ndarray]
    """`x`, `mean`, `sd`, `prior`, `true` with a teacher, and a network's `layers` and their like."""
    arrays: dict[str, np.ndarray]
    """Spectra and other curves."""
    warnings: tuple[str, ...]
    """The evaluation's own; the posterior's are not repeated."""


@dataclass
class _Findings:
    metrics: dict[str, float]
    arrays: dict[str, np.ndarray]

    def add(
        self, prefix: str, metrics: dict[str, float], arrays: dict[str, np.ndarray] | None = None
    ) -> None:
        self.metrics |= {prefix + name: value for name, value in metrics.items()}
        self.arrays |= {prefix + name: value for name, value in (arrays or {}).items()}


def prior_of(posterior: Posterior, dataset: Dataset, key: PRNGKeyArray) -> Posterior:
    empty = grams.without_rows(posterior)
    return prior(Problem(posterior.model, *jax.device_put((empty.x, empty.y, dataset.probes))), key)


def _prior_scores(before: Posterior, dataset: Dataset) -> dict[str, float]:
    if before.independent and isinstance(before.model, FeatureModel):
        affordable = PRIOR_WORK // before.model.working_floats(max(len(dataset.x_test), 1))
        before = before.thin(max(affordable, FEWEST_PRIOR_DRAWS))
    found = scores(predict(before, dataset, dataset.x_test), dataset)
    # A priori the classes tie, so rounding would choose the likeliest.
    arbitrary = ("y/accuracy", "y/calibration_error") if "y/log_loss" in found else ()
    return {name: value for name, value in found.items() if name not in arbitrary}


def noise_variance(posterior: Posterior, dataset: Dataset, gram: Gram) -> float:
    """The σ² that Grams are compared under."""
    if dataset.true_kernel is not None:
        gram = np.asarray(dataset.true_kernel(dataset.probes, dataset.probes))
    return floored_variance(noise_of(posterior, dataset), gram)


def _kernel_findings(
    draws: Posterior,
    moments: grams.Moments,
    exact_mean: Kernel | None,
    dataset: Dataset,
    true: Gram | None,
    variance: float,
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """All that is said of a distribution over kernels, be it the posterior or the prior."""
    sites = Sites.of(dataset)
    if exact_mean is None:
        survey, band = survey_draws(draws, sites)
    else:
        survey, band = survey_kernel(exact_mean, sites), profile_band(draws, sites)
    metrics, arrays = describe(moments.mean, survey, sites, variance, true)
    metrics["kernel/variance"] = float(np.mean(moments.sd**2))
    if is_sample(draws):
        noise = grams.monte_carlo_errors(moments.batches, variance)
        metrics["kernel/frobenius_mc"], metrics["kernel/kl_mc"] = noise
    if true is not None:
        metrics |= grams.errors(moments, true, variance) | grams.risks(draws, dataset.probes, true, variance)
    return metrics, arrays | {"profile_band": band, "gram_sd": moments.sd}


def _changes(metrics: dict[str, float], mean: Gram, before: Gram, variance: float) -> dict[str, float]:
    """How far the data moved the kernel, and how much of the prior's variance they removed."""
    return {
        "kernel/drift": frobenius(mean, before),
        "kernel/drift_kl": gaussian_kl(before, mean, variance),
        "kernel/contraction": 1 - ratio(metrics["kernel/variance"], metrics["prior/kernel/variance"]),
        "f/contraction": 1 - ratio(*(metrics.get(who + "f/variance", np.nan) for who in ("", "prior/"))),
    }


def _evaluate(posterior: Posterior, before: Posterior, dataset: Dataset, key: PRNGKeyArray) -> Evaluation:
    probes, kernel, sites = dataset.probes, dataset.true_kernel, Sites.of(dataset)
    limit = prior_mean_kernel(posterior.model)
    moments, prior_moments = grams.gram_moments(posterior, probes), grams.gram_moments(before, probes)
    if limit is not None:
        prior_moments = prior_moments._replace(batches=Batched.exact(np.asarray(limit(probes, probes))))
    true = None if kernel is None else np.asarray(kernel(probes, probes))
    variance = noise_variance(posterior, dataset, moments.mean)
    prediction = predict(posterior, dataset, dataset.x_test)

    found = _Findings(dict(posterior.metrics), sites.arrays(dataset))
    found.add(
        "",
        scores(prediction, dataset) | hyper_metrics(posterior, before) | periods(posterior, dataset),
        unit_arrays(posterior, before),
    )
    found.add("", noise_range(posterior, dataset))
    found.add("", *_kernel_findings(posterior, moments, None, dataset, true, variance))
    found.add("prior/", _prior_scores(before, dataset))
    found.add("prior/", *_kernel_findings(before, prior_moments, limit, dataset, true, variance))
    found.add("", _changes(found.metrics, moments.mean, prior_moments.mean, variance))
    found.add("", *member_metrics(posterior, before, dataset))
    found.add("", *predicted_error(posterior, dataset))
    found.add("", planted_metrics(posterior, dataset, key))
    checks = check_fit(posterior, dataset.x_test, dataset.y_test, dataset.errors_test)
    found.add("", checks.metrics)
    warnings = list(checks.warnings)
    found.arrays["noise_variance"] = np.array(variance)
    if len(dataset.x_test) and not has_density(as_observed(prediction, dataset), dataset):
        warnings.append("y/log_lik and y/coverage95 are left out: some predictions have almost no spread.")
    gram = {"x": dataset.x_units.to_user(probes), "mean": moments.mean, "sd": moments.sd}
    gram["prior"] = prior_moments.mean
    of_layers, layer_grams = layer_findings(
        posterior, before, dataset, moments, prior_moments, limit is not None
    )
    found.add("", of_layers | subspace_metrics(posterior, before, dataset.subspace))
    gram |= layer_grams
    if dataset.truth and kernel is not None and true is not None:
        gram["true"] = true
        found.add("true/", *describe(true, survey_kernel(kernel, sites), sites, variance, None))
        for prefix in "", "prior/":
            found.add(prefix, property_errors(found.metrics, prefix))
        oracle, notes = oracle_scores(dataset, dataset.truth)
        found.add("oracle/", oracle)
        warnings += notes
    metrics = {name: float(value) for name, value in sorted(found.metrics.items()) if np.isfinite(value)}
    arrays = {name: values for name, values in found.arrays.items() if np.isfinite(values).all()}
    return Evaluation(metrics, prediction, gram, arrays, tuple(warnings))


def evaluate(
    posterior: Posterior, dataset: Dataset, key: PRNGKeyArray, before: Posterior | None = None
) -> Evaluation:
    """`key` draws from the prior, unless `before` holds those draws. An undefined metric is left out."""
    # These matrices are too small for BLAS threads to do more than spin.
    with one_blas_thread(), np.errstate(divide="ignore", invalid="ignore"):
        return _evaluate(posterior, before or prior_of(posterior, dataset, key), dataset, key)
