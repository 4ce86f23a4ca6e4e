"""What every fit checks of itself. A failed check is a warning with a remedy, and changes no number."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fl.checks import bounds, repeats, scores
from fl.checks.unseen import held_out, left_out
from fl.inference import Posterior

FEWEST_ROWS, FEWEST_LEFT_OUT = 10, 20


class Findings(NamedTuple):
    metrics: dict[str, float]
    warnings: tuple[str, ...]


def check_fit(
    posterior: Posterior, x_test: np.ndarray | None = None, y_test: np.ndarray | None = None
) -> Findings:
    """Judge the fit by leaving out one training row at a time, and on any test rows, in the model's units."""
    x, y = np.asarray(posterior.x), np.asarray(posterior.y)
    if len(x) < FEWEST_ROWS or posterior.model.likelihood:
        return Findings({}, ())
    metrics, warnings, views = {}, [repeats.in_training(x, y)], []
    with threadpool_limits(1), np.errstate(divide="ignore", invalid="ignore"):
        if x_test is not None and y_test is not None and len(x_test):
            warnings.append(repeats.in_test(x, y, x_test, y_test))
            views += [held_out(posterior, x_test, y_test)] if len(x_test) >= FEWEST_ROWS else []
        if len(x) >= FEWEST_LEFT_OUT and (own := left_out(posterior)):
            views.append(own)
            metrics = {"check/loo_error": own.relative(own.errors), "check/loo_coverage95": own.coverage}
            metrics = {**metrics, "check/loo_linear_error": own.relative(own.linear)} if own.unseen else {}
            warnings += [
                bounds.noise(posterior, own),
                bounds.reach(posterior, own),
                scores.waves(posterior, own),
            ]
        for check in (scores.error, scores.coverage):
            warnings.append(next(filter(None, (check(posterior, view) for view in views)), None))
    metrics = {name: value for name, value in metrics.items() if np.isfinite(value)}
    return Findings(metrics, tuple(filter(None, warnings)))


def with_checks(posterior: Posterior) -> Posterior:
    """The posterior, with the metrics and warnings of the checks that need no test rows."""
    metrics, warnings = check_fit(posterior)
    return replace(posterior, metrics=posterior.metrics | metrics, warnings=(*posterior.warnings, *warnings))
