"""Tune the collapsed sampler's step size and mass matrix during warm-up."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation
from jaxtyping import Array, ScalarLike

from fl.inference.collapsed.moves import Target, Tuning
from fl.inference.collapsed.moves.hamiltonian import continuous, swappable
from fl.models import Theta

WINDOW_ENDS = (0.1, 0.2, 0.4, 0.75)
"""As shares of the warm-up. The mass matrix is renewed at each, and only the step size adapts after."""
FEWEST_IN_WINDOW = 10
FIRST_STEP = 0.05
HYPER_STRIDE = 0.7
"""A leapfrog step of a lone hyperparameter among units, in its conditional sds."""


class Adaptation(NamedTuple):
    averaging: DualAveragingAdaptationState
    inverse_mass: Theta
    sums: Theta
    """Over the current window, of `_moments`."""
    seen: Array

    def tuning(self, warming: Array) -> Tuning:
        log_step = jnp.where(warming, self.averaging.log_step_size, self.averaging.log_step_size_avg)
        return Tuning(jnp.exp(log_step), self.inverse_mass)


def _restart(step_size: Array) -> DualAveragingAdaptationState:
    fresh = dual_averaging_adaptation(0.8)[0](step_size)
    fresh = fresh._replace(log_step_size_avg=jnp.log(step_size))
    return jax.tree.map(lambda value: jnp.asarray(value, float), fresh)


def start(target: Target, theta: Theta) -> Adaptation:
    moving = continuous(target.model, theta)
    sums = {name: jnp.zeros((4, *value.shape)) for name, value in moving.items()}
    return Adaptation(
        _restart(jnp.asarray(FIRST_STEP)), jax.tree.map(jnp.ones_like, moving), sums, jnp.zeros(())
    )


def inverse_mass(target: Target, means: Array) -> Array:
    """1/E[gradient²] is an entry's variance given all the others, which is what limits the step.

    `means` are those of θ, θ² and the squared gradient.
    Where θ holds hyperparameters alone, its geometric mean with the marginal variance does better.
    """
    mean, square, curvature = means
    if continuous(target.model, target.model.theta()).keys() <= target.model.learned_hypers().keys():
        return jnp.sqrt((jnp.maximum(square - mean**2, 0) + 1e-8) / (curvature + 1e-8))
    if curvature.ndim == 2:
        # Units trade places, so they share their masses.
        curvature = jnp.broadcast_to(curvature.mean(0, keepdims=True), curvature.shape)
    return 1 / (curvature + 0.1)


def _moments(theta: Array, gradient: Array) -> Array:
    return jnp.stack([theta, theta**2, gradient**2, gradient])


def _renewed(adaptation: Adaptation, target: Target) -> Adaptation:
    step_size, masses = jnp.exp(adaptation.averaging.log_step_size_avg), {}
    hypers = target.model.learned_hypers().keys() & adaptation.sums.keys()
    for name, sums in adaptation.sums.items():
        means = sums / adaptation.seen
        # On the way to the mode the gradient has a mean, which says nothing of the curvature.
        masses[name] = inverse_mass(target, means[:3].at[2].set(jnp.maximum(means[2] - means[3] ** 2, 0)))
    if hypers and len(hypers) < len(masses):
        # The stiffest unit sets the step size, which would leave the hyperparameters crawling.
        stride = HYPER_STRIDE / sum(masses[name].size for name in hypers) ** 0.25
        masses |= {name: masses[name] * jnp.clip(stride / step_size, 1, 8) ** 2 for name in hypers}
    return Adaptation(
        _restart(step_size), masses, jax.tree.map(jnp.zeros_like, adaptation.sums), jnp.zeros(())
    )


def adapt(
    adaptation: Adaptation,
    target: Target,
    theta: Theta,
    gradient: Theta,
    acceptance: Array,
    done: Array,
    warmup: ScalarLike,
) -> Adaptation:
    """The adaptation after iteration `done` (from 0) of `warmup`; beyond it, unchanged."""
    update = dual_averaging_adaptation(0.75 if swappable(target) else 0.85)[1]
    counted = adaptation._replace(
        averaging=update(adaptation.averaging, acceptance),
        sums={name: sums + _moments(theta[name], gradient[name]) for name, sums in adaptation.sums.items()},
        seen=adaptation.seen + 1,
    )
    ends = (done + 1 == (jnp.array(WINDOW_ENDS) * warmup).astype(int)).any()
    ends &= counted.seen >= FEWEST_IN_WINDOW
    options = adaptation, _renewed(counted, target), counted
    return jax.tree.map(
        lambda old, new, same: jnp.where(done >= warmup, old, jnp.where(ends, new, same)), *options
    )
