"""A kernel, frozen, as the GP prior of a new task."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float
from scipy.linalg import cho_factor, cho_solve
from scipy.special import ndtr, ndtri

from fl.data.downstream import FewShot, Observed
from fl.inference import Draw, Posterior, Prediction
from fl.kernels import Kernel
from fl.metrics.distances import floored_variance
from fl.metrics.grams import without_rows

KERNEL_DRAWS = 1000
Z95 = ndtri(0.975)

Rows = Float[np.ndarray, "rows dim"]
Points = Float[np.ndarray, "points dim"]


class Blocks(NamedTuple):
    """What a GP needs of its kernel, to predict at some points from some rows."""

    gram: Float[np.ndarray, "rows rows"]
    cross: Float[np.ndarray, "rows points"]
    variances: Float[np.ndarray, " points"]

    @classmethod
    def of_kernel(cls, kernel: Kernel, x: Rows, at: Points) -> "Blocks":
        return cls(*map(np.asarray, (kernel(x, x), kernel(x, at), kernel.diagonal(at))))

    @classmethod
    def of_draws(cls, draws: Posterior, x: Rows, at: Points) -> "Blocks":
        """Of the mean kernel, which is the covariance of a new task's f."""
        return cls(*without_rows(draws).thin(KERNEL_DRAWS).expect(_blocks, x, at))

    def plus(self, constant: float) -> "Blocks":
        return Blocks(*(block + constant for block in self))

    def of_rows(self, rows: np.ndarray) -> "Blocks":
        return Blocks(self.gram[np.ix_(rows, rows)], self.cross[rows], self.variances)

    def smoother(self, noise: float) -> "Smoother":
        if not self.gram.any():  # With no rows, or none that the kernel can see, f keeps its prior.
            return Smoother(np.zeros_like(self.cross), self.variances, noise)
        variance = floored_variance(noise, self.gram)
        weights = cho_solve(cho_factor(self.gram + variance * np.eye(len(self.gram))), self.cross)
        return Smoother(weights, np.maximum(self.variances - (weights * self.cross).sum(0), 0), variance**0.5)


def _blocks(draw: Draw, x: Array, at: Array) -> tuple[Array, Array, Array]:
    return draw.model.gram(x, x), draw.model.gram(x, at), draw.model.variances(at)


class Smoother(NamedTuple):
    """A GP's prediction of f at a point is normal, with the mean aᵀy and a variance that ignores y."""

    weights: Float[np.ndarray, "rows points"]
    """a = (K + σ²I)⁻¹k, for each point."""
    variances: Float[np.ndarray, " points"]
    noise: float

    def predict(self, y: Float[np.ndarray, "rows tasks"]) -> Prediction:
        return Prediction.normal(self.weights.T @ y, self.variances, self.noise)


def _expected_scores(smoother: Smoother, true: Blocks, noise: float) -> dict[str, float]:
    """The means over all of a teacher's tasks and their noise.

    The residual aᵀy − f is normal, with mean 0 and variance k₀(x, x) − 2aᵀk₀ + aᵀ(K₀ + σ²I)a.
    """
    a = smoother.weights
    error = np.maximum(true.variances + (a * (true.gram @ a + noise**2 * a - 2 * true.cross)).sum(0), 0)
    real, claimed = error + noise**2, smoother.variances + smoother.noise**2
    return {
        "f/error": float(error.mean()),
        "y/mse": float(real.mean()),
        "y/log_lik": float(np.mean(-0.5 * (np.log(2 * np.pi * claimed) + real / claimed))),
        "y/coverage95": float(np.mean(2 * ndtr(Z95 * np.sqrt(claimed / real)) - 1)),
    }


def _observed_scores(smoother: Smoother, observed: Observed, rows: np.ndarray) -> dict[str, float]:
    units = observed.units
    prediction = smoother.predict(observed.pool[rows]).rescaled(units.shift, units.scale)
    y = units.to_user(observed.test)
    return {
        "y/mse": float(np.mean((prediction.mean - y) ** 2)),
        "y/log_lik": float(prediction.log_density(y).mean()),
        "y/coverage95": float(np.mean(np.abs(y - prediction.mean) <= Z95 * prediction.sd_y)),
    }


def few_shot_scores(
    task: FewShot, shots: int, kernel: Blocks, noise: float, true: Blocks | None
) -> dict[str, float]:
    """The means over episodes. `true` is the teacher's kernel, and `noise` then the teacher's."""
    episodes = []
    for rows in task.episodes[:, :shots]:
        smoother = kernel.of_rows(rows).smoother(noise)
        if true is not None:
            episodes.append(_expected_scores(smoother, true.of_rows(rows), noise))
        elif task.observed is not None:
            episodes.append(_observed_scores(smoother, task.observed, rows))
    means = {name: float(np.mean([each[name] for each in episodes])) for name in episodes[0]}
    means["y/rmse"] = means.pop("y/mse") ** 0.5
    return means
