"""Cyclical stochastic-gradient MCMC: the step falls from its peak to zero, and there a draw is kept.

The first half of warm-up runs hot, to reach the posterior from a prior draw. The second half measures the
curvature and gradient noise that fix the peak step for all the draws.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from fl.errors import NumericalError
from fl.gaussian import Scalar
from fl.inference.chains import advance_chains, init_chains
from fl.inference.mcmc.weight_sampler import WeightSampler, starting_weights, weight_records, wrapped
from fl.inference.method import Problem, Progress, Records
from fl.inference.sgmcmc.step_rule import HEAT, Flat, Landscape, cosine_decay, survey
from fl.inference.weight_space import Weights, log_joint_estimate, minibatch, takes_minibatches
from fl.models import Offer
from fl.options import Count, Natural, Positive

CycleSteps = Annotated[int, Field(ge=2, lt=2**31)]

FIRST_HEAT_PER_NAT = 3e-4
"""Of misfit. Much hotter, and the misfit that the heat causes would pass for noise in the data."""
CAUTION = 4.0
"""A warm-up cycle that diverges multiplies the assumed curvature and noise by this."""


class Pace(NamedTuple):
    step_size: Scalar
    """At the peak of a cycle."""
    friction: Scalar | None = None


class Settings(NamedTuple):
    warmup: Any
    steps: Any
    step_size: Any
    """The user's peak step, or 0."""


class State(NamedTuple):
    weights: Weights
    landscape: Landscape
    caution: Scalar


Slope = Callable[[Flat], tuple[Scalar, Flat]]
"""One minibatch's log density and gradient."""


