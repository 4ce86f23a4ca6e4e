"""Both losses when the truth is not the model: a variable coefficient, a jump, a deterministic function.

The operators are finite differences of −(a u′)′ on (0, 1) with Dirichlet ends. A covariance RRᵀ is held as
its root R, whose QR factor keeps twice the digits that a Cholesky factor of the product would.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float

from fl.errors import InputError

Root = Callable[[float], Float[np.ndarray, "observed nodes"]]


class Mesh(NamedTuple):
    nodes: int = 1024
    observed: int = 256
    """Evenly spaced nodes, from the first."""

    @property
    def seen(self) -> slice:
        if self.nodes % self.observed or self.observed < 4:
            raise InputError(f"the observed nodes must be at least 4 and divide the mesh's {self.nodes}")
        return slice(None, None, self.nodes // self.observed)

    def operator(self, jump: float | None = None) -> Float[np.ndarray, "2 nodes"]:
        """−(a u′)′ in lower banded form, where a steps from 1 to 2 at `jump`. With no jump it is −Δ."""
        middles = (np.arange(self.nodes + 1) + 0.5) / (self.nodes + 1)
        # Rounding a candidate that lies on a cell's middle would move the jump by a whole cell.
        a = np.ones_like(middles) if jump is None else np.where(middles >= jump - 1e-12, 2.0, 1.0)
        return np.array([a[:-1] + a[1:], -a[1:]]) * (self.nodes + 1) ** 2

    def fractional(self, power: float, jump: float | None = None) -> Float[np.ndarray, "observed nodes"]:
        """A root of the covariance A^−power at the observed nodes."""
        values, vectors = _eigenpairs(self, jump)
        return vectors[self.seen] * values ** (-power / 2)

    def forced(self, jump: float, power: float) -> Float[np.ndarray, "observed nodes"]:
        """A root of A⁻¹(−Δ)^−power A⁻¹: the law of the u that solves Au = a random source."""
        values, vectors = _eigenpairs(self, None)
        green = scipy.linalg.solveh_banded(self.operator(jump), np.eye(self.nodes)[:, self.seen], lower=True)
        return green.T @ vectors * values ** (-power / 2)


@lru_cache(maxsize=4)
def _eigenpairs(mesh: Mesh, jump: float | None) -> tuple[np.ndarray, np.ndarray]:
    diagonal, below = mesh.operator(jump)
    return scipy.linalg.eigh_tridiagonal(diagonal, below[:-1])


class Curves(NamedTuple):
    """Both losses of each draw, over a grid of the hyperparameter."""

    grid: Float[np.ndarray, " grid"]
    empirical_bayes: Float[np.ndarray, "grid draws"]
    kernel_flow: Float[np.ndarray, "grid draws"]

    def estimates(self) -> tuple[Float[np.ndarray, " draws"], Float[np.ndarray, " draws"]]:
        """The grid's minimisers, for empirical Bayes and then Kernel Flow."""
        return self.grid[self.empirical_bayes.argmin(0)], self.grid[self.kernel_flow.argmin(0)]


def loss_curves(
    root: Root, grid: Iterable[float], y: Float[np.ndarray, "observed draws"], first: int = 0
) -> Curves:
    """The losses under the covariance with this root. Kernel Flow keeps every second row from `first`."""
    grid, kept = np.fromiter(grid, float), np.arange(len(y)) % 2 == first
    order, bayes, flow = np.argsort(~kept, kind="stable"), [], []
    for value in grid:
        upper = np.linalg.qr(root(value)[order].T, mode="r")
        squares = scipy.linalg.solve_triangular(upper, y[order], trans="T") ** 2
        bayes.append(squares.sum(0) + 2 * np.log(np.abs(np.diagonal(upper))).sum())
        flow.append(squares[kept.sum() :].sum(0) / squares.sum(0))
    return Curves(grid, np.array(bayes), np.array(flow))


def variable_coefficient(
    rng: np.random.Generator,
    draws: int,
    *,
    known: bool,
    smoothness: float = 2.5,
    grid: Iterable[float] = tuple(np.arange(80, 271) / 100),
    mesh: Mesh = Mesh(),  # noqa: B008
) -> Curves:
    """Estimate t in A^−t if a is `known`, else in (−Δ)^−t. The truth is A^−s, with a jump at ½."""
    y = mesh.fractional(smoothness, 0.5) @ rng.normal(size=(mesh.nodes, draws))
    return loss_curves(lambda t: mesh.fractional(t, 0.5 if known else None), grid, y)


def jump_position(
    rng: np.random.Generator,
    draws: int,
    *,
    source_smoothness: float = 1.0,
    jump: float = 0.5,
    grid: Iterable[float] = tuple(np.arange(60, 141) / 200),
    mesh: Mesh = Mesh(),  # noqa: B008
) -> Curves:
    """Estimate where the coefficient jumps, supposing a source of smoothness 1 whatever the truth's."""
    y = mesh.forced(jump, source_smoothness) @ rng.normal(size=(mesh.nodes, draws))
    return loss_curves(lambda position: mesh.forced(position, 1.0), grid, y, first=1)


def deterministic_truth(
    *,
    power: float = 1.2,
    source: float = 0.5,
    grid: Iterable[float] = tuple(np.arange(25, 151) / 50),
    mesh: Mesh = Mesh(),  # noqa: B008
) -> Curves:
    """Estimate t in (−Δ)^−t from the function (−Δ)^−power δ, with δ at the last node before `source`."""
    node, density = int(source * (mesh.nodes + 1)) - 1, mesh.nodes + 1
    if not 0 <= node < mesh.nodes:
        raise InputError(f"the source must lie inside the mesh, not at {source:g}")
    y = density * mesh.fractional(2 * power) @ _eigenpairs(mesh, None)[1][node]
    return loss_curves(lambda t: np.sqrt(density) * mesh.fractional(t), grid, y[:, None])
