"""Where a model's error comes from: bias and variance by source, kernel bias, and the parts of the bias."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fl.errors import InputError

SOURCES = ("inputs", "noise", "features")


def _subsets(items: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return itertools.chain.from_iterable(
        itertools.combinations(items, size) for size in range(len(items) + 1)
    )


def _products(left: np.ndarray, right: np.ndarray, factors: int) -> dict[tuple[int, ...], float]:
    """U_S: the mean of left·right over ordered pairs that agree in the indices S and in no others."""
    every, sizes = range(factors), left.shape[:factors]
    if min(sizes) < 2:
        raise InputError(f"a crossed design needs at least two seeds of each source, not {sizes}")

    def agreeing(shared: tuple[int, ...]) -> float:
        others = tuple(axis for axis in every if axis not in shared)
        return float((left.sum(others) * right.sum(others)).sum())

    at_least = {shared: agreeing(shared) for shared in _subsets(every)}
    found = {}
    for shared in at_least:
        exactly = sum(
            (-1) ** (len(more) - len(shared)) * at_least[more] for more in at_least if {*shared} <= {*more}
        )
        found[shared] = exactly / (
            left.size * math.prod(sizes[axis] - 1 for axis in every if axis not in shared)
        )
    return found


def variance_components(
    errors: Float[np.ndarray, "..."], sources: Sequence[str] = SOURCES
) -> dict[str, float]:
    """Unbiased estimates of the squared `bias`, and of the variance due to each set of sources together.

    `errors` is f̂ − f₀, with a leading axis of seeds per source. V_S = Σ_{T⊆S} (−1)^(|S|−|T|) U_T may come
    out negative, and the terms sum to the mean squared error exactly.
    """
    products = _products(errors, errors, len(sources))
    return {
        "+".join(sources[axis] for axis in shared) or "bias": sum(
            (-1) ** (len(shared) - len(part)) * products[part] for part in _subsets(shared)
        )
        for shared in products
    }


def sequential_variance(components: dict[str, float]) -> dict[str, float]:
    """The same total in d'Ascoli's order: the noise takes every term it is in, and then the features do."""
    groups = dict.fromkeys(("bias", "sampling", "initialisation", "noise"), 0.0)
    for name, value in components.items():
        group = "noise" if "noise" in name else "initialisation" if "features" in name else "sampling"
        groups["bias" if name == "bias" else group] += value
    return groups


class KernelBias(NamedTuple):
    whole: float
    """‖E K̂ − K₀‖_F/‖K₀‖_F."""
    diagonal: float
    """The same on the diagonal alone, which a stationary kernel's lengthscale does not reach."""


def kernel_bias(mean: Float[np.ndarray, "n n"], true: Float[np.ndarray, "n n"]) -> KernelBias:
    """From the posterior-mean Gram, averaged over the design."""
    pairs = ((mean, true), (np.diagonal(mean), np.diagonal(true)))
    return KernelBias(
        *(float(np.linalg.norm(own - target) / np.linalg.norm(target)) for own, target in pairs)
    )


class BiasSplit(NamedTuple):
    """The squared bias is the sum of these."""

    oracle: float
    """‖f₀ − m₀‖², where m₀ is the mean prediction of the GP with the true kernel."""
    kernel: float
    """‖m₀ − m_∞‖², where m_∞ is that of the model with exact kernels in place of its features."""
    capacity: float
    """‖m_∞ − m_M‖², where m_M is that of the model."""
    cross: float
    """Twice the three inner products between those differences."""


def bias_split(
    truth: Float[np.ndarray, "..."],
    oracle: Float[np.ndarray, "..."],
    limit: Float[np.ndarray, "..."],
    model: Float[np.ndarray, "..."],
    factors: int = len(SOURCES),
) -> BiasSplit:
    """From predictions on shared data sets, which broadcast to `factors` leading axes of seeds.

    Products are taken between cells that share no seed, so each term is unbiased, and they sum to the `bias`
    of `variance_components`. With no factors, the arguments are the mean predictions themselves.
    """
    parts = np.broadcast_arrays(truth - oracle, oracle - limit, limit - model)

    def inner(left: np.ndarray, right: np.ndarray) -> float:
        return _products(left, right, factors)[()] if factors else float(np.mean(left * right))

    cross = 2 * sum(itertools.starmap(inner, itertools.combinations(parts, 2)))
    oracle_term, kernel_term, capacity_term = (inner(part, part) for part in parts)
    return BiasSplit(oracle_term, kernel_term, capacity_term, cross)
