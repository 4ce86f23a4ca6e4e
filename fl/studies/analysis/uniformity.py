"""Whether ranks are uniform, and if they are not, what that says of the posterior."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

LEVEL = 0.01
"""The chance that a correct method fails, over all quantities and tests together."""
FURTHEST = 1e-4
"""Ranks are kept this far from 0 and 1, so that one wild problem cannot decide a test alone."""


class Uniformity(NamedTuple):
    """With z = Φ⁻¹(rank), which is standard normal for a correct method."""

    quantity: str
    problems: int
    shift: float
    """The mean of z: about how many posterior sds the planted values lie above the draws."""
    spread: float
    """The sd of z. Above 1, the posterior is too narrow."""
    p_value: float
    """The smallest of the three tests', times three."""
    fault: str
    """What that test would mean."""


def uniformity(quantity: str, ranks: Float[np.ndarray, " problems"]) -> Uniformity:
    """Test the mean of z, its variance, and the whole law by Kolmogorov and Smirnov. It needs two ranks."""
    z, count = stats.norm.ppf(np.clip(ranks, FURTHEST, 1 - FURTHEST)), len(ranks)
    shift, spread = float(z.mean()), float(z.std(ddof=1))
    squares = (count - 1) * spread**2
    of_spread = 2 * min(stats.chi2.cdf(squares, count - 1), stats.chi2.sf(squares, count - 1))
    tests = {
        f"the draws are too {'low' if shift > 0 else 'high'}": 2 * stats.norm.sf(abs(shift) * count**0.5),
        f"the draws are too {'narrow' if spread > 1 else 'wide'}": of_spread,
        "the draws have the wrong shape": stats.kstest(ranks, "uniform").pvalue,
    }
    smallest = float(min(tests.values()))
    # Ranks that pile up at one end also have the wrong spread and shape, so the plainest cause is named.
    fault = next(fault for fault, p_value in tests.items() if p_value <= max(smallest, 1e-4))
    return Uniformity(quantity, count, shift, spread, min(3 * smallest, 1.0), fault)


def detectable_shift(problems: int, tests: int) -> float:
    """The shift that these many problems reveal four times in five, if `tests` share the level."""
    return float((stats.norm.isf(LEVEL / tests / 6) + stats.norm.ppf(0.8)) / problems**0.5)
