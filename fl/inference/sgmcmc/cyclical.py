"""Cyclical stochastic-gradient MCMC: the step falls from its peak to zero, and there a draw is kept.

Warm-up has the stages of `fl.inference.mcmc.warm_start`. Its second half measures the curvature and gradient
noise that fix the peak step for all the draws. The dynamics act on the weights divided by their scales.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from fl.errors import NumericalError
from fl.gaussian import Scalar
from fl.inference.chains import advance_chains, init_chains
from fl.inference.mcmc.warm_start import (
    Batch,
    CycleSteps,
    Flat,
    Stages,
    climb,
    first_moments,
    log_terms,
    preconditioner,
)
from fl.inference.mcmc.weight_sampler import WeightSampler, starting_weights, weight_records, wrapped
from fl.inference.method import Problem, Progress, Records
from fl.inference.sgmcmc.step_rule import Landscape, cosine_decay, survey
from fl.inference.weight_space import Weights, minibatch, takes_minibatches
from fl.models import Offer
from fl.options import Count, Natural, Positive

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
    scales: Flat
    momentum: Flat
    moments: optax.ScaleByAdamState


@dataclass(frozen=True)
class Estimate:
    """The log density as one minibatch sees it."""

    terms: Callable[[Flat], tuple[Scalar, Float[Array, " rows"]]]
    """The log prior, and each row's log-likelihood."""
    factor: float
    """The number of rows that each stands for."""

    def __call__(self, position: Flat) -> Scalar:
        prior, rows = self.terms(position)
        return prior + self.factor * rows.sum()


@dataclass(frozen=True)
class Cycle(ABC):
    """One cycle of a chain. A subclass gives the dynamics."""

    batch_size: int

    @abstractmethod
    def pace(self, landscape: Landscape, settings: Settings) -> Pace: ...

    @abstractmethod
    def move(
        self, key: PRNGKeyArray, position: Flat, momentum: Flat, estimate: Estimate, pace: Pace
    ) -> tuple[Flat, Flat, Scalar]:
        """The next position and momentum, and the log density met on the way."""

    def first_momentum(
        self, key: PRNGKeyArray, position: Flat, momentum: Flat, estimate: Estimate, pace: Pace
    ) -> Flat:
        """With which a cycle begins, given the one with which the last ended."""
        return momentum

    def batch(self, problem: Problem, key: PRNGKeyArray) -> Batch:
        return minibatch(problem, key, self.batch_size)

    def __call__(
        self, shared: tuple[Problem, Settings], state: State, key: PRNGKeyArray, number: Array
    ) -> tuple[State, dict[str, Array]]:
        problem, settings = shared
        stages = Stages.of(settings.warmup)

        def optimise() -> tuple[State, Array]:
            span = number, stages.optimised, settings.steps
            weights, moments = climb(problem, self.batch_size, state.weights, state.moments, key, *span)
            return state._replace(weights=weights, moments=moments), jnp.ones((), bool)

        def sample() -> tuple[State, Array]:
            tune_key, cycle_key = jax.random.split(key)
            tune = partial(self._tuned, problem, settings, state, tune_key, number)
            tuned = jax.lax.cond(number <= stages.tuned, tune, lambda: state)
            return self._cycle(problem, settings, tuned, cycle_key)

        optimising = number < stages.optimised
        state, stable = jax.lax.cond(optimising, optimise, sample)
        tuning = {"curvature": state.landscape.curvature, **self._pace(state, settings)._asdict()}
        record = {name: jnp.where(optimising, jnp.nan, v) for name, v in tuning.items() if v is not None}
        caution = state.caution * jnp.where(stable | (number >= stages.tuned), 1, CAUTION)
        state = state._replace(weights=wrapped(problem, state.weights), caution=caution)
        return state, weight_records(state.weights) | record | {"divergent": ~stable}

    def _pace(self, state: State, settings: Settings) -> Pace:
        return self.pace(Landscape(*(state.caution * value for value in state.landscape)), settings)

    def _estimate(self, problem: Problem, state: State, key: PRNGKeyArray) -> Estimate:
        batch, unravel = self.batch(problem, key), ravel_pytree(state.weights)[1]
        factor = len(problem.x) / max(len(batch[0]), 1)
        return Estimate(lambda position: log_terms(problem, unravel(state.scales * position), batch), factor)

    def _tuned(
        self, problem: Problem, settings: Settings, state: State, key: PRNGKeyArray, number: Array
    ) -> State:
        scale_key, survey_key, momentum_key = jax.random.split(key, 3)
        earlier = number - Stages.of(settings.warmup).preconditioned
        # The user's step is one in the weights themselves.
        scales = jax.lax.cond(
            (earlier <= 0) & (settings.step_size == 0),
            lambda: preconditioner(problem, state.weights, partial(self.batch, problem), scale_key),
            lambda: state.scales,
        )
        state = state._replace(scales=scales)

        def gradient(position: Flat, key: PRNGKeyArray) -> Flat:
            return jax.grad(self._estimate(problem, state, key))(position)

        found = survey(gradient, ravel_pytree(state.weights)[0] / scales, survey_key)
        return state._replace(
            landscape=_pooled(state.landscape, found, earlier),
            # Accidents on the way to the posterior say nothing of the posterior itself.
            caution=jnp.where(earlier == 0, 1, state.caution),
            # New momenta bring the chain to its temperature sooner than friction would.
            momentum=jax.random.normal(momentum_key, scales.shape),
        )

    def _cycle(
        self, problem: Problem, settings: Settings, state: State, key: PRNGKeyArray
    ) -> tuple[State, Array]:
        """The state after a cycle, and whether that was stable. If not, it is undone."""
        (start, unravel), pace = ravel_pytree(state.weights), self._pace(state, settings)
        momentum_key, key = jax.random.split(key)

        def body(step: Array, carry: tuple) -> tuple:
            position, momentum, first, lowest = carry
            batch_key, noise_key = jax.random.split(jax.random.fold_in(key, step))
            estimate = self._estimate(problem, state, batch_key)
            now = pace._replace(step_size=pace.step_size * cosine_decay(step, settings.steps))
            position, momentum, value = self.move(noise_key, position, momentum, estimate, now)
            return position, momentum, jnp.where(step == 0, value, first), jnp.minimum(lowest, value)

        position, opening_key = start / state.scales, jax.random.fold_in(momentum_key, 1)
        opening = self._estimate(problem, state, opening_key)
        momentum = self.first_momentum(opening_key, position, state.momentum, opening, pace)
        carry = position, momentum, jnp.zeros(()), jnp.full((), jnp.inf)
        end, momentum, first, lowest = jax.lax.fori_loop(
            jnp.zeros_like(settings.steps), settings.steps, body, carry
        )
        # Learned noise can absorb an instability before it overflows, so a deep fall counts too.
        stable = jnp.isfinite(end + momentum).all() & (
            lowest > first - 1000 - 10 * (abs(first) + problem.y.size)
        )
        return state._replace(
            weights=unravel(jnp.where(stable, state.scales * end, start)),
            momentum=jnp.where(stable, momentum, jax.random.normal(momentum_key, start.shape)),
        ), stable


