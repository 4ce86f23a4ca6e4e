"""Rows that are copies of others."""

import numpy as np

AGREEING, FEWEST_SITES, RESOLVED = 0.95, 10, 30


def distinct_rows(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The numbers of the rows that are no copy of an earlier one.

    Rounded targets, counts and labels that are measured twice at one input can be equal by chance, and are
    then all kept. Chance is ruled out if targets that differ do so by many times their resolution, or if many
    inputs are repeated and hardly any has two different targets.
    """
    first = np.sort(np.unique(np.hstack([x, y]), axis=0, return_index=True)[1])
    if len(first) == len(x):
        return first
    _, site, counts = np.unique(x, axis=0, return_inverse=True, return_counts=True)
    site, total = site.ravel(), y.sum(1)
    low, high = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
    np.minimum.at(low, site, total)
    np.maximum.at(high, site, total)
    ranges, values = (high - low)[counts > 1], np.unique(total)
    typical = np.median(ranges[ranges > 0]) if ranges.any() else np.ptp(total) / np.sqrt(len(first))
    resolved = len(values) > 1 and typical > RESOLVED * np.diff(values).min()
    agreeing = len(ranges) >= FEWEST_SITES and np.mean(ranges == 0) >= AGREEING
    return first if resolved or agreeing else np.arange(len(x))
