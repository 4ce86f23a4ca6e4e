"""Each layer's Gram and metrics, against NumPy and the textbook formulas."""

import json
import tracemalloc
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from flax import linen, nnx

import fl
from fl.cli import main
from fl.cli.compare import report
from fl.data.dataset import Dataset, Truth
from fl.fitting import problem_of
from fl.inference import Posterior, prior
from fl.kernels import RBF, InfiniteNetwork
from fl.metrics import evaluate, layer_cka, layers, ntk, ntk_limit
from fl.metrics.montecarlo import Batched
from fl.metrics.subspace import subspace_metrics
from fl.metrics.unbiased import cka, effective_rank, in_parts, limit_distances, merged
from fl.models import BNN, CNN, DeepKernel, Module
from fl.plots.layers import layer_figure
from fl.runs.comparison import Comparison

RNG, KEY = np.random.default_rng(0), jax.random.key(0)
X, PROBES, LABELS = RNG.normal(size=(14, 4)), RNG.normal(size=(9, 4)), np.array([2, 0, 1, 0, 2, 2, 1, 0, 0])
Y, F = RNG.normal(size=(14, 3)), RNG.normal(size=(9, 3))
TEACHER = np.array([RBF(0.7)(PROBES, PROBES), RBF(2.0)(PROBES, PROBES)])
DATA = replace(
    Dataset.of_arrays(X, Y, PROBES, np.eye(3)[LABELS], PROBES),
    truth=Truth(RBF(2.0), 0.1, F, F, layers=TEACHER),
    subspace=np.linalg.qr(RNG.normal(size=(4, 2)))[0],
)
WIDTHS, WEIGHTS = (6, 5, 4), np.array([0.6, 0.1, 0.3])


def draws_of(spec, count):
    return replace(prior(problem_of(spec, X, Y), jax.random.key(1), count), x=X, y=Y)


@cache
def network():
    spec = BNN(width=WIDTHS, activation="tanh", lengthscale=2.0, variance=3.0, bias_scale=0.5)
    posterior = replace(draws_of(spec, 3), weights=WEIGHTS, independent=False)
    return posterior, evaluate(posterior, DATA, KEY)


def grams_by_hand(x):
    """(draws, layers, rows, rows)."""
    h, grams = np.tile(x / 2, (3, 1, 1)), []
    for units, width in zip(network()[0].theta.values(), WIDTHS, strict=True):
        h = np.tanh(h @ units[:, :, :-1].mT + 0.5 * units[:, None, :, -1]) / width**0.5
        grams.append(h @ h.mT)
    return np.stack(grams, 1) * np.array([1, 1, 3])[None, :, None, None]


def hsic_cka(k, other):
    h = np.eye(len(k)) - 1 / len(k)
    return np.trace(k @ h @ other @ h) / np.sqrt(np.trace(k @ h @ k @ h) * np.trace(other @ h @ other @ h))


def test_the_arrays_hold_each_layers_moments_prior_and_limit():
    gram, each = network()[1].gram, grams_by_hand(PROBES)
    mean = np.average(each, 0, WEIGHTS)
    np.testing.assert_allclose(gram["layers"], mean, atol=1e-12)
    np.testing.assert_allclose(gram["layers_sd"] ** 2, np.average((each - mean) ** 2, 0, WEIGHTS), atol=1e-12)
    for name, last in {"layers": "mean", "layers_sd": "sd", "layers_prior": "prior"}.items():
        np.testing.assert_array_equal(gram[name][-1], gram[last])
    for layer, factor in enumerate((1, 1, 3)):
        limit = InfiniteNetwork(2.0, bias_scale=0.5, activation="tanh", depth=layer + 1)(PROBES, PROBES)
        np.testing.assert_allclose(gram["layers_limit"][layer], factor * limit)
    # The first layer's prior mean is its limit at any width. An entry is a mean of 6,000 terms within ±1.
    np.testing.assert_allclose(gram["layers_prior"][0], gram["layers_limit"][0], atol=4 / 6000**0.5)


