"""Deep kernel learning: K(x, z) = k(g(x), g(z)), a standard kernel of g(x) = h(x/√d)·V/√q.

h is a network's last hidden layer, and V ~ N(0, I) projects it to q dimensions. With cosine or ReLU units
E‖g(x) − g(z)‖² ≈ ‖x − z‖²/d for close points, whatever q is. So the prior is k under a random warp, and
standardised rows lie about √2 apart in any dimension d.
"""

from typing import Annotated

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field

from fl.errors import InputError
from fl.models.base import Inputs, Model, Points
from fl.models.hidden import gram_of_layer, outputs_of
from fl.models.kernel_spec import NetworkSpec
from fl.models.latent import Latent
from fl.models.network import Network
from fl.models.own_kernel import kernel_module


class DeepKernelModel(Model):
    def __init__(self, spec: NetworkSpec, outputs: int, dim: int, key: PRNGKeyArray) -> None:
        super().__init__(spec)
        network_key, projection_key = jax.random.split(key)
        self.layers = Network(spec.at_unit_scale("rbf"), dim, network_key, learned=True).layers
        self.projection = Latent(jax.random.normal(projection_key, (spec.widths()[-1], outputs)))
        self.kernel = kernel_module(spec, outputs)

    def embed(self, x: Inputs) -> Float[Array, "rows outputs"]:
        return self.lower_features(x)[-1] @ self.projection.value / self.projection.value.shape[1] ** 0.5

    def lower_features(self, x: Inputs) -> list[Array]:
        """Those of every hidden layer, since the kernel on top of them counts as the last layer."""
        return outputs_of(self.layers, x / x.shape[1] ** 0.5)

    def layer_gram(self, x: Inputs, z: Points, layer: int) -> Float[Array, "rows points"]:
        return gram_of_layer(self, x, z, layer)

    def first_weights(self) -> Float[Array, "units dim"]:
        return self.layers[0].value[:, :-1]

    def gram(self, x: Inputs, z: Points) -> Float[Array, "rows points"]:
        return self.kernel().gram(self.embed(x), self.embed(z))

    def variances(self, x: Inputs) -> Float[Array, " rows"]:
        return self.kernel().variances(self.embed(x))

    def check_rows(self, x: np.ndarray, y: np.ndarray) -> None:
        self.kernel.check_rows(np.random.default_rng(0).normal(size=(64, self.projection.value.shape[1])))

    def working_floats(self, rows: int) -> int:
        units, outputs = sum(len(layer.value) for layer in self.layers), self.projection.value.shape[1]
        return (8 + outputs + self.kernel.working_grams()) * rows**2 + 4 * rows * units


class DeepKernel(NetworkSpec):
    """Deep kernel learning: K(x, z) = k(g(x), g(z)), with g(x) = h(x/√d)·V/√q and V ~ N(0, I).

    h is the last hidden layer of a `BNN`, whose options it takes. θ is h's weights and V.

    Parameters
    ----------
    kernel
        k, with its `lengthscale` and `variance`, as in `GP`.
    embedding_dim
        q. With fewer than 3, the image of the inputs crosses itself, and chains mix slowly.

    Examples
    --------
    >>> fl.models.DeepKernel(kernel="matern52", width=16).embedding_dim
    4
    """

    embedding_dim: Annotated[int, Field(ge=1, le=64)] = 4

    def build(self, dim: int, key: PRNGKeyArray) -> DeepKernelModel:
        if self.ard:
            raise InputError("a deep kernel's network already weighs its inputs; leave out `model.ard`")
        return DeepKernelModel(self, self.embedding_dim, dim, key)
