"""A run with a user's Flax module is tracked and resumed, and knows its module again."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import fl
from fl.cli import main
from fl.experiment import with_default_kind
from fl.inference.optimise.map import MAP
from fl.runs.store import Store

SIZES = {"data.n_train": 9, "data.n_test": 5}
FITTED = SIZES | {"inference.method": "map", "inference.starts": 1, "inference.steps": 40}


class Net(nnx.Module):
    def __init__(self, width=3, activation=jnp.tanh, seed=0, use_bias=True):
        self.hidden = nnx.Linear(1, width, use_bias=use_bias, rngs=nnx.Rngs(seed))
        self.activation = activation

    def __call__(self, x):
        return self.activation(self.hidden(x))


def test_a_run_needs_its_module_back(train, store, table, monkeypatch, capsys):
    advance = MAP.advance

    def interrupted(self, progress, count):
        if progress.step:
            raise KeyboardInterrupt
        return advance(self, progress, count)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stop:
        patch.setattr(MAP, "advance", interrupted)
        train(FITTED, name="own", features=Net())
    assert "features=module" in stop.value.__notes__[0]

    def refuses_other_modules(call):
        for other, message in [
            (None, "the Flax module Net"),
            (Net(width=4), r"hidden.bias has the shape \(4,\), not \(3,\)"),
            (Net(use_bias=False), "lacks the parameter hidden.bias"),
            (Net(activation=jnp.sin), "not the Net .* other features"),
        ]:
            with pytest.raises(fl.InputError, match=message):
                call(other)

    refuses_other_modules(lambda other: train(resume="own", features=other))
    resumed, straight = train(resume="own", features=Net(seed=1)), train(FITTED, features=Net())
    refuses_other_modules(lambda other: fl.load("own", store=store, features=other))
    loaded = fl.load("own", store=store, features=Net(seed=2))
    for result in resumed, loaded:
        jax.tree.map(np.testing.assert_array_equal, result.posterior.theta, straight.posterior.theta)
        np.testing.assert_array_equal(result.predict([0.3]).mean, straight.predict([0.3]).mean)
    assert Store(store).find("own").data.params["model.module"] == "Net"
    with pytest.raises(SystemExit, match="2"):
        main(["predict", "own", str(table), "--store", str(store)])
    assert "the Flax module Net" in capsys.readouterr().err


@pytest.mark.slow
def test_frozen_values_are_part_of_a_module(train, store):
    config = fl.Config(model=fl.ModelConfig(kind="module", frozen=True))
    first, second = (train(config, features=Net(seed=seed)) for seed in (0, 1))
    with pytest.raises(fl.InputError, match="other features"):
        fl.load(first.run_id, store=store, features=Net(seed=1))
    again = fl.load(first.run_id, store=store, features=Net())
    rows = fl.compare(first, again, second, store=store).rows
    assert [(row["same_model"], row["gram_distance"] == 0) for row in rows] == [(True, True), (False, False)]


def test_features_replace_only_a_kind_that_was_not_named(train):
    with pytest.raises(fl.InputError, match="features of its own"):
        train(fl.Config(model=fl.ModelConfig(kind="bnn")), features=Net())
    unnamed = fl.Config(model=replace(fl.ModelConfig(), noise=0.2))
    assert with_default_kind(unnamed, Net()).model.kind == "module"


def test_a_run_under_the_earlier_fan_in_predicts_as_it_did(train, store, monkeypatch):
    module = nnx.LinearGeneral(1, (3, 2), rngs=nnx.Rngs(0))
    with monkeypatch.context() as patch:
        patch.setattr("fl.models.module.fan_ins", lambda *_: [1, 3])
        earlier = train(FITTED, name="earlier", features=module)
    loaded = fl.load("earlier", store=store, features=module)
    np.testing.assert_array_equal(loaded.predict([0.3]).mean, earlier.predict([0.3]).mean)
    with pytest.raises(fl.InputError, match="miscounted the fan-in"):
        train(resume="earlier", features=module)
