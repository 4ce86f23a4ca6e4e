"""Kernel Flow's loss ρ = 1 − y_cᵀC_c⁻¹y_c / yᵀC⁻¹y: the share of the norm that a subsample c misses."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fl.circulant import Circulant
from fl.gaussian import Dense, Scalar, Targets, plus_identity
from fl.inference.method import Problem
from fl.inference.optimise.objective import Point
from fl.models import Model
from fl.theory.lattice import SLACK

NUGGET = 1e-12
"""This share of tr K is added to the diagonal, so that a noiseless Gram can always be factored."""


def _lost_share(model: Model, x: Float[Array, "rows dim"], y: Targets, kept: int) -> Scalar:
    """ρ when the subsample is the first `kept` rows.

    The first entries of L⁻¹y hold the subsample's norm and the others hold the rest, so nothing cancels.
    """
    gram = model.gram(x, x)
    # An output bias is scaled with the kernel; else a large variance would leave it all of the norm.
    bias = model.output_bias * jnp.diagonal(gram).mean()
    matrix = plus_identity(gram + bias, model.noise() ** 2 + NUGGET * jnp.trace(gram))
    squares = Dense(matrix).whiten(y) ** 2
    return squares[kept:].sum() / squares.sum()


def random_rows(key: PRNGKeyArray, rows: int, count: int) -> Int[Array, " count"]:
    """Distinct rows in a random order, by Floyd's algorithm, whose cost does not depend on `rows`."""
    pick_key, order_key = jax.random.split(key)
    lasts = jnp.arange(rows - count, rows)
    picks = jax.random.randint(pick_key, (count,), 0, lasts + 1)

    def add(index: Array, chosen: Array) -> Array:
        return chosen.at[index].set(jnp.where((chosen == picks[index]).any(), lasts[index], picks[index]))

    return jax.random.permutation(order_key, jax.lax.fori_loop(0, count, add, jnp.full_like(picks, -1)))


@dataclass(frozen=True)
class RandomHalves:
    """ρ of a random batch against a random half of it."""

    batch: int

    def __call__(self, problem: Problem, theta: Point, key: PRNGKeyArray) -> Scalar:
        rows = random_rows(key, len(problem.x), self.batch)
        return _lost_share(problem.model.at(theta), problem.x[rows], problem.y[rows], self.batch // 2)


@dataclass(frozen=True)
class Nested:
    """log ρ of a grid against every second point along each axis. On a fine grid ρ spans many decades."""

    coarse: tuple[bool, ...]

    def __call__(self, problem: Problem, theta: Point, key: PRNGKeyArray) -> Scalar:
        rows = np.argsort(np.logical_not(self.coarse), kind="stable")
        return jnp.log(
            _lost_share(problem.model.at(theta), problem.x[rows], problem.y[rows], sum(self.coarse))
        )


def nested_by_fft(problem: Problem, theta: Point, key: PRNGKeyArray) -> Scalar:
    """The same, for a model whose covariance is circulant."""
    covariance = problem.model.at(theta).covariance(problem.x)
    assert isinstance(covariance, Circulant)
    return jnp.log(covariance.lost_share(problem.y))


def coarse_rows(x: Float[np.ndarray, "rows dim"]) -> tuple[bool, ...] | None:
    """Which rows are every second point along each axis, if the rows fill an evenly spaced grid."""
    indices = []
    for column in x.T:
        levels, index = np.unique(column, return_inverse=True)
        gaps = np.diff(levels)
        if len(levels) < 3 or np.ptp(gaps) > 4 * SLACK * gaps.mean():
            return None
        indices.append(index)
    cells = np.array(indices).T
    if not len(x) == len(np.unique(cells, axis=0)) == np.prod(cells.max(0) + 1.0):
        return None
    return tuple((cells % 2 == 0).all(1).tolist())
