import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import chisquare
from sklearn.gaussian_process.kernels import Matern

from fl.config import Config, DataConfig, InferenceConfig, ModelConfig
from fl.data import load_dataset
from fl.errors import InputError
from fl.experiment import prepare
from fl.inference import fit
from fl.inference.optimise.flow_loss import coarse_rows, random_rows
from fl.metrics.predicted import predicted_error
from fl.plots.theory import theory_figures
from fl.theory import lattice
from fl.theory.aliasing import Spectrum
from fl.theory.torus import losses

TORUS = DataConfig(teacher="torus", smoothness=2.5, n_train=512, noise=0.0)
CLEAN = DataConfig(teacher="matern32", n_train=40, noise=0.0)


def config(model, data, method="kernel-flow", **options):
    return Config(
        model=ModelConfig(**model), data=data, inference=InferenceConfig(method=method, starts=1, **options)
    )


def fitted(config, dataset=None):
    experiment = prepare(config, dataset)
    posterior = fit(experiment.method)
    return (
        posterior,
        {name: each.item() for name, each in posterior.hyperparameters().items()},
        experiment.dataset,
    )


@pytest.mark.parametrize(
    ("method", "index", "mean", "sd"), [("empirical-bayes", 0, 2.5, 0.0045), ("kernel-flow", 1, 1.048, 0.025)]
)
def test_smoothness_on_the_torus_whatever_the_offset(method, index, mean, sd):
    run = config({"kind": "gp", "kernel": "torus", "learn": ("smoothness",)}, TORUS, method)
    posterior, found, dataset = fitted(run)
    best = minimize_scalar(lambda t: losses(dataset.y_train[:, 0], Spectrum(t))[index], bounds=(0.6, 3))
    assert found["smoothness"] == pytest.approx(mean, abs=4 * sd)
    assert found["smoothness"] == pytest.approx(best.x, abs=1e-4)
    assert posterior.converged and not posterior.warnings
    grid, curve = posterior.curves["hyperparameter/smoothness"], posterior.curves["loss"]
    assert grid.min() > 0.5
    assert grid[curve.argmin()] == pytest.approx(found["smoothness"])

    moved, same, _ = fitted(run, replace(dataset, y_train=dataset.y_train + 5))
    assert same["smoothness"] == pytest.approx(found["smoothness"], abs=1e-4)
    prediction = posterior.predict(dataset.x_test)
    np.testing.assert_allclose(moved.predict(dataset.x_test).mean - 5, prediction.mean, atol=1e-9)

    metrics, arrays = predicted_error(posterior, dataset)
    error = np.mean((prediction.mean - dataset.truth.f_test) ** 2)
    assert error == pytest.approx(metrics["f/error_predicted"], rel=0.4 if index == 0 else 1, abs=0)
    figures = theory_figures(posterior, posterior.metrics | metrics | {"f/error": float(error)}, arrays)
    assert figures.keys() == {"learning_curve", "loss_curve"}


@pytest.mark.slow
def test_on_the_torus_the_variance_is_the_likeliest():
    run = config({"kind": "gp", "kernel": "torus", "learn": ("variance",), "smoothness": 2.5}, TORUS)
    _, found, dataset = fitted(run)
    assert found["variance"] == pytest.approx(losses(dataset.y_train[:, 0], Spectrum(2.5)).variance)
    assert found["variance"] == pytest.approx(1, abs=4 * np.sqrt(2 / 511))


def norm(gram, y):
    return float(y[:, 0] @ np.linalg.solve(gram, y[:, 0]))


@pytest.mark.slow
def test_a_grid_is_subsampled_by_nesting():
    dataset = load_dataset(Config(data=CLEAN))
    x = np.random.default_rng(0).permutation(np.linspace(-2, 2, 40))[:, None]
    y, coarse = np.sin(3 * x), np.argsort(x[:, 0])[::2]
    run = config({"kind": "gp", "kernel": "matern12", "learn": ("lengthscale", "variance")}, CLEAN)
    posterior, found, _ = fitted(run, replace(dataset, x_train=x, y_train=y))

    def rho(log_scale):
        kernel = Matern(np.exp(log_scale), nu=0.5)
        return 1 - norm(kernel(x[coarse]), y[coarse]) / norm(kernel(x), y)

    best = minimize_scalar(rho, bounds=(-3, 3))
    assert posterior.metrics["kernel_flow/loss"] == pytest.approx(best.fun, rel=1e-5)
    assert found["lengthscale"] == pytest.approx(np.exp(best.x), rel=0.01)
    assert found["variance"] == pytest.approx(norm(Matern(found["lengthscale"], nu=0.5)(x), y) / 40)


