"""Microcanonical Langevin Monte Carlo (Robnik et al. 2023) from an optimised ensemble (Sommer et al. 2025).

The integrator and the refreshment of the velocity are BlackJAX's. Its tuning is one scan that cannot be
stopped, so the same two rules are applied here an iteration at a time: the step ε is set by the variance of
the energy's error, and the distance L over which the velocity is forgotten is the posterior's size.
"""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.adaptation.mass_matrix import WelfordAlgorithmState, welford_algorithm
from blackjax.mcmc import integrators
from blackjax.util import generate_unit_vector
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from fl.errors import InputError, NumericalError
from fl.gaussian import Scalar
from fl.inference.chains import advance_chains, init_chains
from fl.inference.mcmc.diagnostics import DIVERGENCE
from fl.inference.mcmc.warm_start import CycleSteps, Flat, Stages, climb, first_moments, preconditioner
from fl.inference.mcmc.weight_sampler import WeightSampler, starting_weights, weight_records, wrapped
from fl.inference.method import Problem, Progress, Records
from fl.inference.posterior import Posterior
from fl.inference.weight_space import Weights, count_weights, log_joint, minibatch
from fl.models import Offer
from fl.options import Natural, Positive

WARM_ROWS = 128
"""In a minibatch of Adam and of the preconditioner. The sampler itself reads all the rows."""
FIRST_STEP_SIZE = 0.01
REFRESHMENTS = 8
"""Over a distance L. A refreshment at every step would cost as much as a small network's gradient."""
WORRYING_EXCESS = 10.0
"""Of the energy's variance in the draws over its target."""
APPROXIMATE = (
    "mclmc is approximate: nothing corrects its steps, and all its chains can miss the same mode, so a good "
    "R-hat does not show that it is right. Check it against `method=HMC()`."
)

_no_spread, _observe, _ = welford_algorithm(is_diagonal_matrix=True)


class Settings(NamedTuple):
    warmup: Any
    steps: Any
    energy_variance: Any


class Tuning(NamedTuple):
    scales: Flat
    log_step: Scalar
    mean_log_step: Scalar
    """Over the last stage of warm-up. The draws use this one."""
    spread: WelfordAlgorithmState
    """Of the weights divided by their scales, over that stage."""
    length: Scalar


class State(NamedTuple):
    weights: Weights
    velocity: Flat
    tuning: Tuning
    moments: optax.ScaleByAdamState


class Errors(NamedTuple):
    energy_variance: Scalar
    """The mean square of a step's error in the energy, per weight."""
    refused: Scalar
    """The share of the steps that diverged."""


def _init(problem: Problem, key: PRNGKeyArray) -> State:
    weights_key, velocity_key = jax.random.split(key)
    weights, ones = starting_weights(problem, weights_key), jnp.ones(count_weights(problem))
    log_step = jnp.log(FIRST_STEP_SIZE * ones[0])
    tuning = Tuning(ones, log_step, log_step, _no_spread(len(ones)), jnp.linalg.norm(ones))
    return State(weights, generate_unit_vector(velocity_key, ones), tuning, first_moments(weights))


def _travel(
    problem: Problem, settings: Settings, state: State, key: PRNGKeyArray, tuned_for: Array, warming: Array
) -> tuple[State, Errors]:
    """One iteration's steps. While `warming`, each changes ε, by less the longer it has been `tuned_for`."""
    (start, unravel), tuning = ravel_pytree(state.weights), state.tuning

    def log_density(position: Flat) -> Scalar:
        return log_joint(problem, unravel(tuning.scales * position))

    integrate = integrators.isokinetic_mclachlan(log_density)
    first = jnp.where(warming, tuning.log_step, tuning.mean_log_step)
    period = jnp.clip(tuning.length / (REFRESHMENTS * jnp.exp(first)), 1, settings.steps).astype(int)

    def body(step: Array, carry: tuple) -> tuple:
        point, log_step, errors = carry
        step_size = jnp.exp(log_step)

        def refreshed() -> Flat:
            distance = jnp.minimum(jnp.minimum(period, settings.steps - step) * step_size, tuning.length)
            noise_key = jax.random.fold_in(key, step)
            return integrators.partially_refresh_momentum(point.momentum, noise_key, distance, tuning.length)

        point = point._replace(momentum=jax.lax.cond(step % period == 0, refreshed, lambda: point.momentum))
        moved, kinetic_change = integrate(point, step_size)
        error = kinetic_change - (moved.logdensity - point.logdensity)
        sound = abs(error) < DIVERGENCE
        point = optax.tree.where(sound, moved, point._replace(momentum=-point.momentum))
        variance = jnp.where(sound, error, DIVERGENCE) ** 2 / len(start)
        # The variance grows as ε⁶, so this is Robbins and Monro's search for the ε that gives its target.
        gain = (1 + tuned_for * settings.steps + step) ** -0.6 / 6
        change = jnp.maximum(gain * (1 - variance / settings.energy_variance), -0.5)
        log_step = jnp.where(warming, jnp.minimum(log_step + change, jnp.log(len(start)) / 2), log_step)
        return point, log_step, Errors(errors.energy_variance + sound * variance, errors.refused + ~sound)

    point = integrators.new_integrator_state(log_density, start / tuning.scales, state.velocity)
    carry = point, first, Errors(jnp.zeros(()), jnp.zeros(()))
    point, log_step, errors = jax.lax.fori_loop(jnp.zeros_like(settings.steps), settings.steps, body, carry)
    weights = wrapped(problem, unravel(tuning.scales * point.position))
    state = State(weights, point.momentum, tuning._replace(log_step=log_step), state.moments)
    return state, Errors(*(total / settings.steps for total in errors))


