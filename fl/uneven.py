"""Gaussian noise whose variance differs between rows or tasks, and targets that are missing.

Dividing each row by its noise sd leaves a problem whose noise is 1. A missing target is a row divided by
infinity. Tasks that have the same noise form one group, and share a factorisation.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from fl.gaussian import Dense, Features, Scalar, plus_identity

Precisions = Float[Array, "rows #tasks"]
"""One over the noise variance; 0 where the target is missing. One column serves all the tasks."""


def _ungrouped(values: Float[Array, "groups points each"]) -> Float[Array, "points tasks"]:
    return jnp.moveaxis(values, 0, 1).reshape(values.shape[1], values.shape[0] * values.shape[2])


class Uneven(NamedTuple):
    """Every array has a leading axis of groups."""

    covariances: Any
    """Of the scaled targets: a `Dense` or a `Features`."""
    scales: Float[Array, "groups rows"]
    scaled: Float[Array, "groups rows each"]

    @classmethod
    def of_gram(cls, gram: Float[Array, "rows rows"], y: Array, precisions: Precisions) -> "Uneven":
        scales, scaled = _scaled(y, precisions)
        return cls(
            jax.vmap(lambda s: Dense(plus_identity(jnp.outer(s, s) * gram, 1)))(scales), scales, scaled
        )

    @classmethod
    def of_features(cls, features: Float[Array, "rows width"], y: Array, precisions: Precisions) -> "Uneven":
        scales, scaled = _scaled(y, precisions)
        return cls(Features(scales[:, :, None] * features[None], jnp.ones_like(scales[:, 0])), scales, scaled)

    def log_evidence(self) -> Scalar:
        """That of the scaled targets, with the scaling's Jacobian. A missing one counted as N(0; 0, 1)."""
        logs = jnp.log(jnp.where(self.scales > 0, self.scales, jnp.sqrt(2 * jnp.pi)))
        each = jax.vmap(type(self.covariances).log_evidence)(self.covariances, self.scaled)
        return each.sum() + self.scaled.shape[2] * logs.sum()

    def condition_number(self) -> Scalar:
        return jax.vmap(type(self.covariances).condition_number)(self.covariances).max()

    def condition(
        self, cross: Float[Array, "rows points"]
    ) -> tuple[Float[Array, "points tasks"], Float[Array, "groups rows points"]]:
        """As `Dense.condition`, for one that was made from a Gram."""
        crosses = self.scales[:, :, None] * cross[None]
        means, explained = jax.vmap(Dense.condition)(self.covariances, self.scaled, crosses)
        return _ungrouped(means), explained

    def predict(self, at: Float[Array, "points width"], joint: bool) -> tuple[Array, Array]:
        """As `Features.predict`, with a leading axis of groups on the variances."""
        means, spreads = jax.vmap(lambda c, y: c.predict(y, at, joint))(self.covariances, self.scaled)
        return _ungrouped(means), spreads

    def readout_mean(self) -> Float[Array, "width tasks"]:
        return _ungrouped(jax.vmap(Features.readout_mean)(self.covariances, self.scaled))

    def draw_readout(self, key: PRNGKeyArray) -> Float[Array, "width tasks"]:
        keys = jax.random.split(key, len(self.scales))
        return _ungrouped(jax.vmap(Features.draw_readout)(self.covariances, keys, self.scaled))


def _scaled(y: Float[Array, "rows tasks"], precisions: Precisions) -> tuple[Array, Array]:
    present = precisions > 0
    scales = jnp.where(present, jnp.sqrt(jnp.where(present, precisions, 1)), 0)
    scaled = scales * jnp.nan_to_num(y)
    return scales.T, scaled[None] if scales.shape[1] == 1 else scaled.T[:, :, None]
