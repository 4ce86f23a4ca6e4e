"""One candidate kernel's penalised evidence, and its local maximum."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.optimize import OptimizeResult, minimize

from fl.inference.method import Problem
from fl.inference.optimise.blocks import BlockLoss, condition_bound, neighbours
from fl.inference.optimise.objective import Evaluation, Loss, Objective, condition_number
from fl.inference.search.space import Parts, Space, Vector

PATIENCE, BOUNDED = 10, 1e8


class Fit(NamedTuple):
    vector: Vector
    loss: float
    """−log evidence plus the penalty."""
    barrier: float
    """The part of the loss that keeps the covariance from being singular."""
    gradients: int


@partial(jax.jit, static_argnums=(0, 1, 2))
def _evaluate(blocks: int, condition: Loss, structure: object, leaves: list, flat: jax.Array) -> tuple:
    problem = jax.tree.unflatten(structure, leaves)
    theta = ravel_pytree(problem.model.theta())[1](flat)
    objective = Objective(BlockLoss(blocks), tuple(theta), condition=condition)
    found = objective.evaluate(problem, theta, jax.random.key(0))
    return found, problem.model.at(theta).variances(problem.x).mean()


class Evidence:
    """The summed evidence of blocks of at most `size` neighbouring rows, as one compiled program."""

    def __init__(self, problem: Problem, x: np.ndarray, y: np.ndarray, size: int) -> None:
        # The bound is cheap, but says nothing under a noise that is fixed near zero.
        noise = problem.model.noise
        noisy = noise.learned or BOUNDED * noise() ** 2 > (y**2).sum()
        self.blocks = -(-len(x) // size) if noisy and problem.model.takes_subsets() else 1
        self.condition = condition_bound if noisy else condition_number
        rows = neighbours(x, self.blocks).ravel()
        self.leaves, self.structure = jax.tree.flatten(
            problem._replace(x=jax.device_put(x[rows]), y=jax.device_put(y[rows]), probes=problem.probes[:0])
        )

    def __call__(self, theta: dict[str, np.ndarray]) -> tuple[Evaluation, np.ndarray]:
        """With it comes the mean prior variance of f."""
        flat = np.concatenate([np.ravel(value) for value in theta.values()])
        return jax.device_get(_evaluate(self.blocks, self.condition, self.structure, self.leaves, flat))


class Descent(NamedTuple):
    """L-BFGS, until ten iterations gain less than `gain` nats, or for about `steps` gradients."""

    evidence: Evidence
    space: Space
    steps: int
    gain: float

    def __call__(self, start: Vector, parts: Parts, looseness: float = 1.0, pruned: bool = False) -> Fit:
        """If `pruned`, the inputs' negligible entries are held at zero."""
        space, start = self.space, self.space.restricted(start, parts)
        held = space.negligible(start) & pruned
        start[held] = 0
        free, best, history = space.free(parts) & ~held, Fit(start, np.inf, 0.0, 0), []

        def loss(moved: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best
            vector = start.copy()
            vector[free] = moved
            found, _ = self.evidence(space.theta(vector))
            cost, push = space.penalty(vector, parts, looseness)
            value, count = float(found.value + cost), best.gradients + 1
            lower = value < best.loss
            best = (
                Fit(vector, value, float(found.barrier), count) if lower else best._replace(gradients=count)
            )
            if not np.isfinite(value):  # The line search needs a number from which to back away.
                return min(best.loss, 1e100) + space.count, np.zeros_like(moved)
            return value, (space.pulled_back(np.asarray(found.gradient)) + push)[free]

        def watch(intermediate_result: OptimizeResult) -> None:
            history.append(best.loss)
            if len(history) > PATIENCE and history[-1 - PATIENCE] - history[-1] < self.gain:
                raise StopIteration

        options = {"maxfun": self.steps, "maxcor": 30, "ftol": 1e-12, "gtol": self.gain / 5}
        if free.any():
            minimize(loss, start[free], method="L-BFGS-B", jac=True, callback=watch, options=options)
        else:
            loss(start[free])
        return best
