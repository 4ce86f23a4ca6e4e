"""One BlackJAX trajectory over the continuous entries of θ."""

from typing import NamedTuple, TypeVar

import blackjax
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray, ScalarLike

from fl.gaussian import Scalar
from fl.inference.collapsed.moves.kinks import guided_trajectory, kinked_layers, rounded
from fl.inference.collapsed.moves.target import Info, Target
from fl.models import Model, Theta

Entry = TypeVar("Entry")

LEAPFROG_STEPS = (3, 6)
MOST_DOUBLINGS = 6
JITTER = 0.3
"""The logarithms of a long trajectory's step and length vary uniformly by this much either way."""


class Tuning(NamedTuple):
    step_size: Scalar
    inverse_mass: Theta
    """Shaped like the continuous entries of θ."""


class Reach(NamedTuple):
    """How far a long trajectory goes."""

    length: ScalarLike
    """In prior sds of a weight."""
    most_steps: ScalarLike


def stride(model: Model, tuning: Tuning) -> Scalar:
    """A leapfrog step, in prior sds of a typical weight."""
    masses = [
        mass.ravel() for name, mass in tuning.inverse_mass.items() if name not in model.learned_hypers()
    ]
    return tuning.step_size * jnp.sqrt(jnp.concatenate(masses).mean())


def continuous(model: Model, theta: dict[str, Entry]) -> dict[str, Entry]:
    unmoved = {*model.choices(), *model.drawn_apart()}
    return {name: value for name, value in theta.items() if name not in unmoved}


def swappable(target: Target) -> set[str]:
    return {target.model.name_of(units.layer) for units in target.swappable_units()}


def uses_short_trajectory(target: Target) -> bool:
    """Whether θ is swappable units and little else, so that a short trajectory is enough."""
    swapped, model = swappable(target), target.model
    return bool(swapped) and model.latents().keys() <= {
        *swapped,
        *model.learned_hypers(),
        *model.drawn_apart(),
    }


def jittered(
    key: PRNGKeyArray, tuning: Tuning, bounds: tuple[int, int], effort: ScalarLike = 1
) -> tuple[Array, Scalar]:
    """The number and size of a short trajectory's steps.

    The stiffest unit comes and goes, so no one step size suits every state.
    """
    length, size = jax.random.uniform(key, (2,))
    fewest, most = (effort * steps for steps in bounds)
    return fewest + (length * (most - fewest + 1)).astype(int), tuning.step_size * jnp.exp(size - 0.5)


def hamiltonian(
    key: PRNGKeyArray,
    target: Target,
    theta: Theta,
    *,
    tuning: Tuning,
    effort: ScalarLike = 1,
    reach: Reach | None = None,
) -> tuple[Theta, Info]:
    """It reports the trajectory's statistics, and the `gradient` of the log density at its end.

    `effort` multiplies the length of a short trajectory. With `reach`, the trajectory is a long one.
    """
    moving = continuous(target.model, theta)
    if not moving:
        return theta, {}
    position, unravel = ravel_pytree(moving)
    inverse_mass = ravel_pytree(tuning.inverse_mass)[0]

    @jax.jit
    def log_density(position: Array) -> Scalar:
        return target.log_density(theta | unravel(position))

    # Other moves have changed θ, so the density and its gradient are computed afresh.
    state = blackjax.hmc.init(position, log_density)
    if reach is not None:
        key, jitter_key = jax.random.split(key)
        length, size = jnp.exp(jax.random.uniform(jitter_key, (2,), minval=-JITTER, maxval=JITTER))
        typical = stride(target.model, tuning)
        wanted = jnp.minimum(reach.length / typical, reach.most_steps)
        steps, step_size = jnp.ceil(length * wanted).astype(int), size * tuning.step_size
        if kinked_layers(target.model):

            @jax.jit
            def guide(position: Array) -> Scalar:
                moved = theta | unravel(position)
                return target._replace(model=rounded(target.model, typical)).log_density(moved)

            end, force, info = guided_trajectory(
                key, position, log_density, guide, step_size, inverse_mass, steps
            )
            return target.model.at(theta | unravel(end)).wrapped(), info | {"gradient": unravel(force)}
        state, info = blackjax.hmc.build_kernel()(key, state, log_density, step_size, inverse_mass, steps)
    elif uses_short_trajectory(target):
        key, jitter_key = jax.random.split(key)
        steps, step_size = jittered(jitter_key, tuning, LEAPFROG_STEPS, effort)
        state, info = blackjax.hmc.build_kernel()(key, state, log_density, step_size, inverse_mass, steps)
    else:
        kernel = blackjax.nuts.build_kernel()
        state, info = kernel(key, state, log_density, tuning.step_size, inverse_mass, MOST_DOUBLINGS)
    statistics = {
        "acceptance": info.acceptance_rate,
        "divergent": info.is_divergent,
        "leapfrog_steps": info.num_integration_steps,
        "gradient": unravel(state.logdensity_grad),
    }
    return target.model.at(theta | unravel(state.position)).wrapped(), statistics
