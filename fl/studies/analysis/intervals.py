"""An interval for a mean over replicates, which may be few, skewed, and drawn from one table."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

TAIL = 0.025
"""The chance that the true mean lies beyond one given end."""
ALLOWANCE, PER_SKEWNESS = 6.0, 2.0
"""Set by simulation, so that `TAIL` holds from ten replicates on for cells as skewed as the exponential."""


class Sample(NamedTuple):
    """An effect in each replicate, as a sum of one part for each way in which a table is split."""

    parts: Float[np.ndarray, "splits replicates"]
    overlaps: Float[np.ndarray, " splits"]
    """The variance that a part's replicates have in common, over the variance between them."""

    @classmethod
    def independent(cls, values: Float[np.ndarray, " replicates"]) -> "Sample":
        return cls(values[None], np.zeros(1))

    @property
    def values(self) -> Float[np.ndarray, " replicates"]:
        return self.parts.sum(0)

    def only(self, kept: Bool[np.ndarray, " replicates"]) -> "Sample":
        return Sample(self.parts[:, kept], self.overlaps)

    def known(self) -> "Sample":
        return self.only(np.isfinite(self.values))

    def standard_error(self, count: int | np.ndarray) -> Float[np.ndarray, "..."]:
        """Of a mean of `count` such replicates. With one part it is Nadeau and Bengio's s √(1/n + overlap).

        Splits of one table may err together, so their parts' common sds add up. For the folds of a repeated
        cross-validation, that gives Bouckaert and Frank's term.
        """
        common = np.sqrt(self.overlaps) @ self.parts.std(axis=1, ddof=1)
        return np.sqrt(self.values.var(ddof=1) / count + common**2)


def _skewness(values: Float[np.ndarray, " values"]) -> float:
    """The adjusted Fisher-Pearson coefficient."""
    count, scores = len(values), (values - values.mean()) / values.std(ddof=1)
    return float(count / ((count - 1) * (count - 2)) * np.sum(scores**3))


def widening(values: Float[np.ndarray, " values"]) -> tuple[float, float]:
    """The factors on Student's half-width below and above the mean: 1 + max(0, 6 ∓ 2 g √n)/n.

    A sample that misses a long upper tail has both a low mean and a low sd, so Student's upper end falls
    short, by a term in g/√n. The skewness g of such a sample is itself too low, so a symmetric sample is
    widened too.
    """
    count = len(values)
    if count < 3 or not values.std():
        return 1.0, 1.0
    lean = PER_SKEWNESS * _skewness(values) * count**0.5
    below, above = (1 + max(0.0, ALLOWANCE + side * lean) / count for side in (-1, 1))
    return below, above


class Interval(NamedTuple):
    """A mean and its 95% interval. What too few values leave undefined is NaN."""

    mean: float
    low: float
    high: float
    count: int  # type: ignore[assignment]

    @classmethod
    def of(cls, sample: Sample | Float[np.ndarray, " values"], tail: float = TAIL) -> "Interval":
        sample = (sample if isinstance(sample, Sample) else Sample.independent(sample)).known()
        values = sample.values
        count = len(values)
        mean = float(values.mean()) if count else np.nan
        if count < 2:
            return cls(mean, np.nan, np.nan, count)
        half = float(special.stdtrit(count - 1, 1 - tail) * sample.standard_error(count))
        below, above = widening(values)
        return cls(mean, mean - below * half, mean + above * half, count)

    def exp(self) -> "Interval":
        with np.errstate(over="ignore"):
            return Interval(*np.exp(self[:3]).tolist(), self.count)  # type: ignore[call-arg]
