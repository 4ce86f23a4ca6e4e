"""Measures of a mean Gram, with the bias of its Monte Carlo noise taken out.

An estimate K̂ = K + noise has E‖K̂‖² = ‖K‖² + E‖noise‖². So noise lowers every alignment and rank, and looks
like a distance. Here K̂ is kept as the means of a few independent parts of the draws, whose spread gives
E‖noise‖², and that is subtracted. Each function takes such `Batched` parts, and an undefined result is NaN.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fl.backend import cores
from fl.inference import Posterior
from fl.inference.posterior import BLOCK, equal_weights
from fl.inference.prediction import resampled
from fl.metrics.distances import Gram, centred, ratio
from fl.metrics.grams import without_rows
from fl.metrics.montecarlo import Batched, is_sample

PARTS = 4


def _groups(count: int, chains: int) -> list[np.ndarray]:
    """Several chains stay whole, so that autocorrelation and separate modes cannot hide."""
    units = np.arange(count).reshape(chains if chains > 1 else count, -1)
    return [group.ravel() for group in np.array_split(units, min(PARTS, len(units)))]


def in_parts(posterior: Posterior, function: Callable, *args: Any, most: int | None = None) -> Batched:
    """The mean of `function(draw, *args)` in each part, from about `most` draws in all.

    A point estimate or an enumeration is one part. A few blocks of draws are held at a time.
    """
    kernels, weights = without_rows(posterior), posterior.weights
    groups = _groups(len(weights), posterior.chains) if is_sample(posterior) else [np.arange(len(weights))]
    groups = [group[weights[group] > 0] for group in groups if weights[group].any()]

    def mean_of(draws: np.ndarray) -> np.ndarray | float:
        shares = weights[draws] / weights[draws].sum()
        if most is not None and len(draws) > (count := max(most // len(groups), 1)):
            thinned = kernels.select(draws[resampled(shares, count)])
            return replace(thinned, weights=equal_weights(count)).expect(function, *args)
        pieces = np.array_split(np.arange(len(draws)), -(-len(draws) // (BLOCK * cores())))
        return sum(
            shares[piece].sum() * kernels.select(draws[piece]).expect(function, *args) for piece in pieces
        )

    return Batched(np.array([*map(mean_of, groups)]), np.array([weights[group].sum() for group in groups]))


def merged(batches: Batched) -> Batched:
    """The parts that these batches make up."""
    values, weights = batches.values, batches.weights
    groups = _groups(len(weights), batches.chains)
    means = [np.average(values[group], 0, weights[group]) for group in groups]
    return Batched(np.array(means), np.array([weights[group].sum() for group in groups]))


def mapped(parts: Batched, linear: Callable[[np.ndarray], Any]) -> Batched:
    """The parts of a linear function of the mean."""
    return parts._replace(values=np.array([linear(value) for value in parts.values]))


def noise(parts: Batched) -> float:
    """E‖noise‖²."""
    return parts.error(lambda replicate, mean: float(np.sum((replicate - mean) ** 2)))


def squared_norm(parts: Batched) -> float:
    """‖K‖². It may come out below zero."""
    return float(np.sum(parts.mean**2)) - noise(parts)


def _norm(parts: Batched) -> float:
    return max(squared_norm(parts), 0) ** 0.5


def cka(one: Batched, other: Batched) -> float:
    """⟨HKH, HK′H⟩ / ‖HKH‖‖HK′H‖, for estimates whose noises are independent."""
    one, other = mapped(one, centred), mapped(other, centred)
    return float(np.clip(ratio(float(np.vdot(one.mean, other.mean)), _norm(one) * _norm(other)), 0, 1))


def effective_rank(parts: Batched) -> float:
    """(Σλ)²/Σλ² over the eigenvalues of HKH: the participation ratio."""
    parts = mapped(parts, centred)
    rank = ratio(squared_norm(mapped(parts, np.trace)), squared_norm(parts))
    return float(np.clip(rank, 1, len(parts.mean) - 1))


def limit_distances(parts: Batched, limit: Gram) -> dict[str, float]:
    """K = scale·K∞ + R with R orthogonal to K∞, so that, in units of ‖K∞‖, distance² = (scale − 1)² + rest².

    A term that is smaller than its noise counts as 0.
    """
    size = float(np.linalg.norm(limit))
    if not size > 0:
        return {}
    unit, parts = limit / size, mapped(parts, lambda gram: gram / size)
    scales = mapped(parts, lambda gram: np.vdot(gram, unit))
    rescaling = _norm(mapped(scales, lambda scale: scale - 1))
    rest = _norm(mapped(parts, lambda gram: gram - np.vdot(gram, unit) * unit))
    found = {"limit_distance": float(np.hypot(rescaling, rest)), "limit_scale": float(scales.mean)}
    return (
        found | {"limit_rest": rest} | ({"limit_mc": noise(parts) ** 0.5} if len(parts.weights) > 1 else {})
    )
