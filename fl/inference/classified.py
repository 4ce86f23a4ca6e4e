"""Class probabilities, and their scores."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fl.data.labels import class_of
from fl.errors import InputError
from fl.inference.prediction import Prediction
from fl.inference.predictives import ClassPrediction, OwnPrediction

Chances = Float[np.ndarray, "cases classes"]
BINS = 10
LEAST_CHANCE = 1e-300


def class_probabilities(prediction: Prediction, classes: int) -> Chances | None:
    """At each point; None unless it is the prediction of one label among so many classes."""
    tasks = prediction.means.shape[2]
    if isinstance(prediction, ClassPrediction):
        return prediction.probabilities if prediction.exclusive or tasks == 1 else None
    if not classes or not isinstance(prediction, OwnPrediction):
        return None
    codes = (np.broadcast_to(code, prediction.mean.shape) for code in np.eye(classes)[:, -tasks:])
    try:
        found = np.exp([prediction.log_density(code).sum(1) for code in codes]).T
    except InputError:
        return None
    # A user's likelihood may be a density of numbers, even where the targets are labels.
    return found / found.sum(1, keepdims=True) if np.allclose(found.sum(1), 1, atol=1e-3) else None


def chances_of(prediction: Prediction, classes: int) -> Chances | None:
    """As `class_probabilities`, but several targets of 0 and 1 give a case for each point and target."""
    if (found := class_probabilities(prediction, classes)) is not None:
        return found
    if not isinstance(prediction, ClassPrediction):
        return None
    return np.exp([prediction.log_density(np.full_like(prediction.mean, y)).ravel() for y in (0, 1)]).T


class Bins(NamedTuple):
    """The cases, by the probability of their likeliest class, in those of ten equal bins that have any."""

    counts: Int[np.ndarray, " bins"]
    confidence: Float[np.ndarray, " bins"]
    accuracy: Float[np.ndarray, " bins"]


class Classified(NamedTuple):
    """Predicted probabilities beside the observed classes."""

    chances: Chances
    observed: Int[np.ndarray, " cases"]

    @classmethod
    def of(cls, prediction: Prediction, y: np.ndarray, classes: int) -> "Classified | None":
        """None if the prediction is not of classes. Missing targets are left out."""
        if (chances := chances_of(prediction, classes)) is None:
            return None
        cases = y.reshape(len(chances), -1)
        present = ~np.isnan(cases).any(1)
        return cls(chances[present], class_of(cases[present]))

    @property
    def losses(self) -> Float[np.ndarray, " cases"]:
        return -np.log(np.maximum(self.chances[np.arange(len(self.observed)), self.observed], LEAST_CHANCE))

    @property
    def confidence(self) -> Float[np.ndarray, " cases"]:
        return self.chances.max(1)

    @property
    def correct(self) -> Float[np.ndarray, " cases"]:
        """1 or 0. Classes that tie, as all do under a prior, share the credit."""
        best = self.chances >= self.confidence[:, None] - 1e-12
        return best[np.arange(len(best)), self.observed] / best.sum(1)

    def bins(self) -> Bins:
        place = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], self.confidence)
        counts, *sums = (np.bincount(place, each) for each in (None, self.confidence, self.correct))
        return Bins(counts[counts > 0], *(each[counts > 0] / counts[counts > 0] for each in sums))

    def confusion(self) -> Int[np.ndarray, "observed predicted"]:
        count = self.chances.shape[1]
        return np.bincount(count * self.observed + self.chances.argmax(1), minlength=count**2).reshape(
            count, -1
        )

    def scores(self) -> dict[str, float]:
        """As in scikit-learn, the Brier score of two classes counts only one of them."""
        count, bins, loss = self.chances.shape[1], self.bins(), self.losses.mean()
        squares = ((self.chances - np.eye(count)[self.observed]) ** 2).sum(1)
        return {
            "y/log_loss": loss,
            "y/log_lik": -loss,
            "y/accuracy": self.correct.mean(),
            "y/brier": squares.mean() / (2 if count == 2 else 1),
            "y/calibration_error": np.average(np.abs(bins.accuracy - bins.confidence), weights=bins.counts),
        }
