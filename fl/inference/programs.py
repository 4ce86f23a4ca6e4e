"""Keep the number of compiled programs bounded.

JAX compiles a program for each shape of its arguments, and keeps thousands. Each holds megabytes, and some of
the 65,530 memory mappings that Linux allows a process.
"""

from typing import Any

import jax
import numpy as np

MOST_PROBLEMS = 8

_compiled: set[tuple] = set()


def make_room(problem: Any) -> None:
    """Before a fit of a new shape, drop JAX's compiled programs if too many shapes have been fitted."""
    leaves, structure = jax.tree.flatten(problem)
    shape = (structure, *map(np.shape, leaves))
    if shape not in _compiled and len(_compiled) >= MOST_PROBLEMS:
        _compiled.clear()
        jax.clear_caches()
    _compiled.add(shape)


def padded(points: np.ndarray) -> np.ndarray:
    """The points, then copies of the last, so that there are only four lengths for each doubling."""
    step = 2 ** max(len(points).bit_length() - 3, 0)
    return np.pad(points, ((0, -len(points) % step), (0, 0)), mode="edge")
