"""The precision of a normal approximation to p(θ | y) at a point."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from fl.backend import on_all_cores
from fl.inference.map import negative_log_posterior
from fl.inference.method import Problem
from fl.models import Hyper, Model, Theta
from fl.models.laws import UnitLaw

FISHER_SAMPLES = 256
FLAT_PHASE = 1 / (2 * np.pi)
"""The precision at which a normal curve of height 1 has area 2π, as a flat phase does."""


class Precision(NamedTuple):
    """S·V·diag(values)·Vᵀ·S, where S² is the diagonal of the prior's precision."""

    scale: Float[np.ndarray, " size"]
    values: Float[np.ndarray, " size"]
    vectors: Float[np.ndarray, "size size"] | None
    """None stands for the identity."""

    def logdet(self) -> float:
        return float(np.log(self.values).sum() + 2 * np.log(self.scale).sum())

    def colour(self, white: Float[np.ndarray, "draws size"]) -> Float[np.ndarray, "draws size"]:
        """Draws with this precision, from standard normals."""
        draws = white / np.sqrt(self.values)
        return (draws if self.vectors is None else draws @ self.vectors.T) / self.scale


@jax.jit
def _prior_precision(model: Model) -> Array:
    """Its curvature for a hyperparameter. Weights get 1, since a Student-t's is negative in the tails."""
    precisions = {}
    for name, latent in model.latents().items():
        law, precision = latent.law(), jnp.ones_like(latent.value)
        if isinstance(latent, Hyper):
            hessian = jax.hessian(law.log_prob)(latent.value).reshape(precision.size, precision.size)
            precision = jnp.maximum(-jnp.diagonal(hessian), 1e-6)
        elif isinstance(law, UnitLaw) and law.periodic:
            precision = precision.at[:, -1].set(FLAT_PHASE)
        precisions[name] = precision
    return ravel_pytree(precisions)[0]


@jax.jit
def _hessian_row(problem: Problem, theta: Theta, key: PRNGKeyArray, index: Array) -> Array:
    vector, unravel = ravel_pytree(theta)
    gradient = jax.grad(lambda moved: negative_log_posterior(problem, unravel(moved), key))
    return jax.jvp(gradient, (vector,), (jnp.zeros_like(vector).at[index].set(1),))[1]


@partial(jax.jit, static_argnums=3)
def _fisher_diagonal(problem: Problem, theta: Theta, key: PRNGKeyArray, samples: int) -> Array:
    """The mean square of the evidence's gradient, over targets drawn from the model itself."""
    model, x, y, _ = problem

    def add(index: Array, total: Array) -> Array:
        drawn = model.at(theta).covariance(x).sample(jax.random.fold_in(key, index), y.shape[1])
        score = jax.grad(lambda moved: model.at(moved).log_evidence(x, drawn))(theta)
        return total + ravel_pytree(score)[0] ** 2 / samples

    return jax.lax.fori_loop(0, samples, add, jnp.zeros_like(ravel_pytree(theta)[0]))


def hessian(problem: Problem, theta: Theta, key: PRNGKeyArray) -> Precision:
    """Of −log p(y, θ). Its values may be negative."""
    scale = np.sqrt(np.asarray(_prior_precision(problem.model.at(theta))))
    rows = np.array(on_all_cores(partial(_hessian_row, problem, theta, key), np.arange(len(scale))))
    return Precision(scale, *np.linalg.eigh((rows + rows.T) / 2 / np.outer(scale, scale)))


def diagonal_fisher(problem: Problem, theta: Theta, key: PRNGKeyArray) -> Precision:
    """The prior's precision plus the diagonal of the Fisher information of p(y | θ)."""
    prior = np.asarray(_prior_precision(problem.model.at(theta)))
    fisher = np.asarray(_fisher_diagonal(problem, theta, key, FISHER_SAMPLES))
    return Precision(np.sqrt(prior), 1 + fisher / prior, None)
