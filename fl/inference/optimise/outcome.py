"""Where an optimiser ended, and whether that is a minimum."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fl.backend import on_all_cores
from fl.inference.guards import HOPELESS_CONDITION
from fl.inference.method import Problem
from fl.inference.optimise.lbfgs import Search
from fl.inference.optimise.objective import Loss, Objective, Point, Vector

FINAL_SAMPLES = 256
"""Of a stochastic loss at the last point. Every start gets the same keys, so they compare closely."""
CURVE_SAMPLES = 16
CURVE_GRID = np.linspace(-1.25, 1.25, 41)
"""Logarithms of a hyperparameter's ratio to its estimate."""
WORRYING_FAILURES = 0.01
NUDGE = 0.02
FEWEST = 20
"""Steps of Adam that can be judged."""

SINGULAR = (
    "Not converged: the loss goes on falling towards a covariance that is singular in float64, so the fit "
    "stopped short of it. Noiseless or overfitted data do this; fix `model.noise` at a small positive value."
)
UNFINISHED = "Not converged: the loss was still falling at the last step. Raise `method.steps`."
UNSTABLE = "Not converged: the loss was not finite near the last point."


class Outcome(NamedTuple):
    point: dict[str, Any]
    loss: float
    """Of the last objective."""
    error: float
    """The standard error of a stochastic loss."""
    barrier: float
    gradients: int
    warnings: tuple[str, ...]
    notes: tuple[str, ...] = ()
    """Warnings that do not count against convergence."""


@partial(jax.jit, static_argnums=(0, 1))
def _sample(loss: Loss, count: int, problem: Problem, point: Point, key: PRNGKeyArray) -> Array:
    keys = jax.random.split(jax.random.fold_in(key, 2**32 - 1), count)
    return jax.lax.map(lambda each: loss(problem, point, each), keys)


@partial(jax.jit, static_argnums=0)
def _along_last_half(
    objective: Objective, problem: Problem, point: Point, halfway: Vector, key: PRNGKeyArray
) -> Float[Array, "3 samples"]:
    """The loss just before, at and just beyond the last point, on the line from the halfway one."""
    vector, restore = objective.flatten(point)

    def at(shift: Array) -> Array:
        return _sample(
            objective.loss, FINAL_SAMPLES, problem, restore(vector + shift * (vector - halfway)), key
        )

    return jax.lax.map(at, NUDGE * jnp.arange(-1.0, 2.0))


def _mean_and_error(samples: np.ndarray) -> tuple[float, float]:
    finite = samples[np.isfinite(samples)]
    if len(finite) < (1 - WORRYING_FAILURES) * len(samples):
        return np.inf, np.inf
    return finite.mean(), finite.std() / np.sqrt(len(finite))


def _adam_warnings(nearby: np.ndarray, tolerance: float) -> list[str]:
    """Would carrying on as far again lower the loss?

    The curve of losses cannot tell: it falls with the step size even around a minimum.
    """
    with np.errstate(invalid="ignore"):
        gain, error = _mean_and_error((nearby[0] - nearby[2]) / (2 * NUDGE))
    if np.isinf(gain):
        return [f"{UNSTABLE} Lower `method.learning_rate`, or raise `model.noise`."]
    return [UNFINISHED] if gain > tolerance + 2 * error else []


def _lbfgs_warnings(search: Search) -> list[str]:
    if search.blocked and not search.at.barrier:
        return [f"{UNSTABLE} Try a larger `model.noise`, or other starting values."]
    return [] if search.done else [UNFINISHED]


def judge(
    problem: Problem, objectives: list[Objective], point: dict[str, Any], searches: tuple, key: PRNGKeyArray
) -> Outcome:
    """The outcome of one start, from its optimiser's states."""
    warnings, loss, error, barrier = [], 0.0, 0.0, 0.0
    for objective, search in zip((each for each in objectives if each.free), searches, strict=True):
        if objective.stochastic:
            nearby = np.asarray(_along_last_half(objective, problem, point, search.halfway, key))
            (loss, error), barrier = _mean_and_error(nearby[1]), search.barrier
            warnings += (
                _adam_warnings(nearby, objective.tolerance) if search.gradients > FEWEST else [UNFINISHED]
            )
        else:
            barrier = search.at.barrier
            loss, error = (search.at.value - barrier if np.isfinite(search.at.value) else np.inf), 0.0
            warnings += _lbfgs_warnings(search)
        warnings += [SINGULAR] if barrier else []
    if not (last := objectives[-1]).free:
        count = FINAL_SAMPLES if last.stochastic else 1
        loss, error = _mean_and_error(np.asarray(_sample(last.loss, count, problem, point, key)))
    gradients = sum(int(search.gradients) for search in searches)
    return Outcome(
        point, float(loss), float(error), float(barrier), gradients, tuple(dict.fromkeys(warnings))
    )


@partial(jax.jit, static_argnums=(0, 1))
def _curve_point(objective: Objective, name: str, problem: Problem, point: Point, key: PRNGKeyArray) -> tuple:
    loss = _sample(objective.loss, CURVE_SAMPLES if objective.stochastic else 1, problem, point, key).mean()
    if objective.condition is not None:
        loss = jnp.where(objective.condition(problem, point, key) < HOPELESS_CONDITION, loss, jnp.nan)
    hyper = problem.model.at({name: point[name]}).learned_hypers()[name]
    return hyper().reshape(()), loss


def loss_curve(
    problem: Problem, objectives: list[Objective], point: dict[str, Any], key: PRNGKeyArray
) -> dict[str, np.ndarray]:
    """The loss around the estimate of the only learned hyperparameter, where it can be computed."""
    hypers = problem.model.learned_hypers()
    objective = next((each for each in reversed(objectives) if hypers.keys() & each.free), None)
    if objective is None or sum(hyper.value.size for hyper in hypers.values()) != 1:
        return {}
    ((name, hyper),) = hypers.items()

    def at(shift: float) -> tuple[np.ndarray, np.ndarray]:
        moved = point | {name: np.asarray(point[name] + shift)}
        return jax.device_get(_curve_point(objective, name, problem, moved, key))

    values, losses = np.array(on_all_cores(at, CURVE_GRID)).T
    finite = np.isfinite(losses)
    return {f"hyperparameter/{hyper.name}": values[finite], "loss": losses[finite]}
