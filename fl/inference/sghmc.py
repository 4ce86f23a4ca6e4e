"""Stochastic-gradient HMC (Chen et al. 2014): w ← w + εp, then p ← (1 − αε)·p + ε·∇log p + √(2αε)·N(0, I).

Over many steps a gradient moves the weights as far as it would in Langevin dynamics with h = ε/α.
"""

import jax.numpy as jnp
from blackjax.sgmcmc import diffusions
from jaxtyping import Array, PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.cyclical import Cycle, CyclicalSampler, Pace, Settings, Slope
from fl.inference.step_rule import Flat, Landscape, peak_mobility

STIFFNESS = 1.0
"""The peak of ε√λ. The dynamics are stable below 2."""
LEAST_FRICTION = 1.0
"""Suits the slowest directions, which only their standard normal priors hold."""
MOST_DECAY = 0.5
"""Of αε, the share of the momentum that one step forgets. Only noisy gradients need this much."""


class _Hamiltonian(Cycle):
    def pace(self, landscape: Landscape, settings: Settings, heat: Scalar) -> Pace:
        curvature, noise = landscape
        stable = jnp.minimum(STIFFNESS / jnp.sqrt(curvature), MOST_DECAY / LEAST_FRICTION)

        def step_size(h: Array) -> Array:
            return jnp.minimum(stable, jnp.sqrt(MOST_DECAY * h))

        def relaxation(h: Array) -> Array:
            return jnp.minimum(step_size(h) ** 2 / h, 2 * curvature * h)

        h = peak_mobility(stable / LEAST_FRICTION, relaxation, noise, settings.steps, heat)
        epsilon = jnp.where(settings.step_size > 0, settings.step_size, step_size(h))
        return Pace(epsilon, jnp.minimum(jnp.maximum(epsilon / h, LEAST_FRICTION), MOST_DECAY / epsilon))

    def move(
        self, key: PRNGKeyArray, position: Flat, momentum: Flat, slope: Slope, pace: Pace
    ) -> tuple[Flat, Flat, Scalar]:
        # The gradient is taken where the step lands, which makes it symplectic. `blackjax.sghmc` takes it
        # where the step starts, which is stable only for ε < α/λ, and keeps one minibatch for a trajectory.
        value, gradient = slope(position + pace.step_size * momentum)
        position, momentum = diffusions.sghmc(pace.friction)(
            key, position, momentum, gradient, pace.step_size
        )
        return position, momentum, value


class Sghmc(CyclicalSampler):
    defaults = {"chains": 4, "warmup": 40, "draws": 200, "cycle_steps": 1000}  # noqa: RUF012
    cycle = _Hamiltonian


METHOD = Sghmc
