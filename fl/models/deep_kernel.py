"""Deep kernel learning: K(x, z) = k(g(x), g(z)), a standard kernel of g(x) = h(x/√d)·V/√q.

h is a network's last hidden layer, and V ~ N(0, I) projects it to q dimensions. With cosine or ReLU units
E‖g(x) − g(z)‖² ≈ ‖x − z‖²/d for close points, whatever q is. So the prior is k under a random warp, and
standardised rows lie about √2 apart in any dimension d.
"""

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from fl.config import ModelConfig
from fl.errors import InputError
from fl.models.base import Inputs, Model, Points
from fl.models.latent import Latent
from fl.models.members import option, unit_config
from fl.models.named_kernel import NamedKernel
from fl.models.network import Network


class DeepKernel(Model):
    def __init__(self, config: ModelConfig, dim: int, key: PRNGKeyArray) -> None:
        super().__init__(config)
        outputs = option(config, "embedding_dim")
        network_key, projection_key = jax.random.split(key)
        self.layers = Network(unit_config(config, "rbf"), dim, network_key, learned=True).layers
        self.projection = Latent(jax.random.normal(projection_key, (config.width, outputs)))
        self.kernel = NamedKernel(config, outputs)

    def embed(self, x: Inputs) -> Float[Array, "rows outputs"]:
        h = x / x.shape[1] ** 0.5
        for layer in self.layers:
            h = layer(h)
        return h @ self.projection.value / self.projection.value.shape[1] ** 0.5

    def gram(self, x: Inputs, z: Points) -> Float[Array, "rows points"]:
        return self.kernel().gram(self.embed(x), self.embed(z))

    def variances(self, x: Inputs) -> Float[Array, " rows"]:
        return self.kernel().variances(self.embed(x))

    def working_floats(self, rows: int) -> int:
        width, outputs = self.projection.value.shape
        return (8 + outputs + self.kernel.working_grams()) * rows**2 + 4 * len(self.layers) * rows * width


def build(config: ModelConfig, dim: int, key: PRNGKeyArray) -> DeepKernel:
    if config.ard:
        raise InputError("a deep kernel's network already weighs its inputs; leave out --model.ard")
    return DeepKernel(config, dim, key)
