"""Stochastic-gradient HMC (Chen et al. 2014), with a friction that matches the minibatches' noise.

A step is w ← w + εp, and then p ← p + ε·∇log p − ε·(α + εΣ/2)·p + √(2αε)·N(0, I). A minibatch's gradient has
a covariance Σ, which heats p, and the friction εΣ/2 takes just that heat out again (Shang et al. 2015). Σ is
large only where the rows hold the weights tightly, so in all other directions the momentum lasts.
"""

import jax
import jax.numpy as jnp
from blackjax.sgmcmc import diffusions
from jaxtyping import Array, Float, PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.mcmc.warm_start import Batch, Flat
from fl.inference.method import Problem
from fl.inference.sgmcmc.cyclical import Cycle, CyclicalSampler, Estimate, Pace, Settings
from fl.inference.sgmcmc.step_rule import Landscape
from fl.options import Count

NOISE_MARGIN = 2
"""The dynamics are stable while ε²(λ + V) < 4, and the peak step has ε²(λ + 2V) = 1, as V varies more."""
ENOUGH_ROWS = 32
"""Fewer rows estimate Σ so roughly that its error heats the chain, unless ε²V shrinks with them."""
LEAST_FRICTION = 1.0
"""Suits the slowest directions, which only their standard normal priors hold."""
LONGEST_MEMORY = 10
"""The most cycles that the momentum lasts. Without new momenta, a chain would keep its energy."""
MOST_DECAY = 0.5
"""Of αε, the share of the momentum that one step forgets."""
MOST_DRAG = 2.0
"""One row's friction is at most this many times its gradient, so that an outlier cannot make it unstable."""


def drag(slopes: Float[Array, " rows"], step: Scalar) -> Float[Array, " rows"]:
    """The c for which Σ c·g = εΣp/2, given g·p for each row's share g of the minibatch's gradient."""
    rows = len(slopes)
    deviations = (slopes - slopes.mean()) * rows / (rows - 1) if rows > 1 else slopes
    return jnp.clip(step / 2 * deviations, -MOST_DRAG, MOST_DRAG)


class _Hamiltonian(Cycle):
    def batch(self, problem: Problem, key: PRNGKeyArray) -> Batch:
        """The rows are drawn independently, so that their spread estimates Σ without bias."""
        if self.batch_size >= len(problem.x):
            return problem.x, problem.y
        picks = jax.random.randint(key, (self.batch_size,), 0, len(problem.x))
        return problem.x[picks], problem.y[picks]

    def pace(self, landscape: Landscape, settings: Settings) -> Pace:
        noise = NOISE_MARGIN * landscape.noise * max(ENOUGH_ROWS / self.batch_size, 1)
        derived = jnp.minimum(1 / jnp.sqrt(landscape.curvature + noise), MOST_DECAY / LEAST_FRICTION)
        epsilon = jnp.where(settings.step_size > 0, settings.step_size, derived)
        friction = jnp.maximum(2 / (LONGEST_MEMORY * epsilon * settings.steps), LEAST_FRICTION)
        return Pace(epsilon, jnp.minimum(friction, MOST_DECAY / epsilon))

    def first_momentum(
        self, key: PRNGKeyArray, position: Flat, momentum: Flat, estimate: Estimate, pace: Pace
    ) -> Flat:
        """The jump to the peak step heats the stiff directions, and with all the rows no drag cools them.

        So such a cycle begins as a leapfrog trajectory does, with a new momentum and half a step of force.
        """
        if estimate.factor > 1:
            return momentum
        return jax.random.normal(key, momentum.shape) + pace.step_size / 2 * jax.grad(estimate)(position)

    def move(
        self, key: PRNGKeyArray, position: Flat, momentum: Flat, estimate: Estimate, pace: Pace
    ) -> tuple[Flat, Flat, Scalar]:
        # The gradient is taken where the step lands, which makes it symplectic. `blackjax.sghmc` takes it
        # where the step starts, which is stable only for ε < α/λ, and keeps one minibatch for a trajectory.
        (prior, rows), pull_back = jax.vjp(estimate.terms, position + pace.step_size * momentum)
        shares = jnp.full_like(rows, estimate.factor)
        if estimate.factor > 1:
            # Σp is a sum of the rows' gradients too, so one backward pass gives the force and the friction.
            ((_, slopes),) = jax.linear_transpose(pull_back, (prior, rows))((momentum,))
            shares *= 1 - drag(estimate.factor * slopes, pace.step_size)
        (force,) = pull_back((jnp.ones_like(prior), shares))
        position, momentum = diffusions.sghmc(pace.friction)(key, position, momentum, force, pace.step_size)
        return position, momentum, prior + estimate.factor * rows.sum()


class SGHMC(CyclicalSampler):
    """Cyclical stochastic-gradient HMC on all the weights, which is approximate at any finite step size.

    A step is w ← w + εp, and then p ← (1 − αε)·p + ε·∇log p + √(2αε)·N(0, I), with a minibatch's gradient.
    A further friction takes out the heat of that gradient's noise. Warm-up starts each chain from a fit by
    Adam, and finds a diagonal preconditioner and the step. It also takes the options of `Sampler`, with 40
    cycles of warm-up and 200 draws unless given.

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
    >>> fl.inference.SGHMC(batch_size=32).cycle_steps
    1000
    """

    draws: Count = 200

    name = "sghmc"
    cycle = _Hamiltonian
