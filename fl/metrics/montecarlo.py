"""Monte Carlo error, from the spread between batches of draws."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fl.inference import Posterior

BATCHES = 20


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

    def error(self, squared_distance: Callable[[np.ndarray, np.ndarray], float]) -> float:
        """The expected `squared_distance(estimate, limit)` between the mean and its limit for endless draws.

        Batches see the autocorrelation, and whole chains see modes that are never left. The larger counts.
        """
        groupings = [self, self._by_chain()] if self.chains > 1 else [self]
        return float(np.max([grouping._spread(squared_distance) for grouping in groupings]))

    def stray(self) -> np.ndarray:
        """One example of the mean's error: half the difference between the two halves of the draws."""
        if len(self.weights) == 1:
            return np.zeros_like(self.mean)
        halves = np.array_split(np.arange(len(self.weights)), 2)
        first, second = (np.average(self.values[half], axis=0, weights=self.weights[half]) for half in halves)
        return (first - second) / 2

    def _by_chain(self) -> "Batched":
        values = self.values.reshape(self.chains, -1, *self.values.shape[1:])
        weights = self.weights.reshape(self.chains, -1)
        means = [Batched(v, w / w.sum()).mean for v, w in zip(values, weights, strict=True)]
        return Batched(np.array(means), weights.sum(1))

    def _spread(self, squared_distance: Callable[[np.ndarray, np.ndarray], float]) -> float:
        """Each batch is drawn towards the mean until it strays as far as the mean itself does."""
        mean, count = self.mean, len(self.weights)
        if count == 1:
            return 0.0
        shares = np.minimum(self.weights * count / np.sqrt(count - 1), 1)
        replicates = (mean + share * (value - mean) for share, value in zip(shares, self.values, strict=True))
        return float(np.mean([squared_distance(replicate, mean) for replicate in replicates]))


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
