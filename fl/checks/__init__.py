"""What every fit checks of itself. A failed check is a warning with a remedy, and changes no number."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fl.backend import one_blas_thread
from fl.checks import bounds, repeats, scores, wild
from fl.checks.classes import check_classes
from fl.checks.unseen import FEWEST_ROWS, View, held_out, on_training_rows
from fl.inference import Posterior
from fl.likelihoods import Gaussian, StudentT


class Findings(NamedTuple):
    metrics: dict[str, float]
    warnings: tuple[str, ...]


def _check_numbers(posterior: Posterior, tested: list[View]) -> tuple[dict[str, float], list[str | None]]:
    """Of targets that are f plus noise."""

    def first(check: Callable[[Posterior, View], str | None], views: list[View]) -> str | None:
        return next(filter(None, (check(posterior, view) for view in views)), None)

    trained, likelihood, metrics = [*on_training_rows(posterior)], posterior.model.likelihood, {}
    for own in (view for view in trained if view.unseen):
        metrics = {
            "check/loo_error": own.relative(own.errors),
            "check/loo_coverage95": own.coverage,
            "check/loo_linear_error": own.relative(own.linear),
        }
    gaussian = likelihood is None or likelihood.kind is Gaussian
    if outliers := first(wild.values, trained) if gaussian else None:
        tested, trained = ([view._replace(wild=True) for view in views] for views in (tested, trained))
    warnings = [outliers, *(first(check, trained) for check in (bounds.noise, bounds.reach, scores.waves))]
    return metrics, warnings + [first(check, tested + trained) for check in (scores.error, scores.coverage)]


def check_fit(
    posterior: Posterior,
    x_test: np.ndarray | None = None,
    y_test: np.ndarray | None = None,
    errors_test: np.ndarray | None = None,
) -> Findings:
    """Judge the fit by leaving out one training row at a time, and on any test rows, in the model's units."""
    x, y, likelihood = np.asarray(posterior.x), np.asarray(posterior.y), posterior.model.likelihood
    if len(x) < FEWEST_ROWS:
        return Findings({}, ())
    # A missing target equals another that is missing.
    copies, tested = [repeats.in_training(x, np.nan_to_num(y))], None
    if x_test is not None and y_test is not None and len(x_test):
        copies.append(repeats.in_test(x, np.nan_to_num(y), x_test, np.nan_to_num(y_test)))
        tested = (x_test, y_test) if len(x_test) >= FEWEST_ROWS else None
    found: tuple[dict[str, float], list] = {}, []
    with one_blas_thread(), np.errstate(divide="ignore", invalid="ignore"):
        if likelihood is None or likelihood.kind in (Gaussian, StudentT):
            found = _check_numbers(posterior, [*held_out(posterior, *tested, errors_test)] if tested else [])
        elif likelihood.classes:
            found = check_classes(posterior, *(tested or (None, None)))
    metrics = {name: value for name, value in found[0].items() if np.isfinite(value)}
    return Findings(metrics, tuple(filter(None, (*copies, *found[1]))))


def with_checks(posterior: Posterior) -> Posterior:
    """The posterior, with the metrics and warnings of the checks that need no test rows."""
    metrics, warnings = check_fit(posterior)
    return replace(posterior, metrics=posterior.metrics | metrics, warnings=(*posterior.warnings, *warnings))