@pytest.mark.parametrize("layer", range(3))
def test_the_metrics_are_the_textbooks(layer):
    gram, metrics = network()[1].gram, network()[1].metrics
    k, limit, h = gram["layers"][layer], gram["layers_limit"][layer], np.eye(9) - 1 / 9
    (scale,), (residual,) = np.linalg.lstsq(limit.reshape(-1, 1), k.ravel())[:2]
    values = np.linalg.eigvalsh(h @ k @ h)
    expected = {
        "cka_target": hsic_cka(np.average(grams_by_hand(X), 0, WEIGHTS)[layer], Y @ Y.T),
        "cka_f": hsic_cka(k, F @ F.T),
        "cka_teacher": hsic_cka(k, TEACHER[1]),
        "effective_rank": values.sum() ** 2 / (values**2).sum(),
        "limit_distance": np.linalg.norm(k - limit) / np.linalg.norm(limit),
        "limit_scale": scale,
        "limit_rest": residual**0.5 / np.linalg.norm(limit),
    } | ({"cka_teacher_layer": hsic_cka(k, TEACHER[layer])} if layer < 2 else {})
    for prefix in [f"layer/{layer}/"] + ["last_layer/"] * (layer == 2):
        found = {key.removeprefix(prefix): v for key, v in metrics.items() if key.startswith(prefix)}
        assert found.pop("cka_prior") == pytest.approx(hsic_cka(k, gram["layers_prior"][layer]), abs=0.003)
        assert found == pytest.approx(expected)
    assert metrics[f"prior/layer/{layer}/cka_f"] == pytest.approx(
        hsic_cka(gram["layers_prior"][layer], F @ F.T), abs=0.003
    )


def test_missing_targets_count_as_their_columns_mean(monkeypatch):
    y = Y.copy()
    y[0], y[1, 2] = np.nan, np.nan
    x, centred = layers.target_rows(replace(DATA, y_train=y), depth=3)
    np.testing.assert_array_equal(x, X[1:])
    np.testing.assert_allclose(centred, np.nan_to_num(y - np.nanmean(y, 0)[None])[1:])
    monkeypatch.setattr(layers, "TARGET_ROWS", 5)
    x, centred = layers.target_rows(DATA, depth=3)
    rows = np.flatnonzero(np.isin(X[:, 0], x[:, 0]))
    assert len(rows) == 5
    np.testing.assert_allclose(centred, Y[rows] - Y[rows].mean(0, keepdims=True))


def test_monte_carlo_noise_is_taken_out():
    """Each of four chains stays at one draw of 16 features. Their expected Gram is known."""
    root, rng = RNG.normal(size=(30, 30)), np.random.default_rng(1)
    true = root @ root.T
    limit, found, plain = 0.8 * true + 6 * np.eye(30), [], []

    def measures(parts):
        distances = limit_distances(parts, limit)
        return cka(parts, Batched.exact(limit)), effective_rank(parts), distances["limit_distance"] ** 2

    for _ in range(200):
        features = root @ rng.normal(size=(4, 30, 16)) / 4
        parts = merged(Batched(np.repeat(features @ features.mT, 5, axis=0), np.full(20, 0.05), chains=4))
        found.append(measures(parts))
        plain.append(measures(Batched.exact(parts.mean)))
    exact = np.array(measures(Batched.exact(true)))
    bias, plain_bias = np.mean(found, 0) - exact, np.mean(plain, 0) - exact
    assert (np.abs(bias) < 0.1 * np.abs(plain_bias)).all()


def first_weight(draw):
    return draw.model.network.layers[0].value[0, 0]


def test_parts_keep_chains_whole_and_weights_right():
    model, values, weights = network()[0].model, RNG.normal(size=1200), RNG.dirichlet(np.ones(1200))
    weights[:300] = 0
    theta = {"network/layers/0": values[:, None, None] * np.ones((1, 6, 5))}
    posterior = Posterior(model, X, Y, theta, weights / weights.sum(), chains=6)
    parts = in_parts(posterior, first_weight)
    cuts = slice(400), slice(400, 800), slice(800, 1000), slice(1000, None)
    np.testing.assert_allclose(parts.values, [np.average(values[cut], 0, weights[cut]) for cut in cuts])
    assert parts.mean == pytest.approx(np.average(values, 0, weights))
    even = replace(posterior, weights=np.full(1200, 1 / 1200), chains=4)
    np.testing.assert_allclose(
        in_parts(even, first_weight, most=80).values, values[7::15].reshape(4, 20).mean(1)
    )


