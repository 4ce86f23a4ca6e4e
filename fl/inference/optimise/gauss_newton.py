"""The precision of hidden weights under any likelihood, with the readout integrated out.

With J the Jacobian of f = Bv̂ in those weights, it is the prior's plus JᵀSJ, where S = W − WBH⁻¹BᵀW.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, PRNGKeyArray

from fl.inference.method import Problem
from fl.inference.optimise.curvature import FISHER_SAMPLES, Precision, low_rank, prior_precision
from fl.inference.optimise.readout_mode import Curvature, Joint, Readout
from fl.models import Theta

Columns = Float[Array, "rows tasks k"]


class _Fit(NamedTuple):
    joint: Joint
    readout: Readout
    curvature: Curvature
    lower: Array

    def explained(self, pull: Columns, white: Array | float = 0.0) -> Columns:
        """WBH⁻¹(Bᵀ·pull + white)."""
        basis = self.joint.basis
        right = jnp.tensordot(basis.T, pull, 1).reshape(self.readout.size, -1) + white
        moved = cho_solve((self.lower, True), right).reshape(*self.readout.shape, -1)
        return self.curvature @ jnp.tensordot(basis, moved, 1)


@jax.jit
def _fit(problem: Problem, theta: Theta) -> _Fit:
    joint = Joint.of(problem.model.at(theta), problem.x, problem.y)
    readout = joint.mode()
    curvature = joint.positive_curvature(joint.basis @ readout)
    return _Fit(joint, readout, curvature, joint.factor(curvature))


def _function(fit: _Fit, weights: Theta) -> Array:
    return (fit.joint.model.at(weights).basis(fit.joint.x) @ fit.readout).ravel()


@partial(jax.jit, static_argnums=0)
def _sensitivity(by_column: bool, fit: _Fit, weights: Theta, index: Array) -> Array:
    vector, unravel = ravel_pytree(weights)
    if by_column:
        direction = jnp.zeros_like(vector).at[index].set(1)
        return jax.jvp(lambda moved: _function(fit, unravel(moved)), (vector,), (direction,))[1]
    return jax.grad(lambda moved: _function(fit, unravel(moved))[index])(vector)


@jax.jit
def _times_s(fit: _Fit, b: Float[Array, "targets k"]) -> Array:
    pull = fit.curvature @ b.reshape(*fit.joint.y.shape, -1)
    return (pull - fit.explained(pull)).reshape(b.shape)


@jax.jit
def _diagonal(fit: _Fit, weights: Theta, key: PRNGKeyArray) -> Array:
    """The mean square of Jᵀz. If a ~ N(0, W) and ε ~ N(0, I), z = a − WBH⁻¹(Bᵀa + ε) has the covariance S."""
    values, vectors = jnp.linalg.eigh(fit.curvature)
    root, pull_back = (
        vectors * jnp.maximum(values, 0)[:, None] ** 0.5,
        jax.vjp(partial(_function, fit), weights)[1],
    )

    def add(index: Array, total: Array) -> Array:
        row_key, readout_key = jax.random.split(jax.random.fold_in(key, index))
        pull = root @ jax.random.normal(row_key, (*fit.joint.y.shape, 1))
        z = pull - fit.explained(pull, jax.random.normal(readout_key, (fit.readout.size, 1)))
        return total + ravel_pytree(pull_back(z.ravel()))[0] ** 2 / FISHER_SAMPLES

    return jax.lax.fori_loop(0, FISHER_SAMPLES, add, jnp.zeros_like(ravel_pytree(weights)[0]))


def gauss_newton(
    problem: Problem, theta: Theta, names: tuple[str, ...], diagonal: bool, key: PRNGKeyArray
) -> Precision:
    """Of these entries of θ, with the others held."""
    fit, weights = _fit(problem, theta), {name: theta[name] for name in names}
    prior = prior_precision(fit.joint.model, names)
    if diagonal or not problem.y.size:
        return Precision(np.sqrt(prior), 1 + np.asarray(_diagonal(fit, weights, key)) / prior, None)
    return low_rank(
        np.sqrt(prior),
        problem.y.size,
        lambda by_column, index: _sensitivity(by_column, fit, weights, index),
        lambda b: np.asarray(_times_s(fit, b)),
    )
