"""Constrained HMC for small noise, on the manifold that `manifold.py` describes.

The move draws the readout and the whitened noise given θ, follows a RATTLE trajectory, accepts or rejects its
end, and forgets those two again. Each part leaves p(θ)·N(y; 0, K_θ + s²I) invariant.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.collapsed.moves.hamiltonian import JITTER
from fl.inference.collapsed.moves.manifold import Count, Flag, Frame, Manifold, Vector, lift
from fl.inference.collapsed.moves.target import Info, Target
from fl.models import Theta

RETURN_TOLERANCE = 1e-4
"""A reversed step has returned if it ends this near its start. Other solutions lie far further off."""
MOST_STEPS = 128


class LiftedTuning(NamedTuple):
    step_size: Scalar
    length: Scalar
    """Of a trajectory. Both are in prior sds of a weight."""
    scales: Theta
    """For each learned hyperparameter, the change in its logarithm that counts as one prior sd."""


class Flight(NamedTuple):
    frame: Frame
    momentum: Vector
    returned: Flag
    """Whether every step so far has led back to its start when reversed."""
    steps: Count

    def energy(self) -> Scalar:
        return self.frame.potential + 0.5 * self.momentum @ self.momentum


def _rattle(manifold: Manifold, flight: Flight, step_size: Scalar) -> Flight:
    """Half a kick, a drift and half a kick, with the momentum projected onto the tangent after each.

    The projection may have several solutions or none, so the step is its own inverse only where the same
    solver, run from the end with the momentum reversed, finds the start (Lelièvre, Rousset and Stoltz 2019).
    """
    old = flight.frame
    momentum = manifold.tangent(old, flight.momentum - 0.5 * step_size * old.gradient)
    position, found = manifold.drift(old, step_size * momentum)
    new = manifold.frame(position)
    momentum = manifold.tangent(new, (position - old.position) / step_size)
    # A NaN ends the second solve at once if the first has failed.
    back, found_back = manifold.drift(new, jnp.where(found, -step_size * momentum, jnp.nan))
    returned = found_back & (jnp.linalg.norm(back - old.position) < RETURN_TOLERANCE)
    momentum = manifold.tangent(new, momentum - 0.5 * step_size * new.gradient)
    return Flight(new, momentum, returned, flight.steps + 1)


def lifted_trajectory(
    key: PRNGKeyArray, target: Target, theta: Theta, *, tuning: LiftedTuning
) -> tuple[Theta, Info]:
    """It needs a dense network, one task, some noise, and float64.

    A step that is `unsolved`, because its projection fails or does not return, is an ordinary rejection.
    """
    lift_key, momentum_key, uniform_key = jax.random.split(key, 3)
    size, length, uniform = jax.random.uniform(uniform_key, (3,))
    step_size = tuning.step_size * jnp.exp(JITTER * (2 * size - 1))
    length = tuning.length * jnp.exp(JITTER * (2 * length - 1))
    steps = jnp.clip(jnp.ceil(length / tuning.step_size), 1, MOST_STEPS)

    manifold, position = lift(lift_key, target, theta, tuning.scales)
    frame, yes, zero = manifold.frame(position), jnp.asarray(True), jnp.asarray(0)
    momentum = manifold.tangent(frame, jax.random.normal(momentum_key, position.shape))
    start = Flight(frame, momentum, yes, zero)
    end = jax.lax.while_loop(
        lambda flight: flight.returned & (flight.steps < steps),
        lambda flight: _rattle(manifold, flight, step_size),
        start,
    )

    gain = start.energy() - end.energy()
    acceptance = jnp.where(end.returned & jnp.isfinite(gain), jnp.exp(jnp.minimum(gain, 0)), 0)
    proposal = manifold.model(manifold.unravel(end.frame.position)).wrapped()
    statistics = {
        "acceptance": acceptance,
        "unsolved": ~end.returned,
        "lifted_steps": end.steps,
    }
    return optax.tree.where(uniform < acceptance, proposal, theta), optax.tree.cast(statistics, float)
