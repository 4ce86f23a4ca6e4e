"""Parallel tempering over the noise: rung k adds the variance τ_k² to it, and τ₀ = 0."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from fl.gaussian import Scalar
from fl.inference.collapsed.moves import Target
from fl.models import Theta

HOTTEST = 3.0
"""The factor by which an automatic ladder raises the noise."""
MOST_RUNGS = 10


def _log_growth(observations: int) -> float:
    return 1.7 / np.sqrt(max(observations, 10))


def rungs_needed(observations: int) -> int:
    return min(1 + int(np.ceil(np.log(HOTTEST) / _log_growth(observations))), MOST_RUNGS)


def ladder(noise: float, observations: int, rungs: int) -> Float[np.ndarray, " rungs"]:
    """The τ_k² for which the total sd grows geometrically, by steps that shrink as 1/√observations."""
    return max(noise, 1e-3) ** 2 * np.expm1(2 * _log_growth(observations) * np.arange(rungs))


def exchange(
    key: PRNGKeyArray, target: Target, thetas: Theta, extras: Array, parity: Array
) -> tuple[Theta, Array]:
    """Offer each even (or odd) rung's θ to the rung above. Returns the θs and the share that traded."""
    rung = jnp.arange(len(extras))
    partner = jnp.clip(jnp.where(rung % 2 == parity, rung + 1, rung - 1), 0, len(extras) - 1)

    def gain(entry: tuple[Theta, Array]) -> Array:
        theta, variances = entry
        there, here = jax.lax.map(lambda v: target._replace(extra_variance=v).log_evidence(theta), variances)
        return there - here

    gains = jax.lax.map(gain, (thetas, jnp.stack([extras[partner], extras], axis=1)))
    uniform = jax.random.uniform(key, rung.shape)[jnp.minimum(rung, partner)]
    traded = (jnp.log(uniform) < gains + gains[partner]) & (partner != rung)
    source = jnp.where(traded, partner, rung)
    return jax.tree.map(lambda values: values[source], thetas), traded.sum() / (len(extras) - 1)


def annealing_variance(target: Target, done: Array, annealed: ScalarLike) -> Scalar:
    """What to add to the noise variance in iteration `done` of a warm-up: exactly 0 from `annealed` on.

    The whole sd falls geometrically from half that of y to the noise, or to a thousandth if that is learned.
    """
    first, progress = 0.5 * target.spread(), done / jnp.maximum(annealed, 1)
    if target.model.noise.learned:
        variance = (first * 2e-3**progress) ** 2
    else:
        noise = target.model.noise()
        variance = (first ** (1 - progress) * noise**progress) ** 2 - noise**2
    return jnp.where(done < annealed, jnp.maximum(variance, 0), 0)
