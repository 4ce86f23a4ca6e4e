"""Stochastic-gradient HMC (Chen et al. 2014): w ← w + εp, then p ← (1 − αε)·p + ε·∇log p + √(2αε)·N(0, I).

Over many steps a gradient moves the weights as far as it would in Langevin dynamics with h = ε/α.
"""

import jax.numpy as jnp
from blackjax.sgmcmc import diffusions
from jaxtyping import Array, PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.sgmcmc.cyclical import Cycle, CyclicalSampler, Pace, Settings, Slope
from fl.inference.sgmcmc.step_rule import Flat, Landscape, peak_mobility
from fl.options import Count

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


class SGHMC(CyclicalSampler):
    """Cyclical stochastic-gradient HMC on all the weights, which is approximate at any finite step size.

    A step is w ← w + εp, and then p ← (1 − αε)·p + ε·∇log p + √(2αε)·N(0, I), with a minibatch's gradient.
    It also takes the options of `Sampler`, with 40 cycles of warm-up and 200 draws unless given.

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
    >>> fl.inference.SGHMC(batch_size=32).cycle_steps
    1000
    """

    draws: Count = 200

    name = "sghmc"
    cycle = _Hamiltonian
