"""Walk the manual's table of models and methods."""

import re
import typing
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx

import fl
from fl.config.files import build_config
from fl.config.names import MethodName, ModelKind
from fl.experiment import prepare
from fl.inference import fit, method_class

PAGE = (Path(__file__).parents[1] / "docs" / "methods.md").read_text()
HEADER, _, *ROWS = (
    re.findall(r"[\w-]+", line) for line in re.search(r"(^\|.*\n)+", PAGE, re.M)[0].splitlines()
)
TABLE = {(kind, row[0]): cell for row in ROWS for kind, cell in zip(HEADER[1:], row[1:], strict=True)}

BUDGETS = {"chains": 2, "warmup": 10, "draws": 10, "steps": 30, "starts": 1, "members": 2}
BUDGETS |= {"cycle_steps": 20, "particles": 8, "tree_depth": 3}
# Every method at least once. `make test-slow` runs the other pairs.
QUICK = {
    ("average", "exact"),
    ("mkl", "hmc"),
    ("rff", "nuts"),
    ("rff", "sgld"),
    ("bnn", "sghmc"),
    ("rff", "mclmc"),
    ("gp", "smc"),
    ("bnn", "map"),
    ("deep-kernel", "ensemble"),
    ("bnn", "adam"),
    ("rff", "sgd"),
    ("bnn", "vi"),
    ("rff", "laplace"),
    ("gp", "empirical-bayes"),
    ("gp", "kernel-search"),
    ("gp", "kernel-flow"),
}


def features(kind):
    return nnx.Sequential(nnx.Linear(1, 3, rngs=nnx.Rngs(0)), nnx.tanh) if kind == "module" else None


def prepared(config, dataset=None):
    return prepare(config, dataset, features=features(config.model.kind))


def config(kind, method, learned):
    model = {"kind": kind, "learn": ["lengthscale"] if learned else []}
    model |= {} if kind == "module" else {"width": 3}
    return build_config(
        {f"model.{name}": value for name, value in model.items()}
        | {f"inference.{name}": value for name, value in (BUDGETS | {"method": method}).items()}
        | {"data.n_train": 8, "data.n_test": 5}
    )


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("table")


def test_the_table_is_complete():
    methods = set(typing.get_args(MethodName)) - {"auto"}
    assert set(TABLE) == {(kind, method) for kind in typing.get_args(ModelKind) for method in methods}


@pytest.mark.parametrize("kind", typing.get_args(ModelKind))
@pytest.mark.parametrize("learned", [False, True])
def test_exactly_the_pairs_outside_the_table_are_refused(kind, learned):
    experiment = prepared(config(kind, "auto", learned))
    model = experiment.method.problem.model
    for method in (method for row, method in TABLE if row == kind):
        if TABLE[kind, method] in ("yes", "learned" if learned else "fixed"):
            assert method_class(method).refusal(model) is None
        else:
            with pytest.raises(fl.InputError, match=rf"{method} cannot fit this model: \w.+; use .*hmc"):
                prepared(config(kind, method, learned), experiment.dataset)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        pytest.param(*pair, marks=[] if pair in QUICK else pytest.mark.slow)
        for pair in TABLE
        if TABLE[pair] != "no"
    ],
)
def test_a_pair_is_tracked_drawn_and_resumed(kind, method, store, monkeypatch):
    settings, name = config(kind, method, TABLE[kind, method] == "learned"), f"{kind}-{method}"
    cls, where = method_class(method), {"store": store, "features": features(kind)}
    advance = cls.advance

    def interrupted(self, progress, *count):
        if progress.step or not count:
            raise KeyboardInterrupt
        return advance(self, progress, *count)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cls, "advance", interrupted)
        patch.setattr(cls, "finish", interrupted)
        fl.run(settings, name=name, **where)
    result = fl.run(resume=name, **where)

    straight, loaded = fit(prepared(settings).method), fl.load(name, **where).posterior
    for posterior in (result.posterior, loaded):
        for part in ("theta", "readout", "weights"):
            jax.tree.map(np.testing.assert_array_equal, getattr(posterior, part), getattr(straight, part))
    assert np.isfinite([result.metrics[key] for key in ("kernel/kl", "y/log_lik", "f/risk")]).all()
    assert {"fit.png", "gram.png"} <= {path.name for path in result.artifacts.rglob("*.png")}
    assert not any("figures" in warning for warning in result.warnings)