def _observed(tuning: Tuning, weights: Weights, counts: Array, last: Array) -> Tuning:
    """The tuning after a warm-up iteration, which `counts` if it is in the last stage."""
    observed = _observe(tuning.spread, ravel_pytree(weights)[0] / tuning.scales)
    spread = optax.tree.where(counts, observed, tuning.spread)
    seen = jnp.maximum(spread.sample_size, 1)
    mean_log_step = tuning.mean_log_step + (tuning.log_step - tuning.mean_log_step) / seen
    size = jnp.sqrt(spread.m2.sum() / seen)
    length = jnp.where(last & (size > 0), size, tuning.length)
    return tuning._replace(mean_log_step=mean_log_step, spread=spread, length=length)


def _iteration(
    shared: tuple[Problem, Settings], state: State, key: PRNGKeyArray, number: Array
) -> tuple[State, dict[str, Array]]:
    problem, settings = shared
    stages, (scale_key, travel_key) = Stages.of(settings.warmup), jax.random.split(key)

    def optimise() -> tuple[State, Errors]:
        span = number, stages.optimised, settings.steps
        weights, moments = climb(problem, WARM_ROWS, state.weights, state.moments, key, *span)
        return state._replace(weights=weights, moments=moments), Errors(jnp.full((), jnp.nan), jnp.zeros(()))

    def rescaled() -> Flat:
        return preconditioner(
            problem, state.weights, lambda key: minibatch(problem, key, WARM_ROWS), scale_key
        )

    def sample() -> tuple[State, Errors]:
        warming, settling = number < stages.tuned, number >= stages.preconditioned
        scales = jax.lax.cond(settling, lambda: state.tuning.scales, rescaled)
        tuned_for = number - jnp.where(settling, stages.preconditioned, stages.optimised)
        start = state._replace(tuning=state.tuning._replace(scales=scales))
        end, errors = _travel(problem, settings, start, travel_key, tuned_for, warming)
        observed = _observed(end.tuning, end.weights, settling, number == stages.tuned - 1)
        return end._replace(tuning=optax.tree.where(warming, observed, state.tuning)), errors

    state, errors = jax.lax.cond(number < stages.optimised, optimise, sample)
    return state, weight_records(state.weights) | {
        "step_size": jnp.exp(state.tuning.mean_log_step),
        "decoherence_length": state.tuning.length,
        "energy_variance": errors.energy_variance,
        "divergent": errors.refused > 0,
    }


class MCLMC(WeightSampler):
    """Microcanonical Langevin Monte Carlo on all the weights, with each chain started from its own Adam fit.

    The weights move at unit speed, and the gradient of all the rows turns their direction. No step is tested
    for acceptance, so **the draws are approximate, and a good R-hat does not show that they are right**. It
    also takes the options of `Sampler`, with 200 iterations of warm-up unless given.

    Parameters
    ----------
    cycle_steps
        Steps in an iteration, each of which takes two gradients. Each iteration gives one draw.
    energy_variance
        The variance per weight of a step's error in the energy, at which warm-up aims. Less gives shorter
        steps and less bias.
    precision
        The arithmetic of the chains. Monitors and predictions are in float64.

    Examples
    --------
    >>> fl.inference.MCLMC(chains=8).cycle_steps
    50
    """

    warmup: Natural = 200
    cycle_steps: CycleSteps = 50
    energy_variance: Positive = 5e-5
    precision: Literal["float64", "float32"] = "float64"

    name = "mclmc"
    needs = frozenset({Offer.DIFFERENTIABLE, Offer.READOUT, Offer.BAYESIAN})
    advice = "raise `method.cycle_steps`, or use `method=HMC()`, which is exact and can jump between modes"

    def derived(self) -> dict[str, Any]:
        if count_weights(self.problem) < 2:
            raise InputError(
                "mclmc turns a direction, which takes at least two weights, and this model has one; "
                "raise `model.width`, or use `method=NUTS()`"
            )
        return super().derived()

    def initial_state(self) -> State:
        return init_chains(_init, self.problem, self.key, self.chains)

    def sample(self, progress: Progress, count: int) -> tuple[Any, Records]:
        settings = Settings(
            np.int64(self.warmup), np.int64(self.cycle_steps), np.float64(self.energy_variance)
        )
        shared, float32 = (self.problem, settings), self.precision == "float32"
        state, records = advance_chains(
            _iteration, shared, progress.state, self.key, progress.step, count, float32=float32
        )
        if not np.isfinite(state.tuning.scales).all():
            raise NumericalError(
                "the gradients of mclmc overflow at its starting point; "
                "raise `model.noise`, or narrow the priors of what is learned"
            )
        return state, records

    def finish(self, progress: Progress) -> Posterior:
        posterior, warnings = super().finish(progress), []
        if (excess := posterior.metrics["mcmc/energy_variance"] / self.energy_variance) > WORRYING_EXCESS:
            warnings.append(
                f"Not converged: the energy's variance is {excess:.0f} times what warm-up aimed at, so the "
                "steps are too long for where the chains went. Raise `method.warmup`, or lower "
                "`method.energy_variance`."
            )
        converged = posterior.converged and not warnings
        return replace(posterior, converged=converged, warnings=(*posterior.warnings, *warnings, APPROXIMATE))
