"""Stochastic-gradient Langevin dynamics (Welling and Teh 2011): w ← w + h·∇log p + √(2h)·N(0, I)."""

import jax.numpy as jnp
from blackjax.sgmcmc.diffusions import overdamped_langevin
from jaxtyping import PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.sgmcmc.cyclical import Cycle, CycleSteps, CyclicalSampler, Pace, Settings, Slope
from fl.inference.sgmcmc.step_rule import Flat, Landscape, peak_mobility
from fl.options import Count

STIFFNESS = 1.0
"""The peak of hλ. The dynamics are stable below 2."""


class _Langevin(Cycle):
    def pace(self, landscape: Landscape, settings: Settings, heat: Scalar) -> Pace:
        curvature, noise = landscape
        h = peak_mobility(STIFFNESS / curvature, lambda h: 2 * curvature * h, noise, settings.steps, heat)
        return Pace(jnp.where(settings.step_size > 0, settings.step_size, h))

    def move(
        self, key: PRNGKeyArray, position: Flat, momentum: Flat, slope: Slope, pace: Pace
    ) -> tuple[Flat, Flat, Scalar]:
        value, gradient = slope(position)
        return overdamped_langevin()(key, position, gradient, pace.step_size), momentum, value


class SGLD(CyclicalSampler):
    """Cyclical stochastic-gradient Langevin dynamics, which is approximate at any finite step size.

    A step is w ← w + h·∇log p + √(2h)·N(0, I), with a minibatch's gradient. It also takes the options of
    `Sampler`, with 40 cycles of warm-up and 100 draws unless given.

    Parameters
    ----------
    cycle_steps
        Minibatch steps in a cycle, over which the step size falls to zero. Each cycle gives one draw.
    batch_size
        Rows in a minibatch.
    learning_rate
        The peak step size. Unless given, warm-up derives it from the curvature and the gradients' noise.

    Examples
    --------
    >>> fl.inference.SGLD(batch_size=32).cycle_steps
    2000
    """

    draws: Count = 100
    cycle_steps: CycleSteps = 2000

    name = "sgld"
    cycle = _Langevin
