"""Independent normals over the weights, wrapped where they are phases, and their evidence lower bound."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.method import Problem
from fl.inference.optimise.objective import READOUT, Point, condition_number
from fl.inference.weight_space import minibatch
from fl.models import Model, Theta
from fl.models.laws import LOG_2PI, UnitLaw

MEAN, LOG_SD = "mean/", "log_sd/"
NARROW, UNIFORM = np.log(0.4), np.log(6.0)
"""A wrapped normal is a normal below the first log sd, and uniform above the second, to 1e-14 nats."""


def _entropy_series(log_sd: np.ndarray) -> np.ndarray:
    """log 2π + Σ_k [2(−1)^k q^(k(k+1)/2) / (k(1 − q^k)) − log(1 − q^k)], with q = exp(−sd²).

    It comes from the logarithm of Jacobi's triple product for the density.
    """
    k, q = np.arange(1, 400)[:, None], np.exp(-np.exp(2 * log_sd))[None, :]
    return LOG_2PI + (2 * (-1.0) ** k * q ** (k * (k + 1) / 2) / (k * (1 - q**k)) - np.log1p(-(q**k))).sum(0)


_CHEBYSHEV = np.polynomial.Chebyshev.interpolate(_entropy_series, 32, domain=[NARROW, UNIFORM]).coef.tolist()


def wrapped_entropy(log_sd: Array) -> Array:
    """The entropy of a normal wrapped around the circle, within 1e-7."""
    t = (2 * jnp.clip(log_sd, NARROW, UNIFORM) - NARROW - UNIFORM) / (UNIFORM - NARROW)
    this, later = jnp.zeros_like(t), jnp.zeros_like(t)
    for coefficient in _CHEBYSHEV[:0:-1]:
        this, later = coefficient + 2 * t * this - later, this
    return _CHEBYSHEV[0] + t * this - later + jnp.minimum(log_sd - NARROW, 0)


def entropy(model: Model, point: Point) -> Scalar:
    """Of q(θ). On the unwrapped line a phase's entropy, and so the bound, would grow without limit."""
    total = jnp.zeros(())
    for name, latent in model.latents().items():
        log_sd, law = point[LOG_SD + name], latent.law()
        if isinstance(law, UnitLaw) and law.periodic:
            log_sd, total = log_sd[:, :-1], total + wrapped_entropy(log_sd[:, -1]).sum()
        total += (log_sd + (1 + LOG_2PI) / 2).sum()
    return total


def draw_theta(model: Model, point: Point, key: PRNGKeyArray) -> Theta:
    return {
        name: point[MEAN + name]
        + jnp.exp(point[LOG_SD + name]) * jax.random.normal(jax.random.fold_in(key, index), value.shape)
        for index, (name, value) in enumerate(model.theta().items())
    }


def collapsed_loss(problem: Problem, point: Point, key: PRNGKeyArray) -> Scalar:
    """−ELBO of q(θ)·p(f | θ, y), from one draw of θ."""
    model = problem.model.at(draw_theta(problem.model, point, key))
    return -(model.log_evidence(problem.x, problem.y) + model.log_prior() + entropy(model, point))


def drawn_condition(problem: Problem, point: Point, key: PRNGKeyArray) -> Scalar:
    return condition_number(problem, draw_theta(problem.model, point, key), key)


@dataclass(frozen=True)
class WeightSpaceLoss:
    """−ELBO of q(θ)·q(v), from one draw of θ and one minibatch. The expectation over v is exact:

    E‖y − Φv‖² = ‖y − Φm‖² + Σ_j s_j²‖φ_j‖², and KL(q(v) ‖ p(v)) = Σ_j (m_j² + s_j² − 1)/2 − log s_j.
    Under any but one Gaussian noise, each row's f is drawn from its own normal, in a mirrored pair.
    """

    batch_size: int | None

    def __call__(self, problem: Problem, point: Point, key: PRNGKeyArray) -> Scalar:
        theta_key, batch_key = jax.random.split(key)
        model = problem.model.at(draw_theta(problem.model, point, theta_key))
        mean, log_sd = point[MEAN + READOUT], point[LOG_SD + READOUT]
        variance = jnp.exp(2 * log_sd)
        bound = model.log_prior() + entropy(model, point) - ((mean**2 + variance - 1) / 2 - log_sd).sum()
        if rows := len(problem.x):
            x, y = minibatch(problem, batch_key, self.batch_size or rows)
            design, noise = model.basis(x), model.noise()
            if model.likelihood is not None:
                white = jax.random.normal(jax.random.fold_in(batch_key, 1), y.shape)
                f, spread = design @ mean, jnp.sqrt(design**2 @ variance + 1e-300) * white
                fit = model.log_likelihood(x, y, f + spread) + model.log_likelihood(x, y, f - spread)
                return -bound - rows / len(x) * fit.sum() / 2
            misfit = ((y - design @ mean) ** 2).sum() + (design**2).sum(0) @ variance.sum(1)
            bound -= rows / len(x) * misfit / (2 * noise**2) + problem.y.size * (jnp.log(noise) + LOG_2PI / 2)
        return -bound
