"""Whole evaluations, against scikit-learn and dense NumPy. The cases share shapes, and so compilations."""

from dataclasses import replace
from functools import cache

import jax
import matplotlib
import numpy as np
import pytest
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern

from fl.config import Config, DataConfig, ModelConfig, resolve_model
from fl.data.dataset import Dataset, Truth, Units
from fl.inference import Posterior
from fl.kernels import Matern32
from fl.metrics import evaluate, evaluation, oracle
from fl.metrics.distances import alignment, centred_alignment, frobenius, gaussian_kl
from fl.metrics.limit import prior_mean_kernel
from fl.models import build_model
from fl.plots import run_figures
from fl.plots.grams import gram_figure

KEY, WIDTH, NOISE = jax.random.key(0), 8, 0.1
TRUE = Matern(0.4, nu=1.5)


def data(rows=12, noise=NOISE, dim=1, probes=24):
    rng = np.random.default_rng(0)
    grid = np.linspace(-2, 2, probes)[:, None] * np.ones(dim)
    x = np.vstack([rng.uniform(-2, 2, (rows + 30, dim)), grid])
    f = np.linalg.cholesky(TRUE(x) + 1e-12 * np.eye(len(x))) @ rng.normal(size=(len(x), 2))
    y, test = f + noise * rng.normal(size=f.shape), slice(rows, rows + 30)
    truth = Truth(Matern32(0.4), noise, f[test], f[-probes:])
    units, inputs = (Units.identity(dim), Units.identity(2)), tuple("uvw"[:dim])
    return Dataset(x[:rows], y[:rows], x[test], y[test], grid, *units, inputs, ("a", "b"), truth)


def posterior_of(dataset, theta=None, weights=(1.0,), readout=None, **options):
    config = Config(model=ModelConfig(**options), data=DataConfig(noise=NOISE))
    model = build_model(resolve_model(config), dataset.x_test.shape[1], config.stream("features"))
    theta = dict(zip(model.theta(), theta or (), strict=True))
    return Posterior(model, dataset.x_train, dataset.y_train, theta, np.array(weights), readout)


def true_gp(dataset, **options):
    return posterior_of(dataset, kind="gp", kernel="matern32", lengthscale=0.4, **options)


def features(units, x):
    return np.sqrt(2 / WIDTH) * np.cos(x * units[None, :, 0] / 0.5 + units[None, :, 1])


def mixture_scores(dataset, weights, means, variances):
    """Each of `means` is (points, tasks) and each of `variances` (points, 1)."""
    sds = np.sqrt(np.array(variances) + NOISE**2)
    mean, f, y = np.average(means, axis=0, weights=weights), dataset.truth.f_test, dataset.y_test
    below = np.average(norm.cdf(y, means, sds), axis=0, weights=weights)
    return {
        "f/error": np.mean((mean - f) ** 2),
        "f/risk": np.average((np.array(means) - f) ** 2 + variances, axis=0, weights=weights).mean(),
        "y/rmse": np.sqrt(np.mean((mean - y) ** 2)),
        "y/log_lik": np.log(np.average(norm.pdf(y, means, sds), axis=0, weights=weights)).mean(),
        "y/coverage95": np.mean((below > 0.025) & (below < 0.975)),
    }


def assert_holds(metrics, expected, prefix="", rel=1e-7):
    assert {name: metrics[prefix + name] for name in expected} == pytest.approx(expected, rel=rel, abs=1e-10)


def assert_finite(found):
    for values in (found.metrics | found.gram | found.arrays).values():
        assert np.isfinite(values).all()


DATA, WEIGHTS = data(), np.array([0.6, 0.1, 0.3])
UNITS = np.random.default_rng(1).normal(size=(3, WIDTH, 2)) * [2, 3]


@cache
def network():
    posterior = posterior_of(DATA, [UNITS], WEIGHTS, width=WIDTH)
    return posterior, evaluate(posterior, DATA, KEY)


