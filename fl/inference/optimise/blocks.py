"""The evidence of a large table, approximated by that of independent blocks of neighbouring rows.

Neighbours keep the table's own density, so a short lengthscale shows in them as it would not in a random
subset. A gradient costs rows × size² in place of rows³.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.method import Problem
from fl.inference.optimise.objective import Point


def neighbours(x: Float[np.ndarray, "rows dim"], count: int) -> Int[np.ndarray, "count size"]:
    """Equal blocks of rows, cut as in a k-d tree. The remainder, fewer than `count` rows, is left out."""
    size = len(x) // count

    def cut(rows: np.ndarray, parts: int) -> list[np.ndarray]:
        if parts == 1:
            return [rows]
        rows, left = rows[np.argsort(x[rows, x[rows].std(0).argmax()], kind="stable")], parts // 2
        return cut(rows[: left * size], left) + cut(rows[left * size :], parts - left)

    return np.stack(cut(np.arange(count * size) * len(x) // (count * size), count))


@dataclass(frozen=True)
class BlockLoss:
    """−Σ_b log p(y_b | θ), for a problem whose rows are `count` blocks, one after another."""

    count: int

    def __call__(self, problem: Problem, theta: Point, key: PRNGKeyArray) -> Scalar:
        blocks = tuple(rows.reshape(self.count, -1, rows.shape[1]) for rows in (problem.x, problem.y))

        def loss(theta: Point, block: tuple[Array, ...]) -> Scalar:
            return -problem.model.at(theta).log_evidence(*block)

        @jax.custom_jvp
        def total(theta: Point) -> Scalar:
            return jax.lax.map(lambda block: loss(theta, block), blocks).sum()

        @total.defjvp
        def total_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            """Each block's gradient is finished before the next begins, so one block is in memory at once."""
            each = jax.lax.map(lambda block: jax.value_and_grad(loss)(primals[0], block), blocks)
            value, gradient = jax.tree.map(lambda values: values.sum(0), each)
            return value, jax.tree.reduce(jnp.add, jax.tree.map(jnp.vdot, gradient, tangents[0]))

        return total(theta)


def condition_bound(problem: Problem, theta: Point, key: PRNGKeyArray) -> Scalar:
    """For all the rows together, whose covariance predictions will factor."""
    return problem.model.at(theta).condition_bound(problem.x)
