"""Metropolis proposals for the units of a deep network's lower layers.

A lower unit enters every feature, so each proposal costs a whole evidence. Like a swap in the last layer, it
can reach a unit of very high frequency in one step, across a gap that no trajectory crosses.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.collapsed.moves.hamiltonian import swappable
from fl.inference.collapsed.moves.proposals import Proposal
from fl.inference.collapsed.moves.target import Info, Target
from fl.models import Theta
from fl.models.base import unit_law
from fl.models.laws import UnitLaw

PROPOSALS = 24
"""For each layer."""
SHARES = (0.7, 0.25, 0.05)


def lower_layers(target: Target) -> list[str]:
    """The entries of θ that hold the units below a layer of swappable ones."""
    last, latents = swappable(target), target.model.latents()
    layers = [name for name, latent in latents.items() if isinstance(latent.law(), UnitLaw)]
    return [name for name in layers if last and name not in last]


def swap_lower(key: PRNGKeyArray, target: Target, theta: Theta, *, layer: str) -> tuple[Theta, Info]:
    """Offer new incoming weights to units of this layer, which are taken in turn from a random one."""
    law, (width, size) = unit_law(target.model.at(theta).latents()[layer]), theta[layer].shape
    proposal, (place_key, normal_key, uniform_key) = (
        Proposal.around(law, size, SHARES),
        jax.random.split(key, 3),
    )
    places = (jax.random.randint(place_key, (), 0, width) + jnp.arange(PROPOSALS)) % width
    component, uniform = jax.random.uniform(uniform_key, (2, PROPOSALS))
    offers = proposal.sample(jax.random.normal(normal_key, (PROPOSALS, size)), component)

    @jax.jit
    def log_weight(units: Array) -> Scalar:
        return target.log_evidence(theta | {layer: units}) + proposal.log_weight(units).sum()

    def step(carry: tuple[Array, Scalar], entry: tuple[Array, ...]) -> tuple[tuple[Array, Scalar], Array]:
        (units, current), (place, offer, uniform) = carry, entry
        changed = units.at[place].set(offer)
        proposed = log_weight(changed)
        accept = jnp.log(uniform) < proposed - current
        return (jnp.where(accept, changed, units), jnp.where(accept, proposed, current)), accept

    (units, _), accepted = jax.lax.scan(
        step, (theta[layer], log_weight(theta[layer])), (places, offers, uniform)
    )
    return theta | {layer: units}, {"lower_swap_acceptance": accepted.mean(dtype=units.dtype)}
