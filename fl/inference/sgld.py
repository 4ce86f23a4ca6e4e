"""Stochastic-gradient Langevin dynamics (Welling and Teh 2011): w ← w + h·∇log p + √(2h)·N(0, I)."""

import jax.numpy as jnp
from blackjax.sgmcmc.diffusions import overdamped_langevin
from jaxtyping import PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.cyclical import Cycle, CyclicalSampler, Pace, Settings, Slope
from fl.inference.step_rule import Flat, Landscape, peak_mobility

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


class Sgld(CyclicalSampler):
    defaults = {"chains": 4, "warmup": 40, "draws": 100, "cycle_steps": 2000}  # noqa: RUF012
    cycle = _Langevin


METHOD = Sgld
