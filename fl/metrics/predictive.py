"""How well a prediction fits the test rows, in the user's units."""

import numpy as np

from fl.data.dataset import Dataset
from fl.inference import Posterior, Prediction

VARIANCE_FLOOR = 1e-14
"""A predictive variance below this share of the targets' mean square is rounding error."""


def predict(posterior: Posterior, dataset: Dataset, at: np.ndarray) -> Prediction:
    """The prediction in the user's units, at inputs in the model's."""
    return posterior.predict(at).rescaled(dataset.y_units.shift, dataset.y_units.scale)


def has_density(prediction: Prediction, dataset: Dataset) -> bool:
    """Whether every component of the prediction of y has a spread."""
    least = (prediction.variances.min(1) + prediction.noises**2).min(0) / dataset.y_units.scale**2
    return bool((least > VARIANCE_FLOOR * np.mean(dataset.y_test**2, axis=0)).all())


def scores(prediction: Prediction, dataset: Dataset) -> dict[str, float]:
    if not len(dataset.y_test):
        return {}
    y, mean = dataset.y_units.to_user(dataset.y_test), prediction.mean
    squares = np.mean((mean - y) ** 2, axis=0)
    found = {"y/rmse": np.sqrt(squares.mean()), "f/variance": np.mean(prediction.sd_f**2)}
    if has_density(prediction, dataset):
        found["y/log_lik"] = prediction.log_density(y).mean()
        found["y/coverage95"] = np.mean(np.abs(prediction.cdf(y) - 0.5) <= 0.475)
    if dataset.truth is not None:
        found["f/error"] = np.mean((mean - dataset.y_units.to_user(dataset.truth.f_test)) ** 2)
        found["f/risk"] = found["f/error"] + found["f/variance"]
    elif len(squares) > 1:  # A table's targets need not share a unit.
        found |= {f"y/rmse_{task}": np.sqrt(square) for task, square in enumerate(squares)}
        if np.allclose(np.sort(y), np.eye(len(squares))[-1]):
            found["y/accuracy"] = np.mean(mean.argmax(1) == y.argmax(1))
    return {name: float(value) for name, value in found.items()}
