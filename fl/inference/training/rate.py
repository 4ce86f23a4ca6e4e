"""A step size for SGD, from the loss's curvature at the first weights.

That curvature grows as 1/σ² and with the inputs' scale, so no one number would suit two problems.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.sgmcmc.step_rule import PROBES, survey
from fl.inference.training.step import Task, loss
from fl.inference.weight_space import Weights, minibatch


@partial(jax.jit, static_argnums=0)
def stable_rate(batch_size: int, task: Task, weights: Weights, key: PRNGKeyArray) -> Scalar:
    """1/(λ + tr H/B(1 − β)), for a Hessian H with largest eigenvalue λ, batches of B and momentum β.

    On a quadratic, full batches are stable below 2(1 + β)/λ, and minibatches' noise below 2B(1 − β)/tr H.
    """
    position, restore = ravel_pytree(weights)

    def gradient(weight_decay: Array | float, at: Array, key: PRNGKeyArray) -> Array:
        batch = minibatch(task.training, key, batch_size)
        return jax.grad(lambda flat: loss(task.training, weight_decay, restore(flat), batch))(at)

    def hutchinson(key: PRNGKeyArray) -> Array:
        """Of the likelihood alone, since the prior's gradient has no noise."""
        sign_key, batch_key = jax.random.split(key)
        signs = jax.random.rademacher(sign_key, position.shape, position.dtype)
        return signs @ jax.jvp(lambda at: gradient(0.0, at, batch_key), (position,), (signs,))[1]

    power_key, trace_key = jax.random.split(key)
    largest = survey(partial(gradient, task.weight_decay), position, power_key).curvature
    if batch_size >= len(task.training.x):
        return 1 / largest
    trace = jnp.maximum(jax.lax.map(hutchinson, jax.random.split(trace_key, PROBES)).mean(), largest)
    return 1 / (largest + trace / (batch_size * (1 - task.momentum)))
