"""The precision of a normal approximation to p(θ | y) at a point."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from fl.backend import on_all_cores
from fl.inference.method import Problem
from fl.inference.optimise.mode import negative_log_posterior
from fl.models import FeatureModel, Hyper, Model, Theta
from fl.models.laws import UnitLaw

FISHER_SAMPLES = 256
DIFFERENCE = 1e-4
FLAT_PHASE = 1 / (2 * np.pi)
"""The precision at which a normal curve of height 1 has area 2π, as a flat phase does."""


class Precision(NamedTuple):
    """As a ratio to the prior's, diag(scale²): `values` along `vectors`, and 1 across them."""

    scale: Float[np.ndarray, " size"]
    values: Float[np.ndarray, " rank"]
    vectors: Float[np.ndarray, "size rank"] | None
    """None stands for the identity."""

    def logdet(self) -> float:
        return float(np.log(self.values).sum() + 2 * np.log(self.scale).sum())

    def colour(self, white: Float[np.ndarray, "draws size"]) -> Float[np.ndarray, "draws size"]:
        """Draws with this precision, from standard normals."""
        if self.vectors is None:
            return white / np.sqrt(self.values) / self.scale
        return (white + (white @ self.vectors * (self.values**-0.5 - 1)) @ self.vectors.T) / self.scale


@jax.jit
def _prior_precisions(model: Model) -> Theta:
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
    return precisions


def prior_precision(model: Model, names: Collection[str]) -> Float[np.ndarray, " size"]:
    precisions = jax.device_get(_prior_precisions(model))
    return np.concatenate([precisions[name].ravel() for name in sorted(names)])


@jax.jit
def _hessian_row(problem: Problem, theta: Theta, key: PRNGKeyArray, index: Array) -> Array:
    vector, unravel = ravel_pytree(theta)
    gradient = jax.grad(lambda moved: negative_log_posterior(problem, unravel(moved), key))
    direction = jnp.zeros_like(vector).at[index].set(1)
    if problem.model.has_explicit_readout():  # Laplace's evidence has only a first derivative.
        before, after = jax.lax.map(
            gradient, vector[None] + jnp.outer(jnp.array([-1, 1]) * DIFFERENCE, direction)
        )
        return (after - before) / (2 * DIFFERENCE)
    return jax.jvp(gradient, (vector,), (direction,))[1]


@jax.jit
def _solve(problem: Problem, theta: Theta, b: Array) -> Array:
    return problem.model.at(theta).covariance(problem.x).solve(b)


@partial(jax.jit, static_argnums=0)
def _sensitivity(by_column: bool, problem: Problem, theta: Theta, alpha: Array, index: Array) -> Array:
    """One column or row of the Jacobian of Cα in θ."""
    vector, unravel = ravel_pytree(theta)

    def product(moved: Array) -> Array:
        model, x = problem.model.at(unravel(moved)), problem.x
        if isinstance(model, FeatureModel):
            signal = model.features(x) @ (model.features(x).T @ alpha)
        else:
            signal = model.gram(x, x) @ alpha
        return (signal + model.noise() ** 2 * alpha).ravel()

    if by_column:
        return jax.jvp(product, (vector,), (jnp.zeros_like(vector).at[index].set(1),))[1]
    return jax.grad(lambda moved: product(moved)[index])(vector)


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
    scale = np.sqrt(prior_precision(problem.model.at(theta), theta))
    rows = np.array(on_all_cores(partial(_hessian_row, problem, theta, key), np.arange(len(scale))))
    return Precision(scale, *np.linalg.eigh((rows + rows.T) / 2 / np.outer(scale, scale)))


def average_information(problem: Problem, theta: Theta) -> Precision:
    """The prior's precision plus ½UᵀC⁻¹U, where column i of U is (∂C/∂θ_i)C⁻¹y.

    Its mean over y is the Fisher information of p(y | θ). It is positive, and its rank is at most the number
    of targets, so it needs no matrix of θ by θ.
    """
    scale, rows = np.sqrt(prior_precision(problem.model.at(theta), theta)), len(problem.y)
    if rows == 0:
        return Precision(scale, np.ones(len(scale)), None)
    alpha = _solve(problem, theta, problem.y)
    return low_rank(
        scale,
        problem.y.size,
        lambda by_column, index: _sensitivity(by_column, problem, theta, alpha, index),
        lambda b: np.asarray(_solve(problem, theta, b.reshape(rows, -1))).reshape(b.shape) / 2,
    )


def low_rank(
    scale: Float[np.ndarray, " size"],
    targets: int,
    sensitivity: Callable[[bool, Array], Array],
    middle: Callable[[np.ndarray], np.ndarray],
) -> Precision:
    """diag(scale²) + UᵀMU. `sensitivity` gives a column or else a row of U, and `middle` multiplies by M."""
    by_column = len(scale) <= targets
    parts = np.array(on_all_cores(partial(sensitivity, by_column), np.arange(min(len(scale), targets))))
    basis, reduced = np.linalg.qr((parts if by_column else parts.T) / scale[:, None])
    values, vectors = np.linalg.eigh(reduced @ middle(reduced.T))
    return Precision(scale, 1 + np.maximum(values, 0), basis @ vectors)


def diagonal_fisher(problem: Problem, theta: Theta, key: PRNGKeyArray) -> Precision:
    """The prior's precision plus the diagonal of the Fisher information of p(y | θ)."""
    prior = prior_precision(problem.model.at(theta), theta)
    fisher = np.asarray(_fisher_diagonal(problem, theta, key, FISHER_SAMPLES))
    return Precision(np.sqrt(prior), 1 + fisher / prior, None)
