"""The No-U-Turn sampler on all weights, with Stan's windowed adaptation of its step and diagonal metric."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import blackjax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.adaptation.mass_matrix import MassMatrixAdaptationState, mass_matrix_adaptation
from blackjax.adaptation.staged_adaptation import build_schedule
from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from pydantic import Field

from fl.gaussian import Scalar
from fl.inference.chains import advance_chains, init_chains
from fl.inference.mcmc.weight_sampler import WeightSampler, starting_weights, weight_records, wrapped
from fl.inference.method import Problem, Progress, Records
from fl.inference.posterior import Posterior
from fl.inference.weight_space import Weights, count_weights, log_joint
from fl.models import Offer
from fl.options import Count

TARGET_ACCEPTANCE = 0.8
FIRST_STEP_SIZE = 0.1
WORRYING_SATURATION = 0.1

_start_averaging, _average, _averaged = dual_averaging_adaptation(TARGET_ACCEPTANCE)
_start_metric, _observe, _close_window = mass_matrix_adaptation(is_diagonal_matrix=True)


class Tuning(NamedTuple):
    averaging: DualAveragingAdaptationState
    metric: MassMatrixAdaptationState


class State(NamedTuple):
    weights: Weights
    tuning: Tuning


def _init(problem: Problem, key: PRNGKeyArray) -> State:
    averaging = _start_averaging(FIRST_STEP_SIZE)._replace(log_step_size_avg=np.log(FIRST_STEP_SIZE))
    return State(starting_weights(problem, key), Tuning(averaging, _start_metric(count_weights(problem))))


def _adapt(
    tuning: Tuning, position: Float[Array, " weights"], acceptance: Scalar, stage: Bool[Array, " 2"]
) -> Tuning:
    in_window, window_ends = stage
    averaging = _average(tuning.averaging, acceptance)
    metric = optax.tree.where(in_window, _observe(tuning.metric, position), tuning.metric)
    restarted = Tuning(_start_averaging(_averaged(averaging)), _close_window(metric))
    return optax.tree.where(window_ends, restarted, Tuning(averaging, metric))


@dataclass(frozen=True)
class _Transition:
    depth: int

    def __call__(
        self, shared: tuple, state: State, key: PRNGKeyArray, number: Array
    ) -> tuple[State, dict[str, Array]]:
        (problem, schedule, warmup), (weights, tuning) = shared, state
        position, unravel = ravel_pytree(weights)

        def log_density(flat: Array) -> Array:
            return log_joint(problem, unravel(flat))

        warming = number < warmup
        step_size = jnp.where(warming, jnp.exp(tuning.averaging.log_step_size), _averaged(tuning.averaging))
        start = blackjax.nuts.init(position, log_density)
        end, info = blackjax.nuts.build_kernel()(
            key, start, log_density, step_size, tuning.metric.inverse_mass_matrix, self.depth
        )
        # Left to wander, phases would inflate the variances that make the metric.
        weights = wrapped(problem, unravel(end.position))
        stage = schedule[jnp.minimum(number, warmup)]
        adapted = _adapt(tuning, ravel_pytree(weights)[0], info.acceptance_rate, stage)
        return State(weights, optax.tree.where(warming, adapted, tuning)), weight_records(weights) | {
            "acceptance": info.acceptance_rate,
            "divergent": info.is_divergent,
            "step_size": step_size,
            "leapfrog_steps": info.num_integration_steps,
            "saturated": ~(info.is_turning | info.is_divergent),
        }


class NUTS(WeightSampler):
    """The No-U-Turn sampler on p(θ, v | y), with the readout v sampled like any other weight.

    It is exact in the limit, and a check on `HMC`, which is far faster. It also takes the options of
    `Sampler`, with 500 draws unless given.

    Parameters
    ----------
    tree_depth
        The most times that a trajectory is doubled.

    Examples
    --------
    >>> fl.inference.NUTS(tree_depth=8).draws
    500
    """

    draws: Count = 500
    tree_depth: Annotated[int, Field(ge=1, le=20)] = 10

    name = "nuts"
    needs = frozenset({Offer.DIFFERENTIABLE, Offer.UNKNOWNS, Offer.BAYESIAN})
    advice = (
        "use `method=HMC()`, which integrates the readout out and can jump between modes, "
        "or resume with more `method.draws`"
    )

    @cached_property
    def _schedule(self) -> Bool[np.ndarray, "steps 2"]:
        """For each warm-up step, and one more: is it in a window of the metric, and does it end one?"""
        stages = np.asarray(build_schedule(self.warmup), bool).reshape(-1, 2)
        # A round length lets runs with different warm-ups share one program.
        return np.pad(stages, ((0, 1024 - len(stages) % 1024), (0, 0)))

    def initial_state(self) -> State:
        return init_chains(_init, self.problem, self.key, self.chains)

    def sample(self, progress: Progress, count: int) -> tuple[Any, Records]:
        shared = self.problem, self._schedule, np.int64(self.warmup)
        step = _Transition(self.tree_depth)
        return advance_chains(step, shared, progress.state, self.key, progress.step, count)

    def finish(self, progress: Progress) -> Posterior:
        posterior = super().finish(progress)
        if (saturated := posterior.metrics["mcmc/saturated"]) <= WORRYING_SATURATION:
            return posterior
        warning = (
            f"{saturated:.0%} of trajectories were cut short at depth {self.tree_depth}, which "
            "slows mixing. Raise `method.tree_depth`, or use `method=HMC()`."
        )
        return replace(posterior, warnings=(*posterior.warnings, warning))
