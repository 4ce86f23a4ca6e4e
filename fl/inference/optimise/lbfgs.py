"""optax's L-BFGS, with a line search that is cut into steps of one gradient each.

So a run can stop after any gradient, and the loss is compiled once. The search brackets a point that meets
the weak Wolfe conditions, which also hold beside the kinks of a ReLU network, and backs away from points
whose loss is not finite.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from fl.batching import only_if
from fl.inference.method import Problem
from fl.inference.optimise.objective import Evaluation, Objective, Point, Vector

DIRECTIONS = optax.scale_by_lbfgs(memory_size=20)
DECREASE, CURVATURE = 1e-4, 0.9
LONGEST_MOVE = 3.0
"""Of any coordinate in one search. A leap in log space lands on a plateau, where the fit is all noise."""
TRIALS = 15
ATTEMPTS = 100
"""Ever wider moves from a start whose loss is not finite."""


class _Line(NamedTuple):
    """A search along `direction` for a length between `low` and `high`."""

    direction: Vector
    length: Array
    low: Array
    high: Array
    trials: Array


class Search(NamedTuple):
    at: Evaluation
    memory: optax.ScaleByLBFGSState
    line: _Line
    milestone: Array
    """The loss when it last fell by the tolerance."""
    idle: Array
    """Gradients since then."""
    blocked: Array
    """One of those was not finite."""
    gradients: Array
    done: Array


def _scatter(attempt: Array, size: int) -> Vector:
    """A Weyl sequence in a growing cube about zero. Random moves would take longer to compile."""
    return 0.2 * attempt * (2 * ((attempt * np.sqrt(np.arange(size) + 2**0.5)) % 1) - 1)


def _longest(direction: Vector) -> Array:
    return LONGEST_MOVE / jnp.abs(direction).max()


def _line(direction: Vector) -> _Line:
    zero = jnp.zeros((), direction.dtype)
    return _Line(direction, jnp.minimum(1, _longest(direction)), zero, zero + jnp.inf, jnp.zeros((), int))


def _narrowed(line: _Line, rise: Array, slope: Array, too_far: Array) -> _Line:
    """The next trial: the minimum of a parabola at first, then by bisection or expansion."""
    low, high = jnp.where(too_far, line.low, line.length), jnp.where(too_far, line.length, line.high)
    fraction = jnp.clip(0.5 / (1 - rise / (slope * line.length)), 0.1, 0.5)
    inside = jnp.where(low > 0, (low + high) / 2, fraction * high)
    length = jnp.where(jnp.isfinite(high), inside, jnp.minimum(4 * low, _longest(line.direction)))
    return _Line(line.direction, length, low, high, line.trials + 1)


@dataclass(frozen=True)
class LBFGS:
    objective: Objective

    def init(self, point: Point) -> Search:
        vector, _ = self.objective.flatten(point)
        zero, count, no = jnp.zeros((), vector.dtype), jnp.zeros((), int), jnp.zeros((), bool)
        at = Evaluation(zero + jnp.inf, zero, jnp.zeros_like(vector))
        return Search(at, DIRECTIONS.init(vector), _line(at.gradient), at.value, count, no, count, no)

    def __call__(
        self, shared: tuple, state: tuple[Point, Search], key: PRNGKeyArray, step: Array
    ) -> tuple[tuple[Point, Search], dict[str, Array]]:
        state = only_if(~state[1].done, lambda: self._try(shared[0], *state, key), state)
        return state, {"loss": state[1].at.value}

    def _try(self, problem: Problem, point: Point, search: Search, key: PRNGKeyArray) -> tuple[Point, Search]:
        objective, old, line = self.objective, search.at, search.line
        vector, restore = objective.flatten(point)
        lost = jnp.isinf(old.value)
        trial = vector + jnp.where(
            lost, _scatter(search.gradients, len(vector)), line.length * line.direction
        )
        new = objective.evaluate(problem, restore(trial), key)

        slope, rise = old.gradient @ line.direction, new.value - old.value
        lower = jnp.where(lost, jnp.isfinite(new.value), rise <= DECREASE * line.length * slope)
        flatter = ~lost & (new.gradient @ line.direction >= CURVATURE * slope)
        last = line.trials >= TRIALS
        accept = lower & (lost | flatter | last | (line.length >= _longest(line.direction)))
        vector, at = optax.tree.where(accept, (trial, new), (vector, old))

        def turn() -> tuple[optax.ScaleByLBFGSState, _Line]:
            # A move along which the slope did not rise would make the inverse Hessian indefinite.
            convex = accept & ~lost & ((new.gradient - old.gradient) @ line.direction > 0)
            memory = optax.tree.where(convex, search.memory, DIRECTIONS.init(vector))
            ascent, memory = DIRECTIONS.update(at.gradient, memory, vector)
            return memory, _line(-ascent)

        def stay() -> tuple[optax.ScaleByLBFGSState, _Line]:
            return search.memory, _narrowed(line, rise, slope, ~lower)

        memory, ahead = jax.lax.cond(accept | last | lost, turn, stay)
        progressed = at.value < search.milestone - max(objective.tolerance, objective.stall)
        idle = jnp.where(progressed, 0, search.idle + 1)
        negligible = 1e-3 * objective.tolerance + 1e-10 * jnp.abs(at.value)
        promised = -at.gradient @ ahead.direction
        settled = accept & (promised <= negligible) & ((flatter & (-rise <= negligible)) | (promised == 0))
        return restore(vector), Search(
            at,
            memory,
            ahead,
            milestone=jnp.where(progressed, at.value, search.milestone),
            idle=idle,
            blocked=~progressed & ~settled & (search.blocked | jnp.isinf(new.value)),
            gradients=search.gradients + 1,
            done=settled | (idle >= jnp.where(lost, ATTEMPTS, objective.patience)),
        )
