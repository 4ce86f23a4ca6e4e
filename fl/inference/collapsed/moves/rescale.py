"""Scale a lengthscale and its layer's weights together, which the likelihood cannot see.

HMC moves the lengthscale with the weights held still. Alternating that with this move, which holds their
ratio still, mixes whether or not the data pin the frequencies down.
"""

from collections import defaultdict

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fl.inference.collapsed.moves.target import Info, Target
from fl.models import Theta

TRIES = 6
"""Metropolis steps per lengthscale."""


def _rescale(key: PRNGKeyArray, target: Target, theta: Theta, hyper: str, layers: list[str]) -> Theta:
    log_ratio = theta[hyper]
    lengthscales = log_ratio.size
    weights_each = sum(theta[layer][:, :-1].size for layer in layers) // lengthscales

    def moved(shift: Array) -> Theta:
        scaled = {layer: theta[layer].at[:, :-1].multiply(jnp.exp(shift)[None, :]) for layer in layers}
        return theta | scaled | {hyper: log_ratio + shift.reshape(log_ratio.shape)}

    def log_density(shift: Array) -> Array:
        """The prior along the orbit, with the Jacobian of the scaling."""
        return target.model.at(moved(shift)).log_prior() + weights_each * shift.sum()

    def step(
        carry: tuple[Array, Array], noise: tuple[Array, Array, Array]
    ) -> tuple[tuple[Array, Array], None]:
        (shift, current), (which, normal, uniform) = carry, noise
        # Given the ratios, log l has sd about 1/√(2n) for n weights; the best step is 2.4 of those.
        proposal = shift.at[which].add(normal * 2.4 / (2 * weights_each) ** 0.5)
        proposed = log_density(proposal)
        accept = jnp.log(uniform) < proposed - current
        return (jnp.where(accept, proposal, shift), jnp.where(accept, proposed, current)), None

    normal_key, uniform_key = jax.random.split(key)
    which = jnp.tile(jnp.arange(lengthscales), TRIES)
    noise = which, jax.random.normal(normal_key, which.shape), jax.random.uniform(uniform_key, which.shape)
    still = jnp.zeros(lengthscales)
    (shift, _), _ = jax.lax.scan(step, (still, log_density(still)), noise)
    return moved(shift)


def rescale(key: PRNGKeyArray, target: Target, theta: Theta) -> tuple[Theta, Info]:
    model, groups = target.model, defaultdict(list)
    for hyper, layer in model.rescalings():
        groups[model.name_of(hyper)].append(model.name_of(layer))
    for index, (name, layers) in enumerate(groups.items()):
        theta = _rescale(jax.random.fold_in(key, index), target, theta, name, layers)
    return theta, {}