def test_the_true_gp_and_the_oracle_match_scikit_learn():
    gp = GaussianProcessRegressor(TRUE, alpha=NOISE**2, optimizer=None).fit(DATA.x_train, DATA.y_train)
    mean, sd = gp.predict(DATA.x_test, return_std=True)
    expected = mixture_scores(DATA, [1], [mean], [sd[:, :1] ** 2])
    found = evaluate(replace(true_gp(DATA), metrics={"own": 2.0, "broken": np.inf}), DATA, KEY)
    assert_holds(found.metrics, expected | {"f/contraction": 1 - np.mean(sd**2), "own": 2})
    assert_holds(found.metrics, expected, "oracle/")
    assert_holds(found.metrics, mixture_scores(DATA, [1], [0 * mean], [np.ones((30, 1))]), "prior/")
    assert_holds(found.metrics, {"kernel/kl": 0, "kernel/risk": 0, "kernel/alignment": 1, "hyper/noise": 0.1})
    assert found.metrics["true/kernel/lengthscale"] == pytest.approx(0.4 / 3**0.5, rel=0.02)
    np.testing.assert_allclose(found.arrays["spectral_density"], found.arrays["true/spectral_density"])
    assert not {"broken", "kernel/contraction", "kernel/frobenius_mc"} & found.metrics.keys()
    assert found.warnings == ()


def test_weighted_draws_predict_as_a_mixture():
    means, variances = [], []
    for units in UNITS:
        train, test = features(units, DATA.x_train), features(units, DATA.x_test)
        covariance = np.linalg.inv(train.T @ train / NOISE**2 + np.eye(WIDTH))
        means.append(test @ covariance @ train.T @ DATA.y_train / NOISE**2)
        variances.append(np.diagonal(test @ covariance @ test.T)[:, None])
    assert_holds(network()[1].metrics, mixture_scores(DATA, WEIGHTS, means, variances))


@pytest.mark.parametrize("work, draws", [(evaluation.PRIOR_WORK, 1000), (1, 100)])
def test_a_costly_prior_predicts_from_fewer_draws(monkeypatch, work, draws):
    monkeypatch.setattr(evaluation, "PRIOR_WORK", work)
    posterior = network()[0]
    (units,) = evaluation.prior_of(posterior, DATA, KEY).thin(draws).theta.values()
    variance = np.mean([(features(each, DATA.x_test) ** 2).sum(1) for each in units])
    assert_holds(evaluate(posterior, DATA, KEY).metrics, {"f/variance": variance}, "prior/")


def test_error_is_of_the_mean_gram_and_risk_is_of_each_draw():
    grams = np.array([features(units, DATA.probes) @ features(units, DATA.probes).T for units in UNITS])
    mean, true, found = np.average(grams, axis=0, weights=WEIGHTS), TRUE(DATA.probes), network()[1]
    np.testing.assert_allclose(found.gram["mean"], mean, atol=1e-12)
    np.testing.assert_allclose(found.gram["sd"] ** 2, np.average((grams - mean) ** 2, 0, WEIGHTS), atol=1e-12)
    np.testing.assert_allclose(found.gram["true"], true, atol=1e-12)
    assert {name for name in found.gram if "layers" not in name} == {"x", "mean", "sd", "prior", "true"}
    expected = {
        "error": np.mean((mean - true) ** 2),
        "risk": WEIGHTS @ np.mean((grams - true) ** 2, axis=(1, 2)),
        "frobenius": frobenius(mean, true),
        "kl": gaussian_kl(mean, true, NOISE**2),
        "centred_alignment": centred_alignment(mean, true),
        "frobenius_risk": WEIGHTS @ [frobenius(gram, true) for gram in grams],
        "alignment_risk": 1 - WEIGHTS @ [alignment(gram, true) for gram in grams],
        "kl_risk": WEIGHTS @ [gaussian_kl(gram, true, NOISE**2) for gram in grams],
        "drift": frobenius(mean, RBF(0.5)(DATA.probes)),
    }
    assert_holds(found.metrics, expected, "kernel/")


def test_a_network_has_the_local_lengthscale_of_its_derivatives():
    arrays = network()[1].arrays
    x, omega = arrays["local_x"], UNITS[:, None, :, 0] / 0.5
    angles = x[None] * omega + UNITS[:, None, :, 1]
    f, slope = np.cos(angles), -omega * np.sin(angles)
    ff, fs, ss = (WEIGHTS @ (a * b).sum(-1) for a, b in ((f, f), (f, slope), (slope, slope)))
    np.testing.assert_allclose(arrays["lengthscale"][:, 0], (ss / ff - (fs / ff) ** 2) ** -0.5, rtol=1e-3)
    np.testing.assert_allclose(arrays["unit_ranks"][2, 0], np.abs(omega).max())


