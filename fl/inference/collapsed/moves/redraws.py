"""Redraw a unit from many candidates at once, favouring the outlying units that carry the fit.

With C the covariance without the unit, a candidate feature φ has log evidence
constant − ½T·log g + ½‖φᵀC⁻¹y‖²/g, where g = 1 + φᵀC⁻¹φ. The unit itself is among the candidates, and one is
drawn in proportion to its importance weight, which leaves the posterior invariant.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from fl.inference.collapsed.moves.proposals import Proposal
from fl.inference.collapsed.moves.span import Span
from fl.inference.collapsed.moves.target import Info, Target
from fl.models import Theta
from fl.models.base import Units, unit_law
from fl.models.laws import UnitLaw

REDRAWS = 2
CANDIDATES = 128
SHARES = (0.1, 0.7, 0.2)
PHASES = 12


def selection_weight(law: UnitLaw, units: Float[Array, "units size"]) -> Float[Array, " units"]:
    """κ, to which a unit's chance of being redrawn is proportional. It is bounded for heavy tails."""
    square = (law.radial(units) ** 2).mean(1)
    return 0.1 + jnp.minimum(square, 100) ** 2


def _pick(uniform: Array, weights: Float[Array, " options"]) -> Array:
    total = jnp.cumsum(weights)
    return jnp.minimum((total <= uniform * total[-1]).sum(), len(weights) - 1)


def _log_evidence(
    rest: Span, group: Units, candidates: Float[Array, "units size"], y: Array, shifts: np.ndarray
) -> Float[Array, "units shifts"]:
    """Up to a constant. A cosine at any phase is a blend of two, so its other phases cost almost nothing."""
    count, (cos, sin) = len(candidates), (np.cos(shifts)[None, :], np.sin(shifts)[None, :])
    if len(shifts) > 1:
        candidates = jnp.vstack([candidates, candidates.at[:, -1].add(np.pi / 2)])
    white = rest.whiten(jnp.hstack([group.features(candidates), y]))
    own, turned = slice(count), slice(len(candidates) - count, len(candidates))
    fit = white.cross(slice(len(candidates)), slice(len(candidates), None))

    def blend(own_own: Array, own_turned: Array, turned_turned: Array) -> Array:
        return (
            cos**2 * own_own[:, None] + 2 * cos * sin * own_turned[:, None] + sin**2 * turned_turned[:, None]
        )

    pairs = (own, own), (own, turned), (turned, turned)
    g = 1 + blend(*(white.paired(a, b) for a, b in pairs))
    return 0.5 * (blend(*((fit[a] * fit[b]).sum(1) for a, b in pairs)) / g - y.shape[1] * jnp.log(g))


def redraw(
    key: PRNGKeyArray, target: Target, theta: Theta, *, group: int = 0, effort: ScalarLike = 1
) -> tuple[Theta, Info]:
    """Redraw `effort` × `REDRAWS` of the units in this group."""
    model = target.model.at(theta)
    units_group, covariance, y = target.regression(model, group)
    layer, first, features = units_group
    law, size = unit_law(layer), layer.value.shape[1]
    proposal = Proposal.around(law, size, SHARES)
    # A phase shift of π only flips the feature's sign, so half the circle is scored and a coin does the rest.
    shifts = np.arange(PHASES) * np.pi / PHASES if law.periodic else np.zeros(1)

    def once(index: Array, carry: tuple[Array, Span]) -> tuple[Array, Span]:
        units, span = carry
        white = jax.random.normal(jax.random.fold_in(key, index), (CANDIDATES + 3, size + 1))
        white, uniform = white[:CANDIDATES, 1:], ndtr(white[:, 0])
        kappa = selection_weight(law, units)
        unit = _pick(uniform[-1], kappa)
        candidates = proposal.sample(white, uniform[:-3]).at[0].set(units[unit])
        rest = span.without(first + unit, 1)
        # The chance of having picked this unit is part of the target, since it depends on the unit.
        own, others = selection_weight(law, candidates), kappa.at[unit].set(0).sum()
        log_weights = proposal.log_weight(candidates) + jnp.log(own / (own + others))
        log_weights = log_weights[:, None] + _log_evidence(rest, units_group, candidates, y, shifts)
        pick = _pick(uniform[-2], jnp.exp(log_weights - log_weights.max()).ravel())
        candidate, shift = jnp.divmod(jnp.where(jnp.isnan(log_weights).any(), 0, pick), len(shifts))
        turn = jnp.asarray(shifts)[shift] + np.pi * law.periodic * (uniform[-3] < 0.5)
        new = law.wrap(candidates[candidate].at[-1].add(turn))
        return units.at[unit].set(new), rest.filled(first + unit, features(new[None]))

    units, _ = jax.lax.fori_loop(0, effort * REDRAWS, once, (layer.value, Span.of(covariance)))
    return theta | {model.name_of(layer): units}, {}
