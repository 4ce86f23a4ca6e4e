"""Gibbs steps on the discrete entries of θ."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from fl.inference.collapsed.moves.target import Info, Target
from fl.models import Theta


def gibbs_step(key: PRNGKeyArray, target: Target, theta: Theta) -> tuple[Theta, Info]:
    for index, (name, law) in enumerate(target.model.choices().items()):
        options = jnp.arange(len(law.log_probs), dtype=theta[name].dtype)
        scores = jax.lax.map(lambda option, n=name, t=theta: target.log_density(t | {n: option}), options)
        scores = jnp.where(jnp.isnan(scores), -jnp.inf, scores)
        theta = theta | {name: options[jax.random.categorical(jax.random.fold_in(key, index), scores)]}
    return theta, {}
