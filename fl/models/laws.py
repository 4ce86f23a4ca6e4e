"""Prior distributions of the entries of θ, on the unconstrained scale that samplers move on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from fl.gaussian import Scalar
from fl.options import Prior

Shape = tuple[int, ...]
LOG_2PI = 1.8378770664093453


class Law(ABC):
    @abstractmethod
    def log_prob(self, value: Array) -> Scalar:
        """The normalised log density of the whole array."""

    @abstractmethod
    def sample(self, key: PRNGKeyArray, shape: Shape) -> Array: ...

    def wrap(self, value: Array) -> Array:
        """The same point, with any angles brought into [0, 2π)."""
        return value


@dataclass(frozen=True)
class Normal(Law):
    """Independent standard normals."""

    def log_prob(self, value: Array) -> Scalar:
        return -0.5 * (value**2 + LOG_2PI).sum()

    def sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jax.random.normal(key, shape)


@dataclass(frozen=True)
class Categorical(Law):
    """An integer index with these log probabilities."""

    log_probs: Float[Array, " choices"]

    def log_prob(self, value: Array) -> Scalar:
        return self.log_probs[value].sum()

    def sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jax.random.categorical(key, self.log_probs, shape=shape)


@dataclass(frozen=True)
class LogRatio(Law):
    """The law of u = log(value / centre) for a positive hyperparameter.

    With p the power named by `prior.on` and r = exp(pu), r is lognormal with median 1, Gamma(a, rate a),
    InverseGamma(a, scale a) or half-normal(1), where a = 1/width².
    """

    prior: Prior

    @property
    def _power(self) -> float:
        return {"value": 1.0, "square": 2.0, "root": 0.5}[self.prior.on]

    @property
    def _gamma(self) -> tuple[float, float]:
        """The shape a and the power q for which exp(qu) ~ Gamma(a, rate a)."""
        if self.prior.family == "half-normal":
            return 0.5, 2 * self._power
        return self.prior.width**-2, self._power if self.prior.family == "gamma" else -self._power

    def log_prob(self, value: Array) -> Scalar:
        if self.prior.family == "lognormal":
            sd = self.prior.width / self._power
            return Normal().log_prob(value / sd) - value.size * jnp.log(sd)
        a, q = self._gamma
        return (a * (jnp.log(a) + q * value - jnp.exp(q * value)) - gammaln(a) + jnp.log(abs(q))).sum()

    def sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        if self.prior.family == "lognormal":
            return self.prior.width / self._power * jax.random.normal(key, shape)
        a, q = self._gamma
        return (jax.random.loggamma(key, a, shape) - jnp.log(a)) / q


@dataclass(frozen=True)
class UnitLaw(Law):
    """Independent hidden units, one per row: the incoming weights, then the bias or phase.

    The weights are standard normal, or, for a Matérn-ν spectrum, z/√g with one g ~ Gamma(ν, rate ν) per
    unit: a multivariate Student-t. A phase is uniform on the circle and a bias is standard normal.
    """

    periodic: bool
    smoothness: ScalarLike | None = None

    def radial(self, units: Float[Array, "*units size"]) -> Float[Array, "*units radial"]:
        """The coordinates whose joint law is spherical: all but a phase."""
        return units[..., :-1] if self.periodic else units

    def log_prob_each(self, units: Float[Array, "*units size"]) -> Float[Array, "*units"]:
        weights = self.radial(units)
        dim, square = weights.shape[-1], (weights**2).sum(-1)
        phase = -LOG_2PI if self.periodic else 0.0
        if self.smoothness is None:
            return phase - 0.5 * (square + dim * LOG_2PI)
        nu = self.smoothness
        constant = gammaln(nu + dim / 2) - gammaln(nu) - dim / 2 * (LOG_2PI + jnp.log(nu))
        return phase + constant - (nu + dim / 2) * jnp.log1p(square / (2 * nu))

    def log_prob(self, value: Array) -> Scalar:
        return self.log_prob_each(value).sum()

    def sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        normal_key, gamma_key = jax.random.split(key)
        white = jax.random.normal(normal_key, shape)
        if self.smoothness is None:
            return self.from_white(white, jnp.ones(shape[:-1]))
        log_g = jax.random.loggamma(gamma_key, self.smoothness, shape[:-1]) - jnp.log(self.smoothness)
        return self.from_white(white, jnp.exp(-0.5 * log_g))

    def from_white(
        self, white: Float[Array, "*units size"], scale: Float[Array, "*units"]
    ) -> Float[Array, "*units size"]:
        """Units whose radial coordinates are normal with this sd, from standard normals."""
        units = white * scale[..., None]
        if self.periodic:
            return units.at[..., -1].set(jnp.pi * (1 + jax.lax.erf(white[..., -1] / 2**0.5)))
        return units

    def wrap(self, value: Array) -> Array:
        return value.at[..., -1].set(value[..., -1] % (2 * jnp.pi)) if self.periodic else value
