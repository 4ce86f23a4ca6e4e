"""Monte Carlo error, from the spread between batches of draws."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fl.inference import Posterior

BATCHES = 20
SPLITS = 16

Loss = Callable[[np.ndarray, np.ndarray], float]
"""Of an estimate, and its limit."""


class Batched(NamedTuple):
    """A posterior mean, kept as the means of consecutive batches of draws."""

    values: Float[np.ndarray, "batches ..."]
    weights: Float[np.ndarray, " batches"]
    chains: int = 0

    @classmethod
    def exact(cls, value: np.ndarray) -> "Batched":
        return cls(value[None], np.ones(1))

    @property
    def mean(self) -> np.ndarray:
        return np.tensordot(self.weights, self.values, axes=1)

    def error(self, squared_distance: Loss) -> float:
        """The expected `squared_distance` between the mean and its limit for endless draws.

        Batches see the autocorrelation, and whole chains see modes that are never left. The larger counts.
        """
        return float(np.max([grouping._spread(squared_distance) for grouping in self._groupings()]))

    def divergence(self, loss: Loss) -> float:
        """`error` for a loss that is far from quadratic, as a KL is when rare draws add new directions.

        It is measured between halves of the draws, one of which then lacks what the other has.
        """
        return float(np.max([grouping._between_halves(loss) for grouping in self._groupings()]))

    def stray(self) -> np.ndarray:
        """One example of the mean's error: half the difference between the two halves of the draws."""
        if len(self.weights) == 1:
            return np.zeros_like(self.mean)
        first = np.arange(len(self.weights)) < len(self.weights) // 2
        return (self._mean_of(first) - self._mean_of(~first)) / 2

    def _mean_of(self, chosen: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights * chosen / (self.weights @ chosen), self.values, axes=1)

    def _groupings(self) -> list["Batched"]:
        if self.chains < 2:
            return [self]
        chain = np.repeat(np.arange(self.chains), len(self.weights) // self.chains)
        means = np.array([self._mean_of(chain == number) for number in range(self.chains)])
        return [self, Batched(means, np.bincount(chain, self.weights))]

    def _spread(self, squared_distance: Loss) -> float:
        """Each batch is drawn towards the mean until it strays as far as the mean itself does."""
        mean, count = self.mean, len(self.weights)
        if count == 1:
            return 0.0
        shares = np.minimum(self.weights * count / np.sqrt(count - 1), 1)
        replicates = (mean + share * (value - mean) for share, value in zip(shares, self.values, strict=True))
        return float(np.mean([squared_distance(replicate, mean) for replicate in replicates]))

    def _between_halves(self, loss: Loss) -> float:
        """Parts with shares p and 1 − p of the draws differ by 1/p(1 − p) times the error of the whole."""
        count, rng, losses = len(self.weights), np.random.default_rng(0), []
        if count == 1:
            return 0.0
        for _ in range(SPLITS):
            half = rng.permutation(count) < count // 2
            share, means = self.weights @ half, (self._mean_of(half), self._mean_of(~half))
            losses.append(share * (1 - share) * (loss(*means) + loss(*means[::-1])) / 2)
        return float(np.mean(losses))


def is_sample(posterior: Posterior) -> bool:
    return len(posterior) > 1 and (posterior.chains > 0 or posterior.independent)


def batched(posterior: Posterior, mean_of: Callable[[np.ndarray], np.ndarray]) -> Batched:
    """`mean_of(draws)` for each batch of draws. A point estimate or an enumeration is one batch."""
    draws, chains = np.arange(len(posterior)), max(posterior.chains, 1)
    each = min(-(-BATCHES // chains), len(posterior) // chains)
    cuts = [batch for chain in np.split(draws, chains) for batch in np.array_split(chain, each)]
    batches = [batch for batch in cuts if posterior.weights[batch].any()] if is_sample(posterior) else [draws]
    weights = np.array([posterior.weights[batch].sum() for batch in batches])
    whole_chains = posterior.chains if len(batches) == len(cuts) else 0
    return Batched(np.array([mean_of(batch) for batch in batches]), weights, whole_chains)
