"""How well a prediction fits the test rows, in the user's units."""

import contextlib
from typing import get_args

import numpy as np

from fl.data.dataset import Dataset, Truth
from fl.data.labels import Labels
from fl.errors import InputError
from fl.inference import Posterior, Prediction
from fl.inference.classified import Classified
from fl.inference.predictives import ClassPrediction, OwnPrediction
from fl.metrics.classes import class_kl, teacher_chances
from fl.metrics.planted import PLANTED

VARIANCE_FLOOR = 1e-14
"""A predictive variance below this share of the targets' mean square is rounding error."""


def predict(posterior: Posterior, dataset: Dataset, at: np.ndarray) -> Prediction:
    """The prediction in the user's units, at inputs in the model's."""
    return posterior.predict(at).rescaled(dataset.y_units.shift, dataset.y_units.scale)


def is_additive(prediction: Prediction) -> bool:
    """Whether y is known to be f plus noise, so that the two share their units."""
    return not isinstance(prediction, ClassPrediction | OwnPrediction)


def as_observed(prediction: Prediction, dataset: Dataset) -> Prediction:
    """The prediction at the test rows, with their known errors."""
    errors = dataset.errors_test
    return prediction.with_errors(None if errors is None else errors * dataset.y_units.scale)


def identified(prediction: Prediction) -> Prediction:
    """A softmax ignores what all logits share, so they are centred. The variances are right on average."""
    if not (isinstance(prediction, ClassPrediction) and prediction.exclusive):
        return prediction
    means, kept = prediction.means, 1 - 1 / prediction.means.shape[2]
    return Prediction(
        prediction.weights,
        means - means.mean(2, keepdims=True),
        kept * prediction.variances,
        prediction.noises,
    )


def has_density(prediction: Prediction, dataset: Dataset) -> bool:
    """Whether every component of the prediction of y has a spread."""
    if not is_additive(prediction):
        return True
    noises = prediction.noises if prediction.noises.ndim == 3 else prediction.noises[:, None]
    least = (prediction.variances + noises**2).min((0, 1)) / dataset.y_units.scale**2
    return bool((least > VARIANCE_FLOOR * np.mean(np.nan_to_num(dataset.y_test) ** 2, axis=0)).all())


def _of_numbers(prediction: Prediction, dataset: Dataset) -> dict[str, float]:
    """Every target that is present counts once."""
    y, mean = dataset.y_units.to_user(dataset.y_test), prediction.mean_y
    present = ~np.isnan(y)
    squares, counts = np.where(present, (mean - y) ** 2, 0).sum(0), present.sum(0)
    found = {"y/rmse": np.sqrt(np.average(squares / np.maximum(counts, 1), weights=counts / counts.max()))}
    if dataset.truth is None and len(squares) > 1:  # A table's targets need not share a unit.
        found |= {f"y/rmse_{task}": np.sqrt(squares[task] / counts[task]) for task in np.flatnonzero(counts)}
        if np.allclose(np.sort(y), np.eye(len(squares))[-1]):
            found["y/accuracy"] = np.mean(mean.argmax(1) == y.argmax(1))
    if has_density(prediction, dataset):
        filled = np.where(present, y, np.nanmax(y))
        found["y/coverage95"] = np.mean(np.abs(prediction.cdf(filled)[present] - 0.5) <= 0.475)
        # A user's likelihood that takes a row's targets together has no density under a GP.
        with contextlib.suppress(InputError):
            logs = prediction.log_density(filled)
            found["y/log_lik"] = logs[present[:, : logs.shape[1]]].mean()
    return found


def _against_teacher(prediction: Prediction, dataset: Dataset, truth: Truth) -> dict[str, float]:
    f = dataset.y_units.to_user(truth.f_test)
    planted = PLANTED in dataset.source
    if isinstance(prediction, OwnPrediction) and not planted:
        # Its f may be on any scale, but the mean of y estimates the f of a teacher that adds noise.
        labels = truth.noise_law in get_args(Labels)
        return {} if labels else {"f/error": np.mean((prediction.mean_y - f) ** 2)}
    if isinstance(prediction, ClassPrediction):
        if not planted and truth.noise_law != ("categorical" if prediction.exclusive else "bernoulli"):
            return {}
        f = f - prediction.exclusive * f.mean(1, keepdims=True)
    latent = identified(prediction)
    error = np.mean((latent.mean - f) ** 2)
    return {"f/error": error, "f/risk": error + np.mean(latent.sd_f**2)}


def scores(prediction: Prediction, dataset: Dataset) -> dict[str, float]:
    if np.isnan(dataset.y_test).all():
        return {}
    prediction, truth = as_observed(prediction, dataset), dataset.truth
    classified = Classified.of(prediction, dataset.y_test, len(dataset.classes))
    found = classified.scores() if classified else _of_numbers(prediction, dataset)
    found["f/variance"] = np.mean(identified(prediction).sd_f ** 2)
    if truth is not None:
        found |= _against_teacher(prediction, dataset, truth)
        true = teacher_chances(dataset, truth.f_test)
        if classified and true is not None and true.shape == classified.chances.shape:
            found["y/excess_log_loss"] = class_kl(true, classified.chances)
    return {name: float(value) for name, value in found.items()}