def _pooled(known: Landscape, found: Landscape, earlier: Array) -> Landscape:
    """The largest curvature and the mean noise over this survey and the `earlier` ones that count."""
    share = 1 / (jnp.maximum(earlier, 0) + 1)
    curvature = jnp.maximum(found.curvature, jnp.where(earlier > 0, known.curvature, 0))
    return Landscape(curvature, (1 - share) * known.noise + share * found.noise)


def _init(problem: Problem, key: PRNGKeyArray) -> State:
    weights = starting_weights(problem, key)
    ones, landscape = jnp.ones_like(ravel_pytree(weights)[0]), Landscape(jnp.zeros(()), jnp.zeros(()))
    momentum = jax.random.normal(jax.random.fold_in(key, 2), ones.shape)
    return State(weights, landscape, jnp.ones(()), ones, momentum, first_moments(weights))


class CyclicalSampler(WeightSampler):
    """A sampler that takes one cycle of minibatch steps for each warm-up iteration or draw."""

    warmup: Natural = 40
    cycle_steps: CycleSteps = 1000
    batch_size: Count = 128
    learning_rate: Positive | None = None

    needs = frozenset({Offer.DIFFERENTIABLE, Offer.READOUT, Offer.BAYESIAN})
    advice = "raise `method.cycle_steps` or `method.batch_size`, or use `method=HMC()`"
    added_state = ("scales", "momentum", "moments")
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
        optimised = Stages.of(self.warmup).optimised
        curvatures = records["curvature"][:, max(optimised - start, 0) :]
        if not np.isfinite(curvatures).all():
            raise NumericalError(
                f"the gradients of {self.name} overflow at its starting point; "
                "raise `model.noise`, or narrow the priors of what is learned"
            )
        early = records["divergent"][:, : max(max(self.warmup, optimised + 1) - start, 0)]
        if self.learning_rate and early.any():
            raise NumericalError(
                f"{self.name} diverged, because `method.learning_rate` is too large for a "
                f"curvature of {curvatures.max():.2g}; lower it, or leave it out to have it derived"
            )
