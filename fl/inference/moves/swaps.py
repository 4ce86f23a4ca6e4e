"""A Metropolis proposal for every unit of a last hidden layer, in blocks.

With a block of B units taken out of C, put S = I + UᵀC⁻¹U and h = UᵀC⁻¹y, where U holds their features and
those of their B proposals. Any choice s of B columns has log evidence

    constant − ½T·log|S_ss| + ½ tr(h_sᵀ S_ss⁻¹ h_s),

so each proposal costs one B × B factorisation.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fl.gaussian import cholesky, plus_identity
from fl.inference.moves.proposals import Proposal
from fl.inference.moves.span import Span
from fl.inference.moves.target import Target
from fl.models import Theta
from fl.models.base import unit_law

INDEPENDENT_SHARE = 0.9
SHARES = (0.9, 0.08, 0.02)
SMALLEST_LOG_STEP = -3.5


def _decide(
    products: Float[Array, "all all"], thresholds: Float[Array, " block"], tasks: int
) -> tuple[Int[Array, " block"], Array]:
    """Accept in turn each proposal whose gain in log evidence beats its threshold.

    `products` is I + VᵀC⁻¹V for V = [old, proposed, y]. The last rows of a factor are then (L⁻¹h)ᵀ.
    Returns the chosen columns, and how many proposals could not be scored.
    """
    block = len(thresholds)

    def score(chosen: Array) -> Array:
        lower = cholesky(products[chosen[:, None], chosen[None, :]])
        return 0.5 * (lower[block:, :block] ** 2).sum() - tasks * jnp.log(jnp.diagonal(lower)[:block]).sum()

    def step(unit: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        chosen, current, failures = carry
        proposal = chosen + block * (jnp.arange(len(chosen)) == unit)
        proposed = score(proposal)
        accept = proposed - current > thresholds[unit]
        failures += jnp.isnan(proposed - current)
        return jnp.where(accept, proposal, chosen), jnp.where(accept, proposed, current), failures

    old = jnp.append(jnp.arange(block), 2 * block + jnp.arange(tasks))
    chosen, _, failures = jax.lax.fori_loop(0, block, step, (old, score(old), jnp.zeros((), int)))
    return chosen[:block], failures


def sweep(key: PRNGKeyArray, target: Target, theta: Theta, group: int) -> tuple[Theta, Float[Array, " 2"]]:
    """The new θ, and the shares of proposals that were accepted and that failed numerically."""
    model, y = target.model.at(theta), target.y
    layer, first, features = model.units(target.x)[group]
    law, (width, size) = unit_law(layer), layer.value.shape
    proposal = Proposal.around(law, size, SHARES)
    span = Span.of(model.covariance(target.x, target.extra_variance))  # type: ignore[arg-type]
    # Blocks of n^¾ balance the n × n factorisation of each block against the B × B ones inside it.
    blocks = -(-width // max(int(len(span.gram) ** 0.75), 8))
    block = -(-width // blocks)

    def visit(
        carry: tuple[Array, Span], noise: tuple[Array, Array, Array]
    ) -> tuple[tuple[Array, Span], Array]:
        (units, span), (start, white, (kind, scale, uniform)) = carry, noise
        old = jax.lax.dynamic_slice_in_dim(units, start, block)
        independent = kind < INDEPENDENT_SHARE
        step = jnp.exp(SMALLEST_LOG_STEP * scale)[:, None] * white
        new = jnp.where(independent[:, None], proposal.sample(white, scale), law.wrap(old + step))
        both = jnp.vstack([old, new])
        weights = jnp.where(jnp.tile(independent, 2), proposal.log_weight(both), law.log_prob_each(both))
        thresholds = jnp.log(uniform) + weights[:block] - weights[block:]

        columns = jnp.hstack([span.columns(first + start, block), features(new), y])
        rest = span.without(first + start, block)
        products = plus_identity(rest.whiten(columns).cross(slice(None), slice(None)), 1.0)
        chosen, failures = _decide(products, thresholds, y.shape[1])
        units = jax.lax.dynamic_update_slice_in_dim(units, both[chosen], start, axis=0)
        counts = jnp.stack([(chosen >= block).sum(), failures])
        return (units, rest.filled(first + start, columns[:, chosen])), counts

    normal_key, uniform_key = jax.random.split(key)
    noise = (
        jnp.minimum(block * jnp.arange(blocks), width - block),
        jax.random.normal(normal_key, (blocks, block, size)),
        jax.random.uniform(uniform_key, (blocks, 3, block)),
    )
    (units, _), counts = jax.lax.scan(visit, (layer.value, span), noise)
    return theta | {model.name_of(layer): units}, counts.sum(0) / (blocks * block)