def test_memory_does_not_grow_with_draws(monkeypatch):
    monkeypatch.setattr("fl.metrics.unbiased.cores", lambda: 1)
    rows, peaks = RNG.normal(size=(64, 4)), []
    for count in (200, 200, 4000):
        posterior = replace(network()[0].select(np.arange(count) % 3), independent=True)
        tracemalloc.start()
        layers.mean_grams(posterior, rows)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_the_subspace_metrics_read_the_first_layers_weights():
    weights, metrics = network()[0].theta["network/layers/0"][:, :, :-1], network()[1].metrics
    directions = np.average([w.T @ w / (w**2).sum() for w in weights], 0, WEIGHTS)
    u, leading = DATA.subspace, np.linalg.svd(directions)[0][:, :2]
    assert metrics["subspace/share"] == pytest.approx(np.trace(u.T @ directions @ u))
    assert metrics["subspace/overlap"] == pytest.approx(np.trace(u @ u.T @ leading @ leading.T) / 2)
    # A draw's share is Beta(6, 6), whose sd is 0.14, and the prior has 1,000 draws.
    assert metrics["subspace/chance"] == 0.5 == pytest.approx(metrics["prior/subspace/share"], abs=0.018)


def test_a_subspace_can_be_found_by_lengthscales_alone():
    before = draws_of(BNN(width=8, learn="lengthscale", ard=True), 20)
    after = replace(before, theta=before.theta | {"network/lengthscale": np.tile([0, 0, -6.0, 0], (20, 1))})
    found = subspace_metrics(after, before, np.eye(4)[:, 2:3])
    assert min(found["subspace/share"], found["subspace/overlap"]) > 0.999
    assert subspace_metrics(*[draws_of(CNN(width=1, frozen=True), 1)] * 2, DATA.subspace) == {}


@pytest.mark.slow
def test_a_network_without_weights_or_rows_leaves_out_what_is_undefined():
    posterior = network()[0]
    dead = replace(posterior, theta={name: 0 * value for name, value in posterior.theta.items()})
    found = evaluate(dead, DATA, KEY)
    assert not {"subspace/share", "layer/0/cka_target", "layer/0/effective_rank"} & found.metrics.keys()
    assert found.metrics["layer/0/limit_distance"] == pytest.approx(1)
    layer_figure(DATA, found).draw_without_rendering()
    assert layers._target_alignments(posterior, replace(DATA, x_train=X[:0], y_train=Y[:0]), [1], (1, 1)) == [
        {}
    ]


def test_the_figure_sorts_each_layer_by_class():
    gram, h = network()[1].gram, np.eye(9) - 1 / 9
    rows = np.roll(np.arange(9), 2)
    test = {"x_test": PROBES[rows.argsort()], "y_test": DATA.y_test[rows.argsort()], "probe_rows": rows}
    figure = layer_figure(replace(DATA, classes=("a", "$b$", "c"), subspace=None, **test), network()[1])
    figure.draw_without_rendering()
    order, axes = np.lexsort((PROBES[:, 0], LABELS)), figure.subfigs[0].axes
    for ax, matrix in zip(axes[3:6], gram["layers"], strict=True):
        np.testing.assert_allclose(ax.collections[0].get_array(), (h @ matrix @ h)[np.ix_(order, order)])
    assert [tick.get_text() for tick in axes[0].get_yticklabels()] == ["a", r"\$b\$", "c"]
    np.testing.assert_array_equal(axes[0].get_yticks(), [1.5, 4.5, 7])


class Stack(linen.Module):
    def setup(self):
        self.first, self.second = linen.Dense(5), linen.Dense(2)

    def lower_layers(self, x):
        return [linen.tanh(self.first(x))]

    def __call__(self, x):
        return self.second(self.lower_layers(x)[0])


def sequence(rngs):
    steps = nnx.Linear(4, 5, rngs=rngs), nnx.tanh, nnx.Dropout(0.5, rngs=rngs), nnx.Linear(5, 2, rngs=rngs)
    return nnx.Sequential(*steps)


