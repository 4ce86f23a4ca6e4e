"""Where an optimiser ended, and whether that is a minimum."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fl.backend import on_all_cores
from fl.inference.guards import HOPELESS_CONDITION
from fl.inference.lbfgs import Search
from fl.inference.method import Problem
from fl.inference.objective import Loss, Objective, Point
from fl.models import Hyper

FINAL_SAMPLES = 512
"""Of a stochastic loss at the last point. Every start gets the same keys, so they compare closely."""
CURVE_SAMPLES = 16
CURVE_GRID = np.linspace(-1.25, 1.25, 41)
"""Logarithms of a hyperparameter's ratio to its estimate."""
WORRYING_FAILURES = 0.01

SINGULAR = (
    "Not converged: the loss goes on falling towards a covariance that is singular in float64, so the fit "
    "stopped short of it. Noiseless or overfitted data do this; fix --model.noise at a small positive value."
)
UNFINISHED = "Not converged: the loss was still falling at the last step. Raise --inference.steps."
UNSTABLE = "Not converged: the loss was not finite near the last point."


class Outcome(NamedTuple):
    point: dict[str, Any]
    loss: float
    """Of the last objective."""
    error: float
    """The standard error of a stochastic loss."""
    barrier: float
    gradients: int
    doubts: tuple[str, ...]


@partial(jax.jit, static_argnums=(0, 1))
def _sample(loss: Loss, count: int, problem: Problem, point: Point, key: PRNGKeyArray) -> Array:
    keys = jax.random.split(jax.random.fold_in(key, 2**32 - 1), count)
    return jax.lax.map(lambda each: loss(problem, point, each), keys)


def _adam_doubts(losses: np.ndarray, tolerance: float) -> list[str]:
    """Compare the last eighth of the steps with the eighth a quarter before it."""
    if len(losses) < 64:
        return [UNFINISHED]
    eighths = np.array_split(losses, 8)
    if np.mean(~np.isfinite(np.concatenate(eighths[5:]))) > WORRYING_FAILURES:
        return [f"{UNSTABLE} Lower --inference.learning-rate, or raise --model.noise."]
    before, after = (part[np.isfinite(part)] for part in (eighths[5], eighths[7]))
    error = np.sqrt(before.var() / len(before) + after.var() / len(after))
    return [UNFINISHED] if before.mean() - after.mean() > tolerance + 3 * error else []


def _lbfgs_doubts(search: Search) -> list[str]:
    if search.blocked and not search.at.barrier:
        return [f"{UNSTABLE} Try a larger --model.noise, or other starting values."]
    return [] if search.done else [UNFINISHED]


def judge(
    problem: Problem,
    objectives: list[Objective],
    point: dict[str, Any],
    searches: tuple,
    losses: np.ndarray,
    key: PRNGKeyArray,
) -> Outcome:
    """The outcome of one start, from its optimiser's states and the loss at each step."""
    doubts, barrier, last = [], 0.0, objectives[-1]
    for objective, search in zip((each for each in objectives if each.free), searches, strict=True):
        if objective.stochastic:
            doubts += _adam_doubts(losses[-search.gradients :], objective.tolerance)
        else:
            doubts += _lbfgs_doubts(search)
        barrier = float((search if objective.stochastic else search.at).barrier)
        doubts += [SINGULAR] if barrier else []
    if last.free and not last.stochastic:
        loss, error = searches[-1].at.value - barrier, 0.0
    else:
        values = np.asarray(_sample(last.loss, FINAL_SAMPLES if last.stochastic else 1, problem, point, key))
        with np.errstate(invalid="ignore"):
            loss, error = values.mean(), values.std() / np.sqrt(len(values))
    gradients = sum(int(search.gradients) for search in searches)
    return Outcome(point, float(loss), float(error), barrier, gradients, tuple(dict.fromkeys(doubts)))


@partial(jax.jit, static_argnums=(0, 1))
def _curve_point(objective: Objective, name: str, problem: Problem, point: Point, key: PRNGKeyArray) -> tuple:
    loss = _sample(objective.loss, CURVE_SAMPLES if objective.stochastic else 1, problem, point, key).mean()
    if objective.condition is not None:
        loss = jnp.where(objective.condition(problem, point, key) < HOPELESS_CONDITION, loss, jnp.nan)
    hyper = problem.model.at({name: point[name]}).latents()[name]
    assert isinstance(hyper, Hyper)
    return hyper().reshape(()), loss


def loss_curve(
    problem: Problem, objectives: list[Objective], point: dict[str, Any], key: PRNGKeyArray
) -> dict[str, np.ndarray]:
    """The loss around the estimate of the only learned hyperparameter, where it can be computed."""
    hypers = {name: latent for name, latent in problem.model.latents().items() if isinstance(latent, Hyper)}
    objective = next((each for each in reversed(objectives) if hypers.keys() & each.free), None)
    if objective is None or sum(hyper.value.size for hyper in hypers.values()) != 1:
        return {}
    ((name, hyper),) = hypers.items()

    def at(shift: float) -> tuple[Array, Array]:
        moved = point | {name: np.asarray(point[name] + shift)}
        return jax.device_get(_curve_point(objective, name, problem, moved, key))

    values, losses = np.array(on_all_cores(at, CURVE_GRID)).T
    finite = np.isfinite(losses)
    return {f"hyperparameter/{hyper.name}": values[finite], "loss": losses[finite]}
