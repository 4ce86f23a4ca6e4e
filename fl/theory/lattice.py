"""The lattice {j/n}^d on the unit torus, with n = 2^q, and its Fourier modes.

Values on it have shape (…, n) or (…, n, n), and modes are in the order of the FFT.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from fl.errors import InputError

Either = Array | np.ndarray
"""Formulas that take this run in NumPy, or in JAX when they are given its arrays."""

SLACK = 1e-3
"""How far from its site, in cells, a row may lie: room for coordinates that were rounded in a file."""


def side_of(rows: int, dim: int) -> int | None:
    """n, if a lattice has this many points."""
    side = round(rows ** (1 / dim))
    return side if side >= 2 and side**dim == rows and side & (side - 1) == 0 else None


def nearest_sizes(rows: int, dim: int) -> str:
    q = max(rows.bit_length() - 1, 0) // dim
    below = f"sizes are {2 ** (q * dim)} and" if q else "size is"
    return (
        f"{rows} points are no lattice of side 2^q in d = {dim} (the nearest {below} {2 ** ((q + 1) * dim)})"
    )


def require_side(rows: int, dim: int, remedy: str = "use a lattice") -> int:
    """n, or an error that names the nearest sizes."""
    if side := side_of(rows, dim):
        return side
    raise InputError(f"{nearest_sizes(rows, dim)}; {remedy}")


def require_smoothness(smoothness: float, dim: int, flag: str = "the smoothness") -> None:
    if dim not in (1, 2):
        raise InputError(f"the torus has one or two dimensions, not {dim}")
    if not smoothness > dim / 2:
        raise InputError(f"{flag} must exceed d/2 = {dim / 2:g} on the torus, or f has infinite variance")


def points(side: int, dim: int) -> Float[np.ndarray, "rows dim"]:
    return np.indices((side,) * dim).reshape(dim, -1).T / side


def _sites(x: Float[Either, "rows dim"], side: int) -> Int[Array, " rows"]:
    """Each row's position among `points`; one past the last for a row that is off the lattice."""
    nearest = jnp.rint(x * side)
    site = jnp.ravel_multi_index(tuple(nearest.astype(int).T), (side,) * x.shape[1], mode="wrap")
    return jnp.where((jnp.abs(x * side - nearest) <= SLACK).all(1), site, side ** x.shape[1])


@jax.jit
def order_of(x: Float[Either, "rows dim"]) -> Int[Array, " rows"]:
    """The row at each site of the lattice with as many points; `len(x)` at a site that has none."""
    side = side_of(*x.shape) or 1
    return jnp.full(len(x), len(x)).at[_sites(x, side)].set(jnp.arange(len(x)), mode="drop")


def is_lattice(x: Float[Either, "rows dim"]) -> bool:
    """Whether the rows are the points of a lattice, in any order."""
    return side_of(*x.shape) is not None and bool((np.asarray(order_of(x)) < len(x)).all())


def axes(dim: int) -> tuple[int, ...]:
    return tuple(range(-dim, 0))


def mirrored(half: Float[Either, "..."]) -> Float[Either, "..."]:
    """An even function at every mode, from its values at 0 ≤ k ≤ n/2."""
    xp = half.__array_namespace__()
    for axis in range(half.ndim):
        inner = half[(slice(None),) * axis + (slice(-2, 0, -1),)]
        half = xp.concatenate([half, inner], axis)
    return half


def folded(modes: Shaped[Either, "..."], dim: int, side: int) -> Shaped[Either, "..."]:
    """Sums over the modes that a coarser lattice cannot tell apart: the transform of a subsample."""
    split = modes.reshape(modes.shape[: modes.ndim - dim] + (modes.shape[-1] // side, side) * dim)
    return split.sum(tuple(range(-2 * dim, 0, 2)))


def tiled(modes: Shaped[Either, "..."], dim: int, side: int) -> Shaped[Either, "..."]:
    """Each mode of a finer lattice, given the value of the mode that it folds onto."""
    return modes.__array_namespace__().tile(modes, (side // modes.shape[-1],) * dim)
