"""What an optimiser minimises, and the barrier that keeps it from singular covariances."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from fl.batching import only_if
from fl.gaussian import Scalar
from fl.inference.guards import DOUBTFUL_CONDITION, HOPELESS_CONDITION
from fl.inference.method import Problem
from fl.models import Hyper, Model, Theta

Point = dict[str, Array]
"""θ, or whatever else a method optimises, by name."""
Loss = Callable[[Problem, Point, PRNGKeyArray], Scalar]
"""It must be hashable: a module's function, or a frozen dataclass that holds its settings."""
Vector = Float[Array, " free"]

READOUT = "readout"
"""Its name in a point."""
BARRIER_CONDITION = DOUBTFUL_CONDITION / 3


def weight_names(model: Model) -> tuple[str, ...]:
    """The entries of θ that are not hyperparameters."""
    return tuple(name for name, latent in model.latents().items() if not isinstance(latent, Hyper))


def theta_of(point: Point) -> Theta:
    return {name: value for name, value in point.items() if name != READOUT}


def condition_number(problem: Problem, point: Point, key: PRNGKeyArray) -> Scalar:
    if problem.model.has_explicit_readout():
        return jnp.ones(())
    return problem.model.at(theta_of(point)).condition_number(problem.x, problem.y)


class Evaluation(NamedTuple):
    value: Scalar
    """The loss plus the barrier; infinite wherever it or its gradient cannot be trusted."""
    barrier: Scalar
    gradient: Vector


@dataclass(frozen=True)
class Objective:
    """What an `Optimiser` minimises.

    Examples
    --------
    >>> def loss(problem, theta, key):
    ...     return -problem.model.at(theta).log_evidence(problem.x, problem.y)
    >>> fl.inference.Objective(loss, free=("noise",)).stochastic
    False
    """

    loss: Loss
    """`loss(problem, point, key)` is one number. The point is θ, by name."""
    free: tuple[str, ...]
    """The entries of the point that move."""
    stochastic: bool = False
    """The loss depends on its key, so it is minimised by Adam instead of L-BFGS."""
    condition: Loss | None = condition_number
    """The condition number of the matrix that the loss factors, if it factors one."""
    tolerance: float = 1e-5
    patience: int = 25
    """L-BFGS has converged once this many gradients have lowered the loss by less than `tolerance`.
    Adam has if repeating the move of its second half would lower it by less."""
    stall: float = 0.0
    """If larger, it replaces `tolerance` over `patience` gradients. A quick descent still ends precisely."""

    def loosened(self) -> "Objective":
        """For a log density over hidden weights, whose last hundredths of a nat take thousands of steps."""
        return replace(self, tolerance=0.02, patience=200)

    def flatten(self, point: Point) -> tuple[Vector, Callable[[Vector], Point]]:
        """The free entries as one vector, and the way back to a whole point."""
        vector, unravel = ravel_pytree({name: point[name] for name in self.free})
        return vector, lambda moved: point | unravel(moved)

    def evaluate(self, problem: Problem, point: Point, key: PRNGKeyArray) -> Evaluation:
        """The barrier is n·log²(κ/κ₀) for condition numbers κ above κ₀, with n the number of targets.

        A log evidence gains at most about n/2 per unit of log κ, so κ settles just above κ₀. Unlike a wall,
        the barrier lets the other entries go on to their optimum.
        """
        vector, restore = self.flatten(point)
        value, gradient = jax.value_and_grad(lambda v: self.loss(problem, restore(v), key))(vector)
        barrier = jnp.zeros_like(value)
        if (condition := self.condition) is not None and problem.y.size:

            def height(v: Vector) -> Scalar:
                return problem.y.size * jnp.log(condition(problem, restore(v), key) / BARRIER_CONDITION) ** 2

            kappa = condition(problem, restore(vector), key)
            level = barrier, jnp.zeros_like(vector)
            barrier, push = only_if(
                kappa > BARRIER_CONDITION, lambda: jax.value_and_grad(height)(vector), level
            )
            value, gradient = jnp.where(kappa < HOPELESS_CONDITION, value + barrier, jnp.inf), gradient + push
        sound = jnp.isfinite(value) & jnp.isfinite(gradient).all()
        return Evaluation(jnp.where(sound, value, jnp.inf), barrier, jnp.where(sound, gradient, 0))
