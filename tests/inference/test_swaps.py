"""The eliminations that score a block of swaps, against a dense solve in exact arithmetic."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fl.gaussian import Features
from fl.inference.collapsed.moves.span import Span
from fl.inference.collapsed.moves.swaps import decide
from fl.inference.collapsed.moves.tail_swaps import _occupants

exact = np.vectorize(Fraction, otypes=[object])


def log_evidence(features, variance, y):
    rows, features, y = len(y), exact(features), exact(y)
    table = np.hstack([features @ features.T + np.diag([Fraction(variance)] * rows), y])
    for row in range(rows):
        table[row + 1 :] -= np.outer(table[row + 1 :, row] / table[row, row], table[row])
    pivots = np.diagonal(table)
    quadratic = (table[:, rows:] ** 2 / pivots[:, None]).sum()
    return -0.5 * (float(quadratic) + y.shape[1] * np.log(pivots.astype(float)).sum())


@pytest.mark.parametrize("width", [6, 11], ids=["weight space", "function space"])
@pytest.mark.parametrize(("noise", "tolerance"), [(0.1, 1e-9), (1e-3, 1e-5), (1e-5, 0.01)])
def test_a_block_takes_the_decisions_of_one_swap_after_another(width, noise, tolerance):
    rng, start, block = np.random.default_rng(width), 1, 4
    x = rng.uniform(-2, 2, (9, 1))
    units = lambda count: np.cos(x * rng.normal(size=count) + rng.uniform(0, 6, count)) / 2  # noqa: E731
    features, proposed = units(width), units(block)
    y = features @ rng.normal(size=(width, 2)) + noise * rng.normal(size=(9, 2))
    thresholds = np.array([-1e30, 1e30, -1e30, 0.0])

    @jax.jit
    def scored(features, new):
        products, _ = Span.of(Features(features, jnp.asarray(noise**2))).pivots(
            jnp.asarray(start), block, new
        )
        return decide(products + np.diag([0.0] * block + [1] * block + [0] * 2), jnp.asarray(thresholds))

    accepted, gain = scored(features, np.hstack([proposed, y]))
    first = current = log_evidence(features, noise**2, y)
    for unit in range(block):
        swapped = features.copy()
        swapped[:, start + unit] = proposed[:, unit]
        evidence = log_evidence(swapped, noise**2, y)
        assert accepted[unit] == (evidence - current > thresholds[unit])
        features, current = (swapped, evidence) if accepted[unit] else (features, current)
    assert gain == pytest.approx(current - first, abs=tolerance, rel=tolerance / 100)


@pytest.mark.parametrize("width", [6, 11], ids=["weight space", "function space"])
def test_an_outer_place_is_offered_units_in_turn_and_can_change_hands_again(width):
    rng, places, variance = np.random.default_rng(width), 2, 0.01
    features, proposed, y = (rng.normal(size=(9, count)) / 2 for count in (width, 8, 2))
    candidates = np.hstack([features[:, :places], proposed])
    log_weights, log_uniforms = rng.normal(size=10), np.array([-1e30, 1e30, -1e30, -1e30, 0, 0, 0, 0])

    @jax.jit
    def scored(features, new):
        span = Span.of(Features(features, jnp.asarray(variance)))
        products = span.pivots(jnp.asarray(0), places, new)[0] + np.diag([0.0] * 2 + [1] * 8 + [0] * 2)
        return _occupants(products, jnp.asarray(log_weights), jnp.asarray(log_uniforms))

    def score(held):
        columns = np.hstack([candidates[:, held], features[:, places:]])
        return log_evidence(columns, variance, y) + log_weights[held].sum()

    held = np.arange(places)
    for new, log_uniform in enumerate(log_uniforms, places):
        offered = np.where(np.arange(places) == new % places, new, held)
        held = offered if score(offered) - score(held) > log_uniform else held
    assert scored(features, np.hstack([proposed, y])).tolist() == held.tolist()
