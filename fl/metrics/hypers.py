"""The hyperparameters' posterior means, and the spread of those that are learned."""

import numpy as np

from fl.inference import Posterior
from fl.metrics.distances import ratio
from fl.metrics.grams import without_rows


def _columns(posterior: Posterior) -> dict[str, tuple[str, np.ndarray]]:
    """Each scalar's hyperparameter and draws. The entries of a vector are numbered from 0."""
    columns = {}
    for name, values in without_rows(posterior).hyperparameters().items():
        for entry, column in enumerate(values.reshape(len(values), -1).T):
            columns[name if values.ndim == 1 else f"{name}_{entry}"] = name, column
    return columns


def _variance(values: np.ndarray, weights: np.ndarray) -> float:
    return float(weights @ (values - weights @ values) ** 2)


def hyper_metrics(posterior: Posterior, prior: Posterior) -> dict[str, float]:
    learned = {hyper.name for hyper in posterior.model.learned_hypers().values()}
    before, found = _columns(prior) if learned else {}, {}
    for label, (name, values) in _columns(posterior).items():
        found[f"hyper/{label}"] = float(values[0] + posterior.weights @ (values - values[0]))
        if name in learned and len(posterior) > 1:
            found[f"hyper/{label}_sd"] = _variance(values, posterior.weights) ** 0.5
            # On the log scale every prior has a variance.
            found[f"hyper/{label}_contraction"] = 1 - ratio(
                _variance(np.log(values), posterior.weights),
                _variance(np.log(before[label][1]), prior.weights),
            )
    return found
