"""What a move is, and the distribution that it must preserve."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from fl.gaussian import Features, Scalar
from fl.models import FeatureModel, Model, Theta
from fl.models.base import Units


class Target(NamedTuple):
    """p(θ)·p(y | θ), with `extra_variance` added to the noise."""

    model: Model
    x: Float[Array, "rows dim"]
    y: Float[Array, "rows tasks"]
    extra_variance: ScalarLike = 0.0

    def log_evidence(self, theta: Theta) -> Scalar:
        return self.model.at(theta).log_evidence(self.x, self.y, self.extra_variance)

    def log_density(self, theta: Theta) -> Scalar:
        model = self.model.at(theta)
        return model.log_prior() + model.log_evidence(self.x, self.y, self.extra_variance)

    def spread(self) -> Scalar:
        """The sd of the targets."""
        return self.y.std() if self.model.likelihood is None else jnp.nanstd(self.y)

    def swappable_units(self) -> list[Units]:
        """A swap updates one Gaussian covariance, which all the tasks must share."""
        noise = self.model.likelihood
        return (
            self.model.units(self.x)
            if noise is None or (noise.is_gaussian and noise.tasks_share_noise)
            else []
        )

    def regression(self, model: Model, group: int) -> tuple[Units, Features, Float[Array, "rows tasks"]]:
        """A group of this model's units, its covariance and the targets, scaled to have one noise."""
        assert isinstance(model, FeatureModel)
        units = model.units(self.x)[group]
        if model.likelihood is None:
            return units, model.covariance(self.x, self.extra_variance), self.y
        y, precisions = model.weighted(self.x, self.y, self.extra_variance)
        scales = jnp.sqrt(precisions)
        covariance = Features(scales * model.design(self.x), jnp.ones((), scales.dtype))
        return (
            units._replace(features=lambda some: scales * units.features(some)),
            covariance,
            scales * y,
        )


class End(NamedTuple):
    """Where a trajectory has left the flattened θ, accepted or not, and how it fared."""

    position: Array
    force: Array
    acceptance: Array
    divergent: Array
    leapfrog_steps: Array


LogDensity = Callable[[Array], Scalar]
Info = dict[str, Any]
"""What a move reports, such as its rate of acceptance."""
Move = Callable[[PRNGKeyArray, Target, Theta], tuple[Theta, Info]]
