"""The predictive distribution: at each point and task, a mixture of normals with one component per draw."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, ndtr, ndtri

P = TypeVar("P", bound="Prediction")
PerPoint = Float[np.ndarray, "points tasks"]
ALL = slice(None)
BISECTIONS, NEWTON_STEPS = 30, 5
NEWTON_TOLERANCE = 1e-7
"""In sds. The step that is then taken leaves an error of about its square."""


def resampled(weights: Float[np.ndarray, " draws"], count: int) -> np.ndarray:
    """The draws that systematic resampling picks."""
    return np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count)


def _bisected_quantile(weights: np.ndarray, means: np.ndarray, sds: np.ndarray, level: float) -> np.ndarray:
    """Of mixtures of normals along the first axis. It lies between the components' own quantiles."""
    own = means + ndtri(level) * sds
    low, high = own.min(0), own.max(0)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        below = np.tensordot(weights, ndtr((middle - means) / sds), 1) < level
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2


def _newton_quantile(
    weights: np.ndarray, means: np.ndarray, sds: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The same by Newton's method, and where that has settled.

    It solves Φ⁻¹(F(q)) = Φ⁻¹(level), which is linear in q for one normal, and so nearly linear for most
    mixtures. It starts from the normal with the mixture's mean and variance.
    """
    with np.errstate(all="ignore"):
        mean, wanted = np.tensordot(weights, means, 1), ndtri(level)
        sd = np.sqrt(np.tensordot(weights, sds**2 + (means - mean) ** 2, 1))
        found = mean + wanted * sd
        for _ in range(NEWTON_STEPS):
            z = (found - means) / sds
            reached = ndtri(np.tensordot(weights, ndtr(z), 1))
            slope = np.tensordot(weights, np.exp(-(z**2) / 2) / sds, 1) * np.exp(reached**2 / 2)
            step = (wanted - reached) / slope
            found = found + step
            settled = (np.abs(wanted - reached) < NEWTON_TOLERANCE) & (np.abs(step) < NEWTON_TOLERANCE * sd)
            if (settled | ~np.isfinite(found)).all():
                break
    return found, settled


@dataclass(frozen=True)
class Prediction:
    """The predictive distribution: at each point and task, a mixture of normals with one component per draw.

    `mean`, `sd_f`, `sd_y` and the results of its methods have the shape (points, tasks).

    Examples
    --------
    >>> prediction = fl.fit(fl.models.GP(noise=1.0), [0.0], [2.0]).predict([0.0])
    >>> prediction.mean.round(3).tolist(), (prediction.sd_y**2).round(3).tolist()
    ([[1.0]], [[1.5]])
    >>> prediction.quantile(0.975).round(2).tolist()
    [[3.4]]
    """

    weights: Float[np.ndarray, " draws"]
    means: Float[np.ndarray, "draws points tasks"]
    variances: Float[np.ndarray, "draws points tasks"]
    """Of f, given each draw."""
    noises: Float[np.ndarray, "draws *points tasks"]
    """The noise sd of each draw. It has an axis of points only if it varies with them."""

    @classmethod
    def normal(cls, mean: PerPoint, variances: Float[np.ndarray, " points"], noise: float) -> "Prediction":
        """One component, whose variances the tasks share."""
        tasks = np.ones((1, mean.shape[1]))
        return cls(np.ones(1), mean[None], (variances[:, None] * tasks)[None], noise * tasks)

    @property
    def mean(self) -> PerPoint:
        """The posterior mean of f."""
        return self._average(self.means)

    @property
    def mean_y(self) -> PerPoint:
        """The mean of a new observation, which is `mean` if it is f plus noise."""
        return self.mean

    @property
    def sd_f(self) -> PerPoint:
        """The sd of the noiseless function, with the spread of the draws' means."""
        return np.sqrt(self._average(self.variances + (self.means - self.mean) ** 2))

    @property
    def sd_y(self) -> PerPoint:
        """The sd of a new observation."""
        return np.sqrt(self.sd_f**2 + self._average(self._noises**2))

    def rescaled(self: P, shift: Float[np.ndarray, " tasks"], scale: Float[np.ndarray, " tasks"]) -> P:
        """The prediction of shift + scale·y."""
        means, variances = shift + scale * self.means, scale**2 * self.variances
        return replace(self, means=means, variances=variances, noises=scale * self.noises)

    def with_errors(self: P, errors: PerPoint | None) -> P:
        """The prediction of observations that also have these known error sds."""
        return self if errors is None else replace(self, noises=np.hypot(self._noises, errors))

    def part(self: P, draws: np.ndarray | None = None, points: slice = ALL, tasks: slice = ALL) -> P:
        """At some of the points and tasks. `draws` picks components, which then weigh the same."""
        picks = ALL if draws is None else draws
        noises = self._noises[picks, points if self._noises.shape[1] > 1 else ALL, tasks]
        return replace(
            self,
            weights=self.weights if draws is None else np.full(len(draws), 1 / len(draws)),
            means=self.means[picks, points, tasks],
            variances=self.variances[picks, points, tasks],
            noises=noises[:, 0] if self.noises.ndim == 2 else noises,
            **self._others(picks),
        )

    def thinned(self: P, most: int) -> P:
        """With at most so many components, by systematic resampling."""
        return self if len(self.weights) <= most else self.part(resampled(self.weights, most))

    def _others(self, picks: np.ndarray | slice) -> dict[str, Any]:
        """A subclass's own fields, for these components."""
        return {}

    def log_density(self, y: PerPoint) -> PerPoint:
        """Of new observations y."""
        sds = self._sds(noisy=True)
        terms = -0.5 * ((y - self.means) / sds) ** 2 - np.log(sds * np.sqrt(2 * np.pi))
        with np.errstate(divide="ignore"):
            return logsumexp(terms + np.log(self.weights)[:, None, None], axis=0)

    def cdf(self, y: PerPoint) -> PerPoint:
        """The probability that a new observation is below y."""
        return self._average(ndtr((y - self.means) / self._sds(noisy=True)))

    def quantile(self, level: float, noisy: bool = True) -> PerPoint:
        """A quantile of y, or of f."""
        means, sds = np.broadcast_arrays(self.means, self._sds(noisy))
        if len(self.weights) == 1:
            return means[0] + ndtri(level) * sds[0]
        found, settled = _newton_quantile(self.weights, means, sds, level)
        found[~settled] = _bisected_quantile(self.weights, means[:, ~settled], sds[:, ~settled], level)
        return found

    @property
    def _noises(self) -> Float[np.ndarray, "draws #points tasks"]:
        return self.noises[:, None] if self.noises.ndim == 2 else self.noises

    def _sds(self, noisy: bool) -> Float[np.ndarray, "draws points tasks"]:
        variances = self.variances + noisy * self._noises**2
        return np.sqrt(np.maximum(variances, 1e-200))

    def _average(self, values: Float[np.ndarray, "draws points tasks"]) -> PerPoint:
        return np.tensordot(self.weights, values, axes=1)
