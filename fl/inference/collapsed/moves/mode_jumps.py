"""Metropolis steps with a model's own symmetric proposal, between modes that HMC seldom crosses."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.collapsed.moves.target import Info, Target
from fl.models import Theta

TRIES = 6


def jump_modes(key: PRNGKeyArray, target: Target, theta: Theta) -> tuple[Theta, Info]:
    if not jax.eval_shape(target.model.propose_jump, key):
        return theta, {}

    def step(carry: tuple[Theta, Scalar], key: PRNGKeyArray) -> tuple[tuple[Theta, Scalar], None]:
        (theta, current), (jump_key, accept_key) = carry, jax.random.split(key)
        proposal = theta | target.model.at(theta).propose_jump(jump_key)
        proposed = target.log_density(proposal)
        accept = jnp.log(jax.random.uniform(accept_key)) < proposed - current
        return optax.tree.where(accept, (proposal, proposed), carry), None

    return jax.lax.scan(step, (theta, target.log_density(theta)), jax.random.split(key, TRIES))[0][0], {}