def test_one_layer_has_an_exact_prior_mean_and_the_known_prior_variance():
    found, k = network()[1], RBF(0.5)(DATA.probes)
    np.testing.assert_allclose(found.gram["prior"], k, atol=1e-12)
    variance = (1 + RBF(0.25)(DATA.probes) / 2 - k**2) / WIDTH
    # A variance from 1000 nearly normal draws has a relative sd of √(2/1000).
    np.testing.assert_allclose(found.arrays["prior/gram_sd"] ** 2, variance, rtol=4.5 * np.sqrt(2 / 1000))
    assert found.metrics["prior/kernel/variance"] == pytest.approx(variance.mean(), rel=3 * np.sqrt(2 / 1000))
    assert found.metrics["prior/kernel/frobenius_mc"] == 0


def test_the_exact_prior_mean_of_other_units_is_the_mean_of_their_draws():
    options = {
        "activation": "relu",
        "weight_scale": 0.7,
        "bias_scale": 0.4,
        "variance": 3.0,
        "lengthscale": 2.0,
    }
    model = posterior_of(DATA, [UNITS], WEIGHTS, width=WIDTH, **options).model
    w, b = np.random.default_rng(5).normal(size=(2, 1, 100_000))
    phi = np.sqrt(3) * np.maximum(0.7 * w * DATA.probes / 2 + 0.4 * b, 0)
    mean, square = phi @ phi.T / w.size, phi**2 @ phi.T**2 / w.size
    exact = np.asarray(prior_mean_kernel(model)(DATA.probes, DATA.probes))
    assert (np.abs(exact - mean) < 4 * np.sqrt((square - mean**2) / w.size)).all()
    assert prior_mean_kernel(posterior_of(DATA, kind="rff", width=WIDTH).model) is None


def test_an_explicit_readout_predicts_by_itself():
    readout = np.random.default_rng(2).normal(size=(3, WIDTH, 2))
    means = [features(units, DATA.x_test) @ v for units, v in zip(UNITS, readout, strict=True)]
    dataset = replace(DATA, y_test=means[0] + NOISE * DATA.y_test)
    found = evaluate(replace(network()[0], readout=readout), dataset, KEY)
    assert_holds(found.metrics, mixture_scores(dataset, WEIGHTS, means, np.zeros((3, 30, 1))))


def test_a_table_is_scored_in_its_own_units():
    x_units, y_units = (
        Units(np.array([7.0]), np.array([3.0])),
        Units(np.array([5.0, -9]), np.array([10.0, 2])),
    )
    table = replace(DATA, truth=None, x_units=x_units, y_units=y_units)
    plain, found = network()[1], evaluate(network()[0], table, KEY)
    errors = np.sqrt(np.mean((plain.prediction.mean - DATA.y_test) ** 2, axis=0))
    log_lik = plain.metrics["y/log_lik"] - np.log([10, 2]).mean()
    assert_holds(found.metrics, {"y/rmse_0": 10 * errors[0], "y/rmse_1": 2 * errors[1], "y/log_lik": log_lik})
    np.testing.assert_allclose(found.gram["x"], 7 + 3 * DATA.probes)
    np.testing.assert_allclose(found.gram["mean"], plain.gram["mean"])
    assert not any(name.startswith(("oracle/", "true/", "f/error")) for name in found.metrics)


def test_without_rows_the_risk_is_the_signal_plus_the_prior_variance():
    dataset = data(rows=0)
    found = evaluate(true_gp(dataset, variance=2.0), dataset, KEY)
    signal = np.mean(dataset.truth.f_test**2)
    assert_holds(found.metrics, {"f/risk": signal + 2, "oracle/f/risk": signal + 1, "f/contraction": 0})
    assert run_figures(true_gp(dataset), dataset, found).keys() == {"fit", "gram", "profile", "recovery"}


def test_noiseless_data_leave_out_only_what_has_no_value():
    dataset = data(noise=0.0)
    assert_holds(evaluate(true_gp(dataset, noise=0.0), dataset, KEY).metrics, {"kernel/kl": 0})
    repeated = replace(dataset, x_test=np.resize(dataset.x_train, (30, 1)))
    found = evaluate(true_gp(repeated, noise=0.0), repeated, KEY)
    assert_finite(found)
    assert not {"y/log_lik", "y/coverage95", "oracle/y/log_lik"} & found.metrics.keys()
    assert "no spread" in found.warnings[0]


