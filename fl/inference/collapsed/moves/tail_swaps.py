"""More swaps for the few outermost units, which a sweep replaces least often.

Given all the other units, these are independent draws from the prior beyond the largest radius among the
others, weighted by the evidence. Proposals stay beyond that radius, so the same units remain the outermost,
and choosing them by their values biases nothing.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fl.inference.collapsed.moves.span import Span
from fl.inference.collapsed.moves.swaps import eliminate
from fl.inference.collapsed.moves.target import Info, Target
from fl.models import Theta
from fl.models.base import unit_law

MOST_OUTER, TRIES = 16, 3


def _occupants(
    products: Float[Array, "all all"],
    log_weights: Float[Array, " candidates"],
    log_uniforms: Float[Array, " proposals"],
) -> Int[Array, " outer"]:
    """Offer the proposals to the outer places in turn, and return which candidate ends in each."""
    columns, places = jnp.arange(len(products)), len(log_weights) - len(log_uniforms)

    def step(carry: tuple[Array, Array], entry: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        (products, occupants), (new, log_uniform) = carry, entry
        old = occupants[new % places]
        threshold = log_uniform + log_weights[old] - log_weights[new]
        rest, gain, (row, own) = eliminate(products, old, new, len(log_weights), threshold)
        # A unit that has come in can leave again, so its products are kept, as an old unit's.
        entered = (columns == new) & (gain > threshold)
        row = jnp.where(entered, own, row)
        products = jnp.where(entered[:, None], row[None, :], jnp.where(entered[None, :], row[:, None], rest))
        return (products, jnp.where((occupants == old) & (gain > threshold), new, occupants)), None

    proposals = jnp.arange(places, len(log_weights))
    return jax.lax.scan(step, (products, jnp.arange(places)), (proposals, log_uniforms), unroll=2)[0][1]


def swap_tail(key: PRNGKeyArray, target: Target, theta: Theta, *, group: int = 0) -> tuple[Theta, Info]:
    """The layer needs at least four units."""
    model = target.model.at(theta)
    (layer, first, features), _, y = target.regression(model, group)
    law, name, (width, size) = unit_law(layer), model.name_of(layer), layer.value.shape
    count = min(width // 4, MOST_OUTER)
    squares, ranked = jax.lax.top_k((law.radial(layer.value) ** 2).sum(1), 2 * count + 1)
    # In the order of their places, since an order by value would bias the turns.
    order = jnp.argsort(jnp.ones(width, int).at[ranked[:count]].set(0))
    units = layer.value[order]

    # log(radius²/edge) is proposed as an exponential, whose mean is the spread of the next units in.
    edge, mean = squares[count], jnp.log(squares[count] / squares[-1])
    normal_key, uniform_key = jax.random.split(key)
    white = jax.random.normal(normal_key, (count * TRIES, size))
    log_uniforms = jnp.log1p(-jax.random.uniform(uniform_key, (2, count * TRIES)))
    wanted = edge * jnp.exp(-mean * log_uniforms[0])
    new = law.from_white(white, jnp.sqrt(wanted / (law.radial(white) ** 2).sum(1)))
    candidates = jnp.vstack([units[:count], new])
    radial = law.radial(candidates)
    log_proposal = -(1 / mean + radial.shape[1] / 2) * jnp.log((radial**2).sum(1) / edge)

    span = Span.of(target.regression(model.at({name: units}), group)[1])
    products, _ = span.pivots(
        jnp.asarray(first), count, jnp.hstack([jax.lax.optimization_barrier(features(new)), y])
    )
    is_proposal = jnp.pad(jnp.ones(len(new), products.dtype), (count, target.y.shape[1]))
    log_weights = law.log_prob_each(candidates) - log_proposal
    occupants = _occupants(products + jnp.diag(is_proposal), log_weights, log_uniforms[1])
    return theta | {name: layer.value.at[order[:count]].set(candidates[occupants])}, {}
