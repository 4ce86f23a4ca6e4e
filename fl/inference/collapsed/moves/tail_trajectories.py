"""Trajectories for a few outlying units alone, which carry the fit where the prior is too smooth.

The other units stand still, so their covariance C is factored once. With the chosen units' features U and
h = UᵀC⁻¹y, the log evidence is constant − ½T·log|S| + ½ tr(hᵀS⁻¹h), where S = I + UᵀC⁻¹U. A step therefore
costs a small part of a whole gradient. The chance of having chosen these units is part of the target, since
it depends on them.
"""

import blackjax
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from fl.gaussian import Scalar, cholesky, logdet_from, plus_identity
from fl.inference.collapsed.moves.hamiltonian import Tuning, jittered
from fl.inference.collapsed.moves.span import Span
from fl.inference.collapsed.moves.target import Info, Target
from fl.models import Theta
from fl.models.base import unit_law
from fl.models.laws import UnitLaw

CHOSEN, POWER = 4, 6
"""So many units are drawn in turn, without replacement, in proportion to (1 + radius²) to this power."""
TRAJECTORIES, LEAPFROG_STEPS = 2, (3, 8)


def _log_weights(law: UnitLaw, units: Float[Array, "units size"]) -> Float[Array, " units"]:
    return POWER * jnp.log1p((law.radial(units) ** 2).sum(1))


def _choose(key: PRNGKeyArray, law: UnitLaw, units: Float[Array, "units size"]) -> Int[Array, " chosen"]:
    """Their places, in the order in which they were drawn."""
    return jax.lax.top_k(_log_weights(law, units) + jax.random.gumbel(key, (len(units),)), CHOSEN)[1]


def passed_over(key: PRNGKeyArray, target: Target, theta: Theta) -> Bool[Array, " units"]:
    """Which units one such choice leaves out."""
    layer = target.model.at(theta).units(target.x)[0].layer
    return jnp.ones(len(layer.value), bool).at[_choose(key, unit_law(layer), layer.value)].set(False)


def log_chance(log_weights: Float[Array, " chosen"], log_others: Scalar) -> Scalar:
    """Of drawing units of these weights in this order, given the total weight of the others."""
    remaining = jnp.triu(jnp.ones((CHOSEN, CHOSEN + 1), bool))
    totals = jax.nn.logsumexp(jnp.where(remaining, jnp.append(log_weights, log_others)[None, :], -jnp.inf), 1)
    return (log_weights - totals).sum()


def tail_trajectories(
    key: PRNGKeyArray, target: Target, theta: Theta, *, tuning: Tuning
) -> tuple[Theta, Info]:
    """Of the first group of units. They take the whole trajectory's step, which the stiffest unit has set."""
    model, (choice_key, key) = target.model.at(theta), jax.random.split(key)
    (layer, first, features), covariance, y = target.regression(model, 0)
    law, name = unit_law(layer), model.name_of(layer)
    places = _choose(choice_key, law, layer.value)
    log_others = jax.nn.logsumexp(_log_weights(law, layer.value).at[places].set(-jnp.inf))
    kept = jnp.ones(covariance.features.shape[1], y.dtype).at[first + places].set(0)
    whiten = Span.of(covariance._replace(features=covariance.features * kept[None, :])).whitener()
    masses = tuning.inverse_mass[name][places].ravel()

    @jax.jit
    def log_density(units: Float[Array, "chosen size"]) -> Scalar:
        products = whiten(jnp.hstack([features(units), y])).cross(slice(CHOSEN), slice(None))
        lower = cholesky(plus_identity(products[:, :CHOSEN], 1.0))
        fit = solve_triangular(lower, products[:, CHOSEN:], lower=True)
        evidence = 0.5 * ((fit**2).sum() - y.shape[1] * logdet_from(lower))
        return law.log_prob(units) + evidence + log_chance(_log_weights(law, units), log_others)

    def once(index: Array, state: blackjax.mcmc.hmc.HMCState) -> blackjax.mcmc.hmc.HMCState:
        own_key, jitter_key = jax.random.split(jax.random.fold_in(key, index))
        steps, step = jittered(jitter_key, tuning, LEAPFROG_STEPS)
        return blackjax.hmc.build_kernel()(own_key, state, log_density, step, masses, steps)[0]

    start = blackjax.hmc.init(layer.value[places], log_density)
    end = jax.lax.fori_loop(0, TRAJECTORIES, once, start)
    return theta | {name: layer.value.at[places].set(law.wrap(end.position))}, {}