@pytest.mark.parametrize("module, first", [(Stack(), "first"), (sequence, "layers.0")])
def test_a_module_shows_its_layers(module, first):
    posterior = draws_of(Module(module, variance=2.0), 1)
    weights, biases = (posterior.theta[f"module/{first}.{name}"][0] for name in ("kernel", "bias"))
    h = np.tanh(X @ weights / 2 + biases[None])
    np.testing.assert_allclose(posterior.gram(X, layer=0), h @ h.T / 5, rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(posterior.gram(X, layer=1), posterior.gram(X))
    with pytest.raises(fl.InputError, match="counted from 0 to 1"):
        posterior.gram(X, layer=2)


def test_a_module_that_misstates_its_layers_is_refused():
    class Wrong(nnx.Linear):
        def lower_layers(self, x):
            return x

    with pytest.raises(fl.InputError, match="must return a list"):
        problem_of(Module(Wrong(4, 2, rngs=nnx.Rngs(0))), X, Y)


def test_a_lower_layer_is_the_shallower_networks_gram():
    deep, shallow = (draws_of(CNN(width=2, depth=depth, image=(1, 4)), 2) for depth in (2, 1))
    shallow = replace(shallow, theta={name: deep.theta[name] for name in shallow.theta})
    np.testing.assert_allclose(deep.gram(X, PROBES, layer=0), shallow.gram(X, PROBES))

    kernel = replace(draws_of(DeepKernel(width=6, activation="tanh"), 1), independent=False)
    units = kernel.theta["layers/0"][0]
    h = np.tanh(X / 2 @ units[:, :-1].T + units[None, :, -1])
    np.testing.assert_allclose(kernel.gram(X, layer=0), h @ h.T / 6)
    between = hsic_cka(h @ h.T, kernel.gram(X))
    np.testing.assert_allclose(layer_cka(kernel, kernel, X), [[1, between], [between, 1]])


@pytest.mark.slow
def test_runs_give_and_compare_their_layers(store, capsys, monkeypatch):
    monkeypatch.setattr("fl.runs.artifacts.write_figures", lambda *_: None)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_: None)
    base = {"model.kind": "rff", "model.width": 8, "model.depth": 2, "data.n_train": 12, "data.n_test": 30}
    changes = {"deep": {}, "other": {"seeds.features": 1}, "flat": {"model.depth": 1}}
    runs = {name: fl.run(base | change, name=name, store=store) for name, change in changes.items()}
    grams = {name: np.load(run.artifacts / "gram.npz")["layers"] for name, run in runs.items()}
    deep = fl.load("deep", store=store)
    np.testing.assert_allclose(deep.gram(deep.dataset.probes, layer=0), grams["deep"][0], atol=1e-12)
    np.testing.assert_array_equal(deep.ntk([0.0, 1.0]), ntk(deep.posterior, [0.0, 1.0]))
    np.testing.assert_array_equal(deep.ntk_limit([0.0], [1.0]), ntk_limit(deep.posterior, [0.0], [1.0]))

    main(["compare", "deep", "other", "flat", "--store", str(store), "--json"])
    output = json.loads(capsys.readouterr().out)
    for row in output["rows"]:
        expected = [[hsic_cka(ours, theirs) for theirs in grams["deep"]] for ours in grams[row["name"]]]
        np.testing.assert_allclose(row["layer_cka"], expected)
        assert row["last_layer/cka"] == row["layer_cka"][-1][-1]
    other, flat = output["rows"]
    assert other["layer/0/cka"] == other["layer_cka"][0][0] and "layer/0/cka" not in flat
    table = pd.read_csv(f"{output['artifacts']}/comparison.csv", index_col="row")
    assert table.loc["run_1", "layer/0/cka"] == pytest.approx(other["layer/0/cka"], rel=1e-3)
    printed = " ".join(report(Comparison(**output | {"artifacts": store})).split())
    assert "flat layer 0 {:.3f} {:.3f} the prior".format(*flat["layer_cka"][0]) in printed


@pytest.mark.slow
def test_a_sweep_draws_a_metric_against_the_layer(store):
    base = {
        "model": {"kind": "rff", "width": 8},
        "data": {"teacher": "single-index", "dim": 3, "n_train": 12},
    }
    plan = {"replicates": 1, "base": base, "grid": {"model.depth": [1, 3]}}
    study = fl.sweep(plan, store=store, progress=False)
    deep = study.frame.iloc[1]
    (line, *_) = study.figure("layer/*/cka_target", x="*", where={"model.depth": 3}).axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), [deep[f"layer/{layer}/cka_target"] for layer in range(3)])
    assert deep["last_layer/cka_target"] == deep["layer/2/cka_target"]
    assert deep["subspace/share"] == pytest.approx(deep["prior/subspace/share"])  # Its weights are frozen.