@dataclass(frozen=True)
class Cycle(ABC):
    """One cycle of a chain. A subclass gives the dynamics."""

    batch_size: int

    @abstractmethod
    def pace(self, landscape: Landscape, settings: Settings, heat: Scalar) -> Pace: ...

    @abstractmethod
    def move(
        self, key: PRNGKeyArray, position: Flat, momentum: Flat, slope: Slope, pace: Pace
    ) -> tuple[Flat, Flat, Scalar]:
        """The next position and momentum, and the log density met on the way."""

    def __call__(
        self, shared: tuple[Problem, Settings], state: State, key: PRNGKeyArray, number: Array
    ) -> tuple[State, dict[str, Array]]:
        problem, settings = shared
        start, unravel = ravel_pytree(state.weights)
        survey_key, cycle_key = jax.random.split(key)

        def log_density(position: Flat, key: PRNGKeyArray) -> Scalar:
            return log_joint_estimate(problem, unravel(position), minibatch(problem, key, self.batch_size))

        def surveyed() -> Landscape:
            found = survey(jax.grad(log_density), start, survey_key)
            return _pooled(state.landscape, found, number - settings.warmup // 2)

        landscape = jax.lax.cond(number <= settings.warmup, surveyed, lambda: state.landscape)
        # Accidents on the way to the posterior say nothing of the posterior itself.
        caution = jnp.where(number == settings.warmup // 2, 1, state.caution)
        assumed = Landscape(caution * landscape.curvature, caution * landscape.noise)
        first = log_density(start, survey_key)
        misfit = abs(first) + problem.y.size
        pace = self.pace(assumed, settings, _heat(number, settings.warmup, misfit))
        end, lowest = self._run(cycle_key, log_density, start, pace, settings.steps)
        # Learned noise can absorb an instability before it overflows, so a deep fall counts too.
        stable = jnp.isfinite(end).all() & (lowest > first - 1000 - 10 * misfit)
        weights = wrapped(problem, unravel(jnp.where(stable, end, start)))
        caution *= jnp.where(stable | (number >= settings.warmup), 1, CAUTION)
        tuning = {name: value for name, value in pace._asdict().items() if value is not None}
        record = {"divergent": ~stable, "curvature": landscape.curvature, **tuning}
        return State(weights, landscape, caution), weight_records(weights) | record

    def _run(
        self, key: PRNGKeyArray, log_density: Callable, start: Flat, pace: Pace, steps: Array
    ) -> tuple[Flat, Scalar]:
        """The last position, and the lowest log density on the way."""
        momentum_key, key = jax.random.split(key)

        def body(step: Array, carry: tuple) -> tuple:
            position, momentum, lowest = carry
            batch_key, noise_key = jax.random.split(jax.random.fold_in(key, step))
            slope = jax.value_and_grad(lambda at: log_density(at, batch_key))
            now = pace._replace(step_size=pace.step_size * cosine_decay(step, steps))
            position, momentum, value = self.move(noise_key, position, momentum, slope, now)
            return position, momentum, jnp.minimum(lowest, value)

        carry = start, jax.random.normal(momentum_key, start.shape), jnp.full((), jnp.inf)
        end, _, lowest = jax.lax.fori_loop(jnp.zeros_like(steps), steps, body, carry)
        return end, lowest


def _pooled(known: Landscape, found: Landscape, earlier: Array) -> Landscape:
    """The largest curvature and the mean noise over this survey and the `earlier` ones that count."""
    share = 1 / (jnp.maximum(earlier, 0) + 1)
    curvature = jnp.maximum(found.curvature, jnp.where(earlier > 0, known.curvature, 0))
    return Landscape(curvature, (1 - share) * known.noise + share * found.noise)


def _heat(number: Array, warmup: Array, misfit: Scalar) -> Scalar:
    """The heat allowed in a cycle. It falls geometrically over the first half of warm-up."""
    hot = jnp.maximum(warmup // 2 - number, 0) / jnp.maximum(warmup // 2, 1)
    return HEAT * jnp.maximum(FIRST_HEAT_PER_NAT * misfit / HEAT, 1) ** hot.astype(float)


def _init(problem: Problem, key: PRNGKeyArray) -> State:
    return State(starting_weights(problem, key), Landscape(jnp.zeros(()), jnp.zeros(())), jnp.ones(()))


class CyclicalSampler(WeightSampler):
    """A sampler that takes one cycle of minibatch steps for each warm-up iteration or draw."""

    warmup: Natural = 40
    cycle_steps: CycleSteps = 1000
    batch_size: Count = 128
    learning_rate: Positive | None = None

    needs = frozenset({Offer.DIFFERENTIABLE, Offer.READOUT, Offer.BAYESIAN})
    advice = "raise `method.cycle_steps` or `method.batch_size`, or use `method=HMC()`"
    cycle: ClassVar[type[Cycle]]

    def derived(self) -> dict[str, Any]:
        rows = max(len(self.problem.x), 1)
        size = min(self.batch_size, rows) if takes_minibatches(self.problem.model) else rows
        return super().derived() | {"batch_size": size}

    def initial_state(self) -> State:
        return init_chains(_init, self.problem, self.key, self.chains)

    def sample(self, progress: Progress, count: int) -> tuple[Any, Records]:
        warmup, steps = np.int64(self.warmup), np.int64(self.cycle_steps)
        shared = self.problem, Settings(warmup, steps, np.float64(self.learning_rate or 0))
        cycle = self.cycle(self.batch_size)
        state, records = advance_chains(cycle, shared, progress.state, self.key, progress.step, count)
        self._check(records, progress.step)
        return state, records

    def _check(self, records: Records, start: int) -> None:
        """Stop at once where no later cycle can mend a divergence."""
        if not np.isfinite(records["curvature"]).all():
            raise NumericalError(
                f"the gradients of {self.name} overflow at its starting point; "
                "raise `model.noise`, or narrow the priors of what is learned"
            )
        early = records["divergent"][:, : max(max(self.warmup, 1) - start, 0)]
        if self.learning_rate and early.any():
            raise NumericalError(
                f"{self.name} diverged, because `method.learning_rate` is too large for a "
                f"curvature of {records['curvature'].max():.2g}; lower it, or leave it out to have it derived"
            )
