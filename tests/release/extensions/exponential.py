"""A model without features, as the release's manual describes one: an exponential kernel of learned rate."""

import jax.numpy as jnp

from fl.models import Model
from fl.models.latent import Latent


class Exponential(Model):
    def __init__(self, config):
        super().__init__(config)
        self.log_rate = Latent(jnp.zeros(()))

    def gram(self, x, z):
        return jnp.exp(-jnp.exp(self.log_rate.value) * jnp.abs(x[:, None] - z[None]).sum(-1))


def build(config, dim, key):
    return Exponential(config)
