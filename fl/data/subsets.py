"""Random choices of rows that keep each class's share."""

import numpy as np
from jaxtyping import Int

Places = Int[np.ndarray, " rows"]
"""Each row's place among the classes. Without classes, every row has the same."""


def stratified_order(places: Places, rng: np.random.Generator) -> Int[np.ndarray, " rows"]:
    """A random order that starts with one row of each class, and then keeps the classes in proportion."""
    shuffled = rng.permutation(len(places))
    progress = np.empty(len(places))
    for place in np.unique(places):
        members = np.flatnonzero(places[shuffled] == place)
        progress[members] = (np.arange(len(members)) + 0.5) / len(members)
        progress[members[0]] = 0.0
    return shuffled[np.argsort(progress, kind="stable")]


def at_most(count: int | None, places: Places, rng: np.random.Generator) -> Int[np.ndarray, " kept"]:
    """So many of the rows, in their own order. A smaller choice is part of a larger one."""
    if count is None or count >= len(places):
        return np.arange(len(places))
    return np.sort(stratified_order(places, rng)[:count])