def test_the_oracle_says_when_it_is_singular_or_too_large(monkeypatch):
    dataset = data(noise=0.0)
    twice = replace(dataset, **{k: np.tile(getattr(dataset, k)[:6], (2, 1)) for k in ("x_train", "y_train")})
    metrics, (note,) = oracle.oracle_scores(twice, twice.truth)
    gp = GaussianProcessRegressor(TRUE, optimizer=None).fit(twice.x_train[:6], twice.y_train[:6])
    assert metrics["f/error"] == pytest.approx(np.mean((gp.predict(twice.x_test) - twice.truth.f_test) ** 2))
    assert "singular" in note
    monkeypatch.setattr(oracle, "MAX_ROWS", 11)
    metrics, (note,) = oracle.oracle_scores(DATA, DATA.truth)
    assert metrics == {} and "at most 11 rows" in note


def test_ard_entries_are_numbered_and_one_probe_is_enough():
    dataset, logs = data(dim=3, probes=1), np.random.default_rng(3).normal(size=(3, 3)) / 4
    posterior = posterior_of(dataset, [logs], WEIGHTS, kind="gp", learn=("lengthscale",), ard=True)
    found, values = evaluate(posterior, dataset, KEY), 0.5 * np.exp(logs[:, 2])
    sd = np.sqrt(np.cov(values, aweights=WEIGHTS, ddof=0))
    assert_holds(found.metrics, {"lengthscale_2": WEIGHTS @ values, "lengthscale_2_sd": sd}, "hyper/")
    remaining = 1 - found.metrics["hyper/lengthscale_2_contraction"]
    assert remaining == pytest.approx(np.cov(logs[:, 2], aweights=WEIGHTS, ddof=0), rel=4 * np.sqrt(2 / 1000))
    assert not {"hyper/noise_sd", "kernel/centred_alignment", "spectrum/decay"} & found.metrics.keys()
    assert_finite(found)
    for figure in run_figures(posterior, dataset, found).values():
        figure.draw_without_rendering()


def test_figures_show_the_users_units_and_names_and_change_no_settings():
    names = {"inputs": (r"$\nonsense{$",), "targets": ("_cost $ per $", "two\nlines")}
    units = {
        "x_units": Units(np.array([100.0]), np.array([5.0])),
        "y_units": Units(np.ones(2), np.full(2, 9.0)),
    }
    table = replace(DATA, truth=None, **names, **units)
    monitors = {"log_evidence": np.arange(3.0)[None], "f": np.ones((1, 3, 24, 2))}
    posterior, before = replace(network()[0], chains=1, monitors=monitors), dict(matplotlib.rcParams)
    found = evaluate(posterior, table, KEY)
    figures = run_figures(posterior, table, found)
    assert figures.keys() == {"fit", "gram", "profile", "recovery", "frequencies", "traces"}
    for figure in figures.values():
        figure.draw_without_rendering()
    assert dict(matplotlib.rcParams) == before
    lines = {line.get_label(): line.get_xydata() for line in figures["fit"].axes[1].lines}
    np.testing.assert_allclose(
        lines["training rows"], np.c_[100 + 5 * DATA.x_train, 1 + 9 * DATA.y_train[:, 1]]
    )
    x, mean = lines["posterior mean"].T
    np.testing.assert_allclose(mean, 1 + 9 * posterior.predict((x[:, None] - 100) / 5).mean[:, 1], atol=1e-9)
    highest = figures["frequencies"].axes[1].lines[0].get_ydata()[0]
    assert highest == pytest.approx(np.abs(UNITS[0, :, 0]).max() / 0.5 / 5)


def test_grams_are_drawn_sorted_and_on_one_colour_scale():
    order = np.random.default_rng(4).permutation(24)
    shuffled = replace(DATA, probes=DATA.probes[order])
    figure = gram_figure(shuffled, evaluate(network()[0], shuffled, KEY))
    images, gram = [ax.collections[0] for ax in figure.axes], network()[1].gram
    for image, expected in zip(images, (gram["true"], gram["prior"], gram["mean"]), strict=False):
        np.testing.assert_allclose(image.get_array(), expected, atol=1e-12)
        assert image.norm is images[0].norm
    np.testing.assert_allclose(images[-1].get_array(), gram["mean"] - gram["true"], atol=1e-12)
    assert images[-1].norm(0.0) == 0.5
