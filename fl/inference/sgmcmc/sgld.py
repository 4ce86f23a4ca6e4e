"""Stochastic-gradient Langevin dynamics (Welling and Teh 2011): w ← w + h·∇log p + √(2h)·N(0, I)."""

import jax
import jax.numpy as jnp
from blackjax.sgmcmc.diffusions import overdamped_langevin
from jaxtyping import PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.mcmc.warm_start import CycleSteps, Flat
from fl.inference.sgmcmc.cyclical import Cycle, CyclicalSampler, Estimate, Pace, Settings
from fl.inference.sgmcmc.step_rule import Landscape, peak_mobility
from fl.options import Count

STIFFNESS = 1.0
"""The peak of hλ. The dynamics are stable below 2."""


class _Langevin(Cycle):
    def pace(self, landscape: Landscape, settings: Settings) -> Pace:
        curvature, noise = landscape
        h = peak_mobility(STIFFNESS / curvature, lambda h: 2 * curvature * h, noise, settings.steps)
        return Pace(jnp.where(settings.step_size > 0, settings.step_size, h))

    def move(
        self, key: PRNGKeyArray, position: Flat, momentum: Flat, estimate: Estimate, pace: Pace
    ) -> tuple[Flat, Flat, Scalar]:
        value, gradient = jax.value_and_grad(estimate)(position)
        return overdamped_langevin()(key, position, gradient, pace.step_size), momentum, value


class SGLD(CyclicalSampler):
    """Cyclical stochastic-gradient Langevin dynamics, which is approximate at any finite step size.

    A step is w ← w + h·∇log p + √(2h)·N(0, I), with a minibatch's gradient. Warm-up starts each chain from a
    fit by Adam, and finds a diagonal preconditioner and the step. It also takes the options of `Sampler`,
    with 40 cycles of warm-up and 100 draws unless given.

    Parameters
    ----------
    cycle_steps
        Minibatch steps in a cycle, over which the step size falls to zero. Each cycle gives one draw.
    batch_size
        Rows in a minibatch.
    learning_rate
        The peak step size in the weights themselves, with no preconditioner. Unless given, warm-up derives
        it from the curvature and the gradients' noise.

    Examples
    --------
    >>> fl.inference.SGLD(batch_size=32).cycle_steps
    2000
    """

    draws: Count = 100
    cycle_steps: CycleSteps = 2000

    name = "sgld"
    cycle = _Langevin
