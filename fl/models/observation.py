"""The part of a model that holds its likelihood, unless that is one Gaussian noise on complete targets."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.scipy.special import ndtr
from jaxtyping import Array, ArrayLike, Float, ScalarLike

from fl.errors import InputError
from fl.gaussian import Scalar
from fl.likelihoods import Additive, Bernoulli, Gaussian, Likelihood, LogProbs, StudentT, Values
from fl.models.cosine import cos
from fl.models.latent import Floored, Frozen, Hyper, Latent, prior_if_learned
from fl.options import Prior
from fl.uneven import Precisions

HARMONICS = 6
"""Of each input, in a noise that varies with the input."""


def _hyper(spec: Any, likelihood: Likelihood, name: str) -> Hyper:
    value, prior, floor = getattr(likelihood, name), prior_if_learned(spec, name), likelihood.floors.get(name)
    if not (prior and floor):
        return Hyper(name, value, prior)
    if value <= floor:
        raise InputError(f"a learned {name} stays above {floor:g}, so `model.{name}` must too")
    return Floored(name, value, floor, prior)


class NoiseProfile(nnx.Module):
    """exp Σ_dk c_dk·√2·cos(kπu_d)/(k√D), with c standard normal and u_d the normal CDF of input d's z-score.

    These are the first terms of Brownian motion in each input. The profile levels off beyond the data.
    """

    def __init__(self, x: Float[np.ndarray, "rows dim"]) -> None:
        centre, sd = (x.mean(0), x.std(0)) if len(x) else (np.zeros(x.shape[1]),) * 2
        self.centre, self.spread = Frozen(jnp.asarray(centre)), Frozen(jnp.asarray(np.where(sd > 0, sd, 1.0)))
        self.factors = Hyper("noise_profile", 1.0, Prior(), (x.shape[1] * HARMONICS,))

    def __call__(self, x: Float[Array, "rows dim"]) -> Float[Array, "rows 1"]:
        u = ndtr((x - self.centre.get_value()[None]) / self.spread.get_value()[None])
        k = np.arange(1, HARMONICS + 1, dtype=x.dtype)[None, None]
        waves = cos(np.pi * k * u[:, :, None]) * (2 / x.shape[1]) ** 0.5 / k
        return jnp.exp(waves.reshape(len(x), self.factors.value.size) @ self.factors.value)[:, None]


class Observation(nnx.Module):
    """A likelihood with its hyperparameters, and what it must know of the training rows.

    `HMC` adds one of two latent variables, given which the evidence has a closed form: the `precisions` that
    make Student's or the logistic likelihood Gaussian, or else the `readout` itself.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        spec: Any,
        x: np.ndarray,
        y: np.ndarray,
        errors: np.ndarray | None,
        classes: tuple,
    ) -> None:
        options = likelihood.options()
        numbers = [name for name, value in options.items() if isinstance(value, float) and value > 0]
        self.kind, self.classes = type(likelihood), classes
        self.settings = tuple((name, value) for name, value in options.items() if name not in numbers)
        try:
            hash(self.settings)
        except TypeError:
            raise InputError(f"the options of {self.kind.__name__} must be numbers, text or tuples") from None
        self.parameters = nnx.Dict({name: _hyper(spec, likelihood, name) for name in numbers})
        varies = likelihood.noise_varies_with if isinstance(likelihood, Additive) else ()
        prior, tasks = spec.priors.get("noise", Prior()), y.shape[1]
        self.noises = nnx.data(Hyper("noise", spec.noise, prior, (tasks,)) if "target" in varies else None)
        self.profile = nnx.data(NoiseProfile(x) if "input" in varies else None)
        self.errors = nnx.data(
            None if errors is None else Frozen(jnp.asarray(np.nan_to_num(errors, nan=1.0), float))
        )
        self.has_gaps, self.tasks = bool(np.isnan(y).any()), tasks
        self.precisions: Latent | None = nnx.data(None)
        self.readout: Latent | None = nnx.data(None)

    @property
    def is_gaussian(self) -> bool:
        """Whether f can be integrated out. A subclass of `Gaussian` may have another density."""
        return self.kind is Gaussian or self.precisions is not None

    @property
    def runs_own_code(self) -> bool:
        return not self.kind.__module__.startswith("fl.")

    @property
    def is_student(self) -> bool:
        return self.kind is StudentT

    @property
    def is_scale_mixture(self) -> bool:
        return self.kind in (StudentT, Bernoulli)

    @property
    def tasks_share_noise(self) -> bool:
        by_task = self.has_gaps or self.noises is not None or self.is_scale_mixture or self.errors is not None
        return self.tasks == 1 or not by_task

    def values(self) -> dict[str, Array]:
        return {name: hyper() for name, hyper in self.parameters.items()}

    def unbound(self) -> Likelihood:
        """The likelihood, still without its noise and `values`."""
        return self.kind.__new__(self.kind).at(**dict(self.settings))

    def sds(self, noise: Scalar, x: Float[Array, "rows dim"]) -> Float[Array, "rows #tasks"]:
        """σ at any inputs, without the known errors of the training rows."""
        by_task = noise[None, None] if self.noises is None else self.noises()[None]
        return by_task * (jnp.ones((len(x), 1), x.dtype) if self.profile is None else self.profile(x))

    def of_new_rows(self, noise: Scalar, x: Float[Array, "rows dim"]) -> Likelihood:
        return self.unbound().at(noise=self.sds(noise, x), **self.values())

    def of_training_rows(self, noise: Scalar, x: Float[Array, "rows dim"]) -> Likelihood:
        likelihood = self.of_new_rows(noise, x)
        if self.errors is None:
            return likelihood
        if len(errors := self.errors.get_value()) != len(x):
            raise InputError("known errors belong to all the training rows together; use every row")
        return likelihood.at(noise=jnp.sqrt(likelihood.noise**2 + errors**2))

    def log_prob(self, noise: Scalar, x: Float[Array, "rows dim"], y: Values, f: Values) -> LogProbs:
        """Of training rows. A missing target has 0."""
        likelihood = self.of_training_rows(noise, x)
        if not self.has_gaps:
            return likelihood.log_prob(y, f)
        # Any target that is present can stand in, and keeps the gradient finite.
        return jnp.where(jnp.isnan(y), 0, likelihood.log_prob(jnp.where(jnp.isnan(y), jnp.nanmax(y), y), f))

    def variances(self, noise: Scalar, x: Float[Array, "rows dim"]) -> Float[Array, "rows #tasks"]:
        """Of the training rows' Gaussian noise."""
        if not self.is_gaussian:
            raise InputError(f"f cannot be integrated out under the likelihood {self.kind.__name__}")
        variances = self.of_training_rows(noise, x).noise ** 2
        return variances if self.precisions is None else variances / self.precisions.value

    def targets(self, y: Values) -> Values:
        """What the Gaussian noise is added to. A model that has no noise of its own has σ = 1."""
        return (y - 0.5) / self.precisions.value if self.precisions and self.kind is Bernoulli else y

    def noise_precisions(self, noise: Scalar, x: Array, y: ArrayLike, extra: ScalarLike) -> Precisions:
        precisions = 1 / (self.variances(noise, x) + extra)
        return jnp.where(jnp.isnan(y), 0, precisions) if self.has_gaps else precisions
