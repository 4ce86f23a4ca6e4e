"""K = variance·Σ w_j^p K_j, over exact kernels or networks. The mixture has p = 2, and mkl p = 1."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field

from fl.errors import InputError
from fl.kernels import Kernel
from fl.models.base import FeatureModel, Inputs, Points, Rescaling, Theta, Units
from fl.models.latent import Hyper, hyper
from fl.models.members import Combination, Dictionary, MembersSpec, member_key
from fl.models.network import Network, lower_units
from fl.options import Prior

MOST_NETWORKS = 32
"""Each is compiled separately."""


class WeightedSumSpec(MembersSpec):
    concentration: Annotated[float, Field(ge=0.05, le=1000)] = 1.0


class _Dirichlet(Hyper):
    """g/Σg for independent g ~ Gamma(α), stored as their logarithms. A lone weight is 1."""

    def __init__(self, count: int, concentration: float) -> None:
        prior = Prior(family="gamma", width=concentration**-0.5)
        super().__init__("weights", 1.0, prior if count > 1 else None, (count,))

    def __call__(self) -> Array:
        return jax.nn.softmax(self.value)


class Magnitudes(Hyper):
    """|β| for β ~ N(0, I). The kernel sees only β², so each sign stays a fair coin, and is summed out."""

    def __init__(self, count: int) -> None:
        super().__init__("weights", 1.0, Prior(family="half-normal"), (count,))


class WeightedSum(Combination):
    chooses_one = False

    def __init__(self, spec: WeightedSumSpec, dim: int, power: int, dirichlet: bool) -> None:
        super().__init__(spec, dim)
        self.lengthscale, self.power = hyper(spec, "lengthscale", dim), power
        if spec.member != "gp" and self.count() > MOST_NETWORKS:
            raise InputError(
                f"a weighted sum takes at most {MOST_NETWORKS} networks, not {self.count():,}; "
                "lower `model.copies`, or list fewer `model.lengthscale_ratios`"
            )
        self.weights = _Dirichlet(self.count(), spec.concentration) if dirichlet else Magnitudes(self.count())

    def coefficients(self) -> Float[Array, " members"]:
        """What each member's kernel is multiplied by."""
        return self.variance() * self.weights() ** self.power

    def shares(self) -> Float[Array, " members"]:
        return jax.nn.softmax(self.power * self.weights.value)

    def amplitudes(self) -> Float[Array, "signs members"] | None:
        if self.power != 2:
            return None
        beta = self.weights()
        return jnp.stack([beta, -beta]) if isinstance(self.weights, Magnitudes) else beta[None]

    def propose_jump(self, key: PRNGKeyArray) -> Theta:
        """Swap two weights or rotate them all, and move l so that the sum stays as rough as it was.

        With l learned, any member can play the data's lengthscale, and each way is a mode. A permutation is
        as likely as its inverse, and the shift of log l is a shear, so the proposal is symmetric.
        """
        if not (self.lengthscale.learned and self.weights.learned):
            return {}
        order, uniform = jnp.arange(self.count()), jax.random.uniform(key, (3,))
        i, j = (uniform[1:] * self.count()).astype(int)
        rotated = (order + jnp.where(uniform[0] < 0.25, 1, -1)) % self.count()
        order = jnp.where(uniform[0] < 0.5, rotated, order.at[i].set(j).at[j].set(i))
        curvatures, shares = jnp.tile(self.ratios.get_value(), self.copies) ** -2, self.shares()
        shift = 0.5 * jnp.log((shares[order] @ curvatures) / (shares @ curvatures))
        return {"weights": self.weights.value[order], "lengthscale": self.lengthscale.value + shift}


class _KernelSum(WeightedSum):
    dictionary: Dictionary

    def gram(self, x: Inputs, z: Points) -> Float[Array, "rows points"]:
        return self._summed(lambda kernel: kernel.gram(x, z))

    def variances(self, x: Inputs) -> Float[Array, " rows"]:
        return self._summed(lambda kernel: kernel.variances(x))

    def working_floats(self, rows: int) -> int:
        return (6 + sum(1 + self.dictionary.working_grams[index] for index in self.kernel_of)) * rows**2

    def _summed(self, function: Callable[[Kernel], Array]) -> Array:
        def term(index: int, coefficient: Array, ratio: Array) -> Array:
            return coefficient * function(self.dictionary(index, ratio * self.lengthscale()))

        coefficients, ratios, totals = self.coefficients(), self.ratios.get_value(), []
        for index in range(len(self.names)):
            own = np.flatnonzero(np.equal(self.kernel_of, index))
            totals.append(jax.vmap(partial(term, index))(coefficients[own], ratios[own]).sum(0))
        return sum(totals[1:], totals[0])


class _NetworkSum(WeightedSum, FeatureModel):
    """The members' features side by side, each times the root of its coefficient."""

    def __init__(
        self, spec: WeightedSumSpec, dim: int, key: PRNGKeyArray, power: int, dirichlet: bool
    ) -> None:
        super().__init__(spec, dim, power, dirichlet)
        learned = spec.member == "bnn"
        self.networks = nnx.List(
            Network(spec.at_unit_scale(spec.all_kernels()[index]), dim, member_key(key, member), learned)
            for member, index in enumerate(self.kernel_of * self.copies)
        )
        for member, network in enumerate(self.networks):
            if (smoothness := network.layers[0].smoothness) is not None:
                smoothness.name = f"member{member}_smoothness"

    def features(self, x: Inputs) -> Float[Array, "rows width"]:
        return jnp.hstack([amplitude * network(inputs) for network, inputs, amplitude in self._members(x)])

    def width(self) -> int:
        return sum(len(network.layers[-1].value) for network in self.networks)

    def units(self, x: Inputs) -> list[Units]:
        each = self.width() // self.count()
        return [
            group
            for member, (network, inputs, amplitude) in enumerate(self._members(x))
            for group in network.units(inputs, amplitude, member * each)
        ]

    def rescalings(self) -> list[Rescaling]:
        layers = (network.layers[0] for network in self.networks)
        return [
            Rescaling(self.lengthscale, layer)
            for layer in layers
            if layer.learned and self.lengthscale.learned
        ]

    def working_floats(self, rows: int) -> int:
        return super().working_floats(rows) + 4 * rows * self.count() * lower_units(self.networks[0].layers)

    def _members(self, x: Inputs) -> list[tuple[Network, Array, Array]]:
        """Each network, its inputs and its amplitude."""
        x, ratios = (
            x / jnp.atleast_1d(self.lengthscale())[None, :],
            jnp.tile(self.ratios.get_value(), self.copies),
        )
        amplitudes = jnp.sqrt(self.variance()) * self.weights() ** (self.power / 2)
        return [(network, x / ratios[j], amplitudes[j]) for j, network in enumerate(self.networks)]


def weighted_sum(
    spec: WeightedSumSpec, dim: int, key: PRNGKeyArray, power: int, dirichlet: bool
) -> WeightedSum:
    exact = spec.member == "gp"
    return _KernelSum(spec, dim, power, dirichlet) if exact else _NetworkSum(spec, dim, key, power, dirichlet)
