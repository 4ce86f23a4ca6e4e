"""Evenly spread points for integrals over a spectrum."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import erfc, erfcinv, gammainccinv

Column = Float[np.ndarray, " count"]
TAIL_STRETCH = 2.0


class Spectrum(NamedTuple):
    """k(x, z) ≈ Σ_j weights_j · cos(frequencies_j · (x − z)).

    Examples
    --------
    >>> spectrum = fl.kernels.RBF(1.0).spectrum(np.random.default_rng(0), count=64, dim=2)
    >>> spectrum.frequencies.shape
    (64, 2)
    """

    frequencies: Float[np.ndarray, "count dim"]
    weights: Column


def tail_probabilities(count: int) -> tuple[Column, Column]:
    """Points of (0, 1) that crowd toward 0, and weights that sum to 1.

    Equal strata would leave out the last 1/count of a spectrum, which is all that dense data see. These are
    the tail probabilities of a normal at the mid-quantiles of a wider one, and reach about 1e-14.
    """
    z = erfcinv((np.arange(count) + 0.5) / count)
    weights = np.exp((1 - TAIL_STRETCH**2) * z**2)
    return erfc(TAIL_STRETCH * z), weights / weights.sum()


def rotation(rng: np.random.Generator, count: int, step: float = (5**0.5 - 1) / 2) -> Column:
    """Uniform points of which every run is evenly spread, so that they pair well with sorted ones."""
    return (rng.random() + step * np.arange(count)) % 1


def normal_radii(tail: Column, dim: int) -> Column:
    """The lengths that a standard normal vector exceeds with these probabilities."""
    return np.sqrt(2 * gammainccinv(dim / 2, tail))


def directions(rng: np.random.Generator, count: int, dim: int) -> Float[np.ndarray, "count dim"]:
    """Unit vectors, uniform up to a sign, which a cosine does not see."""
    if dim == 2:
        angle = np.pi * rotation(rng, count, 2**0.5 - 1)
        return np.stack([np.cos(angle), np.sin(angle)], axis=1)
    normal = rng.standard_normal((count, dim))
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)
