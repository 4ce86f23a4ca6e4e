"""The GP that knows the teacher's kernel and noise."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpocon, dpotrf

from fl.data.dataset import Dataset, Truth
from fl.inference import Prediction
from fl.metrics.predictive import scores
from fl.metrics.torus import torus_oracle

MAX_ROWS = 4096
POINTS_PER_CALL = 2048
NUGGET = 1e-14
"""A covariance counts as singular beyond a condition number of 1/NUGGET, and then gets NUGGET·tr K more."""


def _factor(gram: np.ndarray, variance: float) -> np.ndarray | None:
    """The Cholesky factor of K + σ²I, unless that is singular in float64."""
    matrix = gram + variance * np.eye(len(gram))
    if len(gram) == 0:
        return matrix
    lower, failed = dpotrf(matrix, lower=True)
    return None if failed or dpocon(lower, np.linalg.norm(matrix, 1), uplo="L")[0] < NUGGET else lower


def _predict(dataset: Dataset, truth: Truth, lower: np.ndarray) -> Prediction:
    assert truth.kernel is not None
    white = solve_triangular(lower, dataset.y_train, lower=True)
    means, variances = [], []
    for start in range(0, len(dataset.x_test), POINTS_PER_CALL):
        at = dataset.x_test[start : start + POINTS_PER_CALL]
        cross, prior = np.asarray(truth.kernel(dataset.x_train, at)), np.asarray(truth.kernel.diagonal(at))
        explained = solve_triangular(lower, cross, lower=True)
        means.append(explained.T @ white)
        variances.append(np.maximum(prior - (explained**2).sum(0), 0))
    prediction = Prediction.normal(np.concatenate(means), np.concatenate(variances), float(truth.noise))
    return prediction.rescaled(dataset.y_units.shift, dataset.y_units.scale)


def oracle_scores(dataset: Dataset, truth: Truth) -> tuple[dict[str, float], list[str]]:
    """The oracle's metrics, and sentences on any that are missing or inexact."""
    if truth.noise_law != "gaussian":
        return {}, []
    if (on_torus := torus_oracle(dataset, truth)) is not None:
        return scores(on_torus, dataset), []
    x = dataset.x_train
    assert truth.kernel is not None
    if len(x) > MAX_ROWS:
        return {}, [f"The oracle metrics are left out: the true-kernel GP takes at most {MAX_ROWS:,} rows."]
    gram = np.asarray(truth.kernel(x, x))
    if (lower := _factor(gram, truth.noise**2)) is not None:
        return scores(_predict(dataset, truth, lower), dataset), []
    for nugget in NUGGET * np.trace(gram) * np.array([1, 1e2, 1e4]):
        if (lower := _factor(gram, truth.noise**2 + nugget)) is not None:
            found = scores(_predict(dataset, truth, lower), dataset)
            return {name: found[name] for name in ("f/error", "f/risk", "y/rmse")}, [
                f"The teacher's covariance is singular in float64, so the oracle assumes a noise of "
                f"{np.sqrt(truth.noise**2 + nugget):.0e}, and its errors may be too large."
            ]
    return {}, ["The oracle metrics are left out: the teacher's covariance cannot be factored in float64."]
