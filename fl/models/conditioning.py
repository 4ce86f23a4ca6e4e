"""The law of f at new points, given θ and either the targets or the readout."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from fl.gaussian import Targets, draw_normal
from fl.models.base import FeatureModel, Inputs, Model, Points

Readout = Float[Array, "readouts tasks"] | None


def conditional(
    model: Model, x: Inputs, y: Targets, readout: Readout, at: Points, joint: bool = False
) -> tuple[Float[Array, "points tasks"], Float[Array, "groups points *others"]]:
    """The mean of f, and its variances or, if `joint`, its covariance. One group stands for all the tasks."""
    plain = readout is None and not (model.likelihood and len(x))
    if plain and not joint:
        mean, variances = model.predict(x, y, at)
        return mean, variances[None]
    if isinstance(model, FeatureModel):
        if readout is not None:
            return model.design(at) @ readout, jnp.zeros((1,) + (len(at),) * (1 + joint), at.dtype)
        if not plain:
            return model.uneven(x, y).predict(model.design(at), joint)
        mean, covariance = model.covariance(x).predict(y, model.design(at), joint)
        return mean, covariance[None]
    cross = model.gram(x, at) + model.output_bias
    if readout is not None:
        explained = solve_triangular(model.basis(x), cross, lower=True)[None]
        mean = explained[0].T @ readout
    elif plain:
        mean, explained = model.condition(x, y, cross)
        explained = explained[None]
    else:
        mean, explained = model.uneven(x, y).condition(cross)
    if joint:
        return mean, (model.gram(at, at) + model.output_bias)[None] - explained.mT @ explained
    return mean, jnp.maximum((model.variances(at) + model.output_bias)[None] - (explained**2).sum(1), 0)


def draw_f(
    model: Model, key: PRNGKeyArray, x: Inputs, y: Targets, readout: Readout, at: Points
) -> Float[Array, "points tasks"]:
    """A joint draw."""
    if readout is None and not (model.likelihood and len(x)):
        return model.draw_f(key, x, y, at)
    if isinstance(model, FeatureModel):
        return model.design(at) @ (model.uneven(x, y).draw_readout(key) if readout is None else readout)
    mean, covariances = conditional(model, x, y, readout, at, joint=True)
    if len(covariances) == 1:
        return draw_normal(key, mean, covariances[0])
    by_task = jax.random.split(key, len(covariances)), mean.T[:, :, None], covariances
    return jax.lax.map(lambda each: draw_normal(*each), by_task)[:, :, 0].T
