"""One BlackJAX trajectory over the continuous entries of θ."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import blackjax
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray, ScalarLike

from fl.gaussian import Scalar
from fl.inference.collapsed.moves.kinks import guided_trajectory, kinked_layers, rounded
from fl.inference.collapsed.moves.target import End, Info, LogDensity, Target
from fl.models import Model, Theta

Entry = TypeVar("Entry")

HMC_KERNEL, NUTS_KERNEL = blackjax.hmc.build_kernel(), blackjax.nuts.build_kernel()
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


def _run(
    kernel: Callable, key: PRNGKeyArray, position: Array, log_density: LogDensity, *settings: Any
) -> End:
    # Other moves have changed θ, so the density and its gradient are computed afresh.
    state, info = kernel(key, blackjax.hmc.init(position, log_density), log_density, *settings)
    statistics = info.acceptance_rate, info.is_divergent, info.num_integration_steps
    return End(state.position, state.logdensity_grad, *statistics)


def _long_trajectory(
    key: PRNGKeyArray,
    model: Model,
    position: Array,
    density_under: Callable[[Model], LogDensity],
    tuning: Tuning,
    inverse_mass: Array,
    reach: Reach,
) -> End:
    key, jitter_key = jax.random.split(key)
    length, size = jnp.exp(jax.random.uniform(jitter_key, (2,), minval=-JITTER, maxval=JITTER))
    typical = stride(model, tuning)
    steps = jnp.ceil(length * jnp.minimum(reach.length / typical, reach.most_steps)).astype(int)
    settings = size * tuning.step_size, inverse_mass, steps
    if kinked_layers(model):
        guide = density_under(rounded(model, typical))
        return guided_trajectory(key, position, density_under(model), guide, *settings)
    return _run(HMC_KERNEL, key, position, density_under(model), *settings)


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

    def density_under(model: Model) -> LogDensity:
        return jax.jit(lambda position: target._replace(model=model).log_density(theta | unravel(position)))

    if reach is not None:
        end = _long_trajectory(key, target.model, position, density_under, tuning, inverse_mass, reach)
    elif uses_short_trajectory(target):
        key, jitter_key = jax.random.split(key)
        steps, step_size = jittered(jitter_key, tuning, LEAPFROG_STEPS, effort)
        end = _run(HMC_KERNEL, key, position, density_under(target.model), step_size, inverse_mass, steps)
    else:
        settings = tuning.step_size, inverse_mass, MOST_DOUBLINGS
        end = _run(NUTS_KERNEL, key, position, density_under(target.model), *settings)
    statistics = {
        "acceptance": end.acceptance,
        "divergent": end.divergent,
        "leapfrog_steps": end.leapfrog_steps,
        "gradient": unravel(end.force),
    }
    return target.model.at(theta | unravel(end.position)).wrapped(), statistics