def test_random_halves_minimise_the_mean_loss():
    run = config(
        {"kind": "gp", "kernel": "matern32", "learn": ("lengthscale",), "lengthscale": 0.02},
        CLEAN,
        batch_size=20,
    )
    posterior, found, dataset = fitted(run)
    x, y = dataset.x_train, dataset.y_train

    def rho(scale):
        gram, rng = Matern(scale, nu=1.5)(x), np.random.default_rng(0)
        batches = (rng.permutation(40)[:20] for _ in range(500))
        return np.array(
            [
                1 - norm(gram[np.ix_(b[:10], b[:10])], y[b[:10]]) / norm(gram[np.ix_(b, b)], y[b])
                for b in batches
            ]
        )

    at_estimate = rho(found["lengthscale"])
    error = at_estimate.std() * np.sqrt(2 / 500)
    assert posterior.metrics["kernel_flow/loss"] == pytest.approx(at_estimate.mean(), abs=4 * error)
    assert at_estimate.mean() < min(rho(scale).mean() for scale in np.geomspace(0.02, 5, 9)) + error
    assert at_estimate.mean() < rho(0.02).mean() - 4 * error


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        {"kind": "bnn", "width": 16},
        {"kind": "rff", "width": 64, "learn": ("lengthscale", "variance")},
        {"kind": "gp", "learn": ("lengthscale", "variance"), "output_bias": True},
        {"kind": "gp", "learn": ("lengthscale", "variance", "noise")},
    ],
)
def test_noiseless_data_with_a_singular_gram(model):
    run = config(model | {"lengthscale": 0.2}, replace(CLEAN, teacher="rbf"), steps=400)
    posterior, _, dataset = fitted(run)
    inside = np.abs(dataset.x_test[:, 0]) < 1.5
    errors = posterior.predict(dataset.x_test).mean - dataset.truth.f_test
    assert np.sqrt(np.mean(errors[inside] ** 2)) < 0.05
    if "noise" not in model.get("learn", ()):
        assert any("assume a noise" in warning for warning in posterior.warnings)


@pytest.mark.slow
def test_normal_coefficients_get_the_likeliest_scale():
    model = {"kind": "mixture", "member": "gp", "kernel": "matern32", "beta": "normal"}
    posterior = fit(prepare(config(model, replace(CLEAN, variance=100.0), steps=50)).method)
    y = np.asarray(posterior.y)
    assert norm(posterior.gram(posterior.x), y) == pytest.approx(len(y), rel=1e-5)


def test_every_ordered_batch_is_as_likely_however_many_rows_there_are():
    keys = jax.random.split(jax.random.key(0), 6000)
    batches = jax.jit(jax.vmap(lambda key: random_rows(key, 5, 3)))(keys)
    distinct, counts = np.unique(batches, axis=0, return_counts=True)
    assert list(map(tuple, distinct)) == list(itertools.permutations(range(5), 3))
    assert chisquare(counts).pvalue > 1e-3
    program = jax.make_jaxpr(lambda key: random_rows(key, 10**9, 3))(keys[0])
    assert "[1000000000]" not in str(program)


@pytest.mark.slow
def test_a_torus_from_a_file_learns_its_variance_whatever_the_offset(tmp_path):
    dataset, file = load_dataset(Config(data=TORUS)), str(tmp_path / "torus.csv")
    np.savetxt(
        file, np.c_[dataset.x_train, dataset.y_train + 3][::-1], delimiter=",", header="x,y", comments=""
    )
    data = DataConfig(file=file, test_file=file, standardize=False)
    model = {"kind": "gp", "kernel": "torus", "smoothness": 2.5, "noise": 0.0}
    _, found, _ = fitted(config(model, data))
    assert found["variance"] == pytest.approx(losses(dataset.y_train[:, 0], Spectrum(2.5)).variance, rel=1e-5)


def test_only_full_even_grids_count_as_grids():
    x = lattice.points(4, 2) * [3, 0.5] - 1
    np.testing.assert_array_equal(np.flatnonzero(coarse_rows(x)), [0, 2, 8, 10])
    assert coarse_rows(x[1:]) is None
    assert coarse_rows(x**3) is None
    assert coarse_rows(np.vstack([x[1:], x[1:2]])) is None


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (config({"kind": "gp", "learn": ("lengthscale",)}, DataConfig(n_train=1)), "at least 2"),
        (config({"kind": "gp", "learn": ("lengthscale",)}, CLEAN, batch_size=1), "at least 2"),
        (config({"kind": "gp", "kernel": "torus", "learn": ("smoothness",)}, TORUS, batch_size=64), "whole"),
    ],
)
def test_refusals(run, words):
    with pytest.raises(InputError, match=words):
        prepare(run)
