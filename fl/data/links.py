"""The named links g of the teachers f(x) = g(Uᵀx). Nothing here imports JAX."""

import math
import re
from collections.abc import Callable

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from fl.errors import InputError, nearest

Link = Callable[[np.ndarray], np.ndarray]

MOST_DEGREE = 20
OF_EACH: dict[str, Link] = {
    "linear": lambda z: z,
    "relu": lambda z: np.maximum(z, 0.0),
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "abs": np.abs,
    "sign": np.sign,
}
"""Each acts on one index at a time, and the teacher adds up the results."""
OF_ALL: dict[str, Link] = {
    "product": lambda z: z.prod(axis=1),
    "staircase": lambda z: z.cumprod(axis=1).sum(axis=1) / math.sqrt(z.shape[1]),
}


def named_link(name: str, indices: int) -> Link:
    """`hermite3` is He₃/√3!, which has variance 1 for a standard normal index."""
    if name in ("linear", "hermite1") and indices > 1:
        raise InputError(
            f"with `data.link` {name}, the indices add up to a single one; choose another link, or "
            "`data=SingleIndexTeacher()`"
        )
    if (match := re.fullmatch(r"hermite([1-9]\d?)", name)) and (degree := int(match[1])) <= MOST_DEGREE:
        return lambda z: hermeval(z, [0] * degree + [1]) / math.sqrt(math.factorial(degree))
    if name not in (links := OF_EACH | OF_ALL):
        known = f"; use {', '.join(links)}, hermite1 to hermite{MOST_DEGREE}, or a function of your own"
        raise InputError(f"there is no `data.link` {name!r}{nearest(name, links) or known}")
    return links[name]
