"""Geweke's test, in its independent form.

Draw θ from the prior and y given θ, so θ is an exact posterior draw. After any correct move, (θ, y) has the
same joint law, so every statistic's change has mean zero. The replicates are independent, so z is exact.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fl.config import Config, ModelConfig, Prior, resolve_model
from fl.inference import Problem
from fl.inference.collapsed import adaptation, iteration
from fl.inference.collapsed.moves import (
    Target,
    Tuning,
    in_turn,
    redraws,
    swap_lower,
    swap_tail,
    sweep,
    tail_trajectories,
)
from fl.inference.collapsed.moves.proposals import Proposal
from fl.inference.collapsed.schedule import gradient_free_moves
from fl.inference.collapsed.tempering import exchange
from fl.models import build_model

pytestmark = pytest.mark.optimised

REPLICATES = 4000
LIMIT = 4.0  # Some fifty statistics are tested, so a correct sampler passes all with probability 0.997.
LAYER = "network/layers/0"


def setting(rows, dim, **options):
    config = Config(model=ModelConfig(noise=0.3, **options))
    x = jnp.asarray(np.random.default_rng(0).uniform(-2, 2, (rows, dim)))
    return build_model(resolve_model(config), dim, config.stream("features")), x


def statistics(target, theta):
    values = [target.log_evidence(theta), target.model.at(theta).log_prior()]
    for value in theta.values():
        if value.ndim == 2:
            square = (value[:, :-1] ** 2).mean(1)
            values += [jnp.log(square).mean(), (square > 3).mean(), jnp.cos(2 * value[:, -1]).mean()]
        else:
            values += [value.sum(), (value**2).sum()]
    return jnp.stack(values)


def largest_z(move, model, x, tasks=1, repeats=3):
    def change(key):
        keys = jax.random.split(key, 2 + repeats)
        before = model.draw_theta(keys[0])
        target = Target(model, x, model.at(before).covariance(x).sample(keys[1], tasks))
        after, _ = jax.lax.scan(lambda theta, key: (move(key, target, theta)[0], None), before, keys[2:])
        return statistics(target, after) - statistics(target, before)

    changes = np.asarray(jax.lax.map(change, jax.random.split(jax.random.key(0), REPLICATES)))
    changes = changes[:, changes.std(0) > 0]
    assert changes.shape[1] >= 3, "the move does nothing"
    return np.abs(changes.mean(0) / changes.std(0)).max() * np.sqrt(REPLICATES)


def whole_iteration(key, target, theta):
    rung = iteration.Rung(theta, adaptation.start(target, theta), jnp.zeros(()))
    shared = iteration.Shared(Problem(*target[:3], target.x), 0, 0, rounds=2)
    rungs, _ = iteration.step(shared, jax.tree.map(lambda leaf: leaf[None], rung), key, jnp.zeros((), int))
    return jax.tree.map(lambda leaf: leaf[0], rungs.theta), {}


def test_an_iteration_is_exact_with_learned_hyperparameters_and_two_tasks():
    narrow = Prior(width=0.4)
    priors = {f"{name}_prior": narrow for name in ("lengthscale", "variance", "noise")}
    model, x = setting(6, 2, width=9, learn=("lengthscale", "variance", "noise"), ard=True, **priors)
    assert largest_z(whole_iteration, model, x, tasks=2, repeats=2) < LIMIT


@pytest.mark.parametrize(
    "options",
    [
        {"width": 9, "kernel": "matern32", "output_bias": True},
        pytest.param({"width": 3, "activation": "relu", "depth": 2}, marks=pytest.mark.slow),
        pytest.param(
            {"width": 3, "activation": "linear", "depth": 2, "bias_scale": 0, "scaling": "mean-field"},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"width": 3, "kind": "mixture", "member": "bnn", "learn": ["lengthscale"]}, marks=pytest.mark.slow
        ),
    ],
)
def test_jumps_are_exact_with_more_rows_than_units(options):
    model, x = setting(12, 1, **options)
    assert largest_z(in_turn(gradient_free_moves(Target(model, x, x))), model, x) < LIMIT


@pytest.mark.parametrize(
    ("rows", "dim", "options"),
    [
        (12, 3, {"kernel": "matern32"}),
        pytest.param(6, 1, {"output_bias": True}, marks=pytest.mark.slow),
        pytest.param(12, 2, {"activation": "relu"}, marks=pytest.mark.slow),
    ],
)
def test_swaps_of_the_outermost_units_are_exact(rows, dim, options):
    model, x = setting(rows, dim, width=8, **options)
    assert largest_z(swap_tail, model, x, tasks=2) < LIMIT


def outlying(key, target, theta):
    return tail_trajectories(
        key, target, theta, tuning=Tuning(jnp.asarray(0.15), jax.tree.map(jnp.ones_like, theta))
    )


@pytest.mark.parametrize(
    ("rows", "dim", "options"),
    [
        (6, 1, {"output_bias": True}),
        pytest.param(12, 3, {"kernel": "matern32"}, marks=pytest.mark.slow),
        pytest.param(12, 2, {"activation": "tanh"}, marks=pytest.mark.slow),
    ],
)
def test_trajectories_of_outlying_units_are_exact(rows, dim, options):
    model, x = setting(rows, dim, width=8, **options)
    assert largest_z(outlying, model, x, tasks=2) < LIMIT


@pytest.mark.slow
def test_the_test_fails_if_those_trajectories_ignore_how_their_units_were_chosen(monkeypatch):
    monkeypatch.setattr(sys.modules[tail_trajectories.__module__], "log_chance", lambda *_: 0.0)
    assert largest_z(outlying, *setting(6, 1, width=8)) > 2 * LIMIT


def test_swaps_in_a_lower_layer_are_exact():
    model, x = setting(8, 1, width=3, depth=2, kernel="matern32")
    assert largest_z(partial(swap_lower, layer=LAYER), model, x, repeats=1) < LIMIT


@pytest.mark.parametrize(
    ("move", "depth"), [(sweep, 1), pytest.param(partial(swap_lower, layer=LAYER), 2, marks=pytest.mark.slow)]
)
def test_the_test_fails_without_the_hastings_term_of_swaps(move, depth, monkeypatch):
    monkeypatch.setattr(Proposal, "log_weight", lambda self, units: self.law.log_prob_each(units))
    assert largest_z(move, *setting(4, 1, width=3, depth=depth)) > 2 * LIMIT


def test_the_test_fails_if_redraws_ignore_how_the_unit_was_picked(monkeypatch):
    true = redraws.selection_weight
    forgetful = lambda law, units: true(law, units) if len(units) == 3 else jnp.ones(len(units))  # noqa: E731
    monkeypatch.setattr(redraws, "selection_weight", forgetful)
    assert largest_z(redraws.redraw, *setting(4, 1, width=3)) > 2 * LIMIT


def test_exchanges_keep_each_rung_at_its_own_posterior():
    model, x = setting(6, 1, kind="gp", learn=["lengthscale"])
    y, extras = jnp.sin(3 * x), jnp.array([0.0, 0.2, 1.0])
    (name,) = model.theta()
    grid = jnp.linspace(-4, 4, 401)
    log_density = jax.jit(
        jax.vmap(lambda v: jax.vmap(lambda u: Target(model, x, y, v).log_density({name: u}))(grid))
    )
    exact = np.asarray(jax.nn.softmax(log_density(extras), axis=1))
    rng = np.random.default_rng(0)
    before = np.stack([rng.choice(grid, REPLICATES, p=row) for row in exact], axis=1)

    def trade(key, values, parity):
        return exchange(key, Target(model, x, y), {name: values}, extras, parity)[0][name]

    keys = jax.random.split(jax.random.key(0), REPLICATES)
    change = np.asarray(jax.jit(jax.vmap(trade))(keys, before, np.arange(REPLICATES) % 2)) - before
    assert (change != 0).mean(0).min() > 0.2
    assert np.abs(change.mean(0) / change.std(0)).max() * np.sqrt(REPLICATES) < LIMIT
