"""Hidden weights, against a cosine network written out in NumPy."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import approx_fprime
from scipy.stats import norm

from fl.inference import fit, run_method
from fl.inference.optimise import curvature
from fl.inference.optimise.mean_field import wrapped_entropy

BNN = {"width": 16, "learn": ("noise",)}
LAYER = "network/layers/0"


def features(units, x):
    return np.sqrt(2 / len(units)) * np.cos(np.asarray(x) / 0.5 * units[:, 0] + units[:, 1])


def covariance(vector, x):
    phi = features(vector[:-1].reshape(-1, 2), x)
    return phi @ phi.T + (0.1 * np.exp(vector[-1])) ** 2 * np.eye(len(x))


def test_map_is_a_mode_of_all_weights_and_its_noise_does_not_collapse(build):
    posterior = fit(build("map", BNN))
    noise, y = posterior.hyperparameters()["noise"][0], np.asarray(posterior.y)[:, 0]

    def loss(vector):
        units, readout = vector[:32].reshape(16, 2), vector[32:]
        fit = norm.logpdf(y, features(units, posterior.x) @ readout, noise).sum()
        prior = norm.logpdf([*units[:, 0], *readout, np.log(noise / 0.1)]).sum() - 16 * np.log(2 * np.pi)
        return -fit - prior

    found = np.concatenate([posterior.theta[LAYER].ravel(), posterior.readout.ravel()])
    assert posterior.metrics["optimiser/loss"] == pytest.approx(loss(found), abs=1e-8)
    assert np.abs(approx_fprime(found, loss)).max() < 0.1
    assert 0.05 < noise < 0.2
    assert posterior.converged


def test_an_ensemble_mixes_different_modes_equally(build):
    ensemble, single = fit(build("ensemble", BNN, members=8)), fit(build("map", BNN))
    assert ensemble.independent and np.allclose(ensemble.weights, 1 / 8)
    assert len(np.unique(ensemble.readout[:, 0, 0])) == 8
    assert any(np.array_equal(member, single.readout[0]) for member in ensemble.readout)


@pytest.mark.parametrize("width", [3, 16], ids=["by columns", "by rows"])
def test_curvatures_match_dense_algebra(build, width):
    problem = build("laplace", BNN | {"width": width}, {"tasks": 2, "n_train": 8}).problem
    theta, x, y = problem.model.theta(), np.asarray(problem.x), np.asarray(problem.y)
    vector = np.append(theta[LAYER], theta["noise"])
    inverse = np.linalg.inv(covariance(vector, x))
    moves = 1e-6 * np.eye(len(vector))
    slopes = np.array([covariance(vector + h, x) - covariance(vector - h, x) for h in moves]) / 2e-6
    u, prior = slopes @ inverse @ y, np.append(np.tile([1, 1 / (2 * np.pi)], width), 1)
    expected = np.diag(prior) + np.einsum("iat,ab,jbt->ij", u, inverse, u) / 2

    precision = curvature.average_information(problem, theta)
    root = precision.colour(np.eye(len(vector)))
    np.testing.assert_allclose(root.T @ root @ expected, np.eye(len(vector)), atol=1e-4)
    assert precision.logdet() == pytest.approx(np.linalg.slogdet(expected)[1], abs=1e-4)
    if width == 3:
        diagonal = curvature.diagonal_fisher(problem, theta, jax.random.key(0))
        fisher = np.einsum("iab,iba->i", slopes @ inverse, slopes @ inverse)
        # A squared score has a relative variance of at most 2 + 12/tasks.
        error = np.sqrt(8 / curvature.FISHER_SAMPLES)
        np.testing.assert_allclose((diagonal.values - 1) * prior, fisher, rtol=3 * error)


def test_wrapped_entropy_matches_quadrature():
    def entropy(sd):
        def integrand(angle):
            density = norm.pdf(angle + 2 * np.pi * np.arange(-60, 61), scale=sd).sum()
            return -density * np.log(density + 1e-300)

        return 2 * quad(integrand, 0, np.pi, points=[min(4 * sd, 3)])[0]

    sds = np.array([0.05, 0.39, 0.41, 0.7, 1, 1.5, 2.2, 3, 5.9, 6.1, 30])
    np.testing.assert_allclose(jax.jit(wrapped_entropy)(np.log(sds)), [entropy(sd) for sd in sds], atol=1e-7)


def test_without_data_vi_finds_the_prior_and_a_bound_of_zero(build):
    posterior = fit(build("vi", {"width": 4}, {"n_train": 0}, steps=4000))
    assert abs(posterior.metrics["vi/elbo"]) < 0.1 + 4 * posterior.metrics["vi/elbo_error"]
    frequencies, phases = np.moveaxis(posterior.theta[LAYER], -1, 0)
    assert np.abs(frequencies.std(0) - 1).max() < 0.2 and np.abs(posterior.readout.std(0) - 1).max() < 0.1
    assert phases.min() >= 0 and phases.max() < 2 * np.pi
    assert np.abs(np.exp(1j * phases).mean(0)).max() < 4 / np.sqrt(1000)


@pytest.mark.parametrize(
    ("name", "model", "data", "options"),
    [("map", BNN, {}, {}), ("vi", {"width": 4}, {"n_train": 0}, {"steps": 150})],
)
def test_chunks_and_resuming_change_no_bit(build, name, model, data, options):
    method, saved = build(name, model, data, **options), []
    whole = run_method(method, callbacks=[lambda chunk: saved.append(replace(chunk.progress))])
    progress = saved[1]
    while progress.step < (plan := method.plan(progress)).total:
        count = min(7, plan.stop - progress.step)
        state, records = method.advance(progress, count)
        progress = replace(
            progress, state=state, step=progress.step + count, chunks=[*progress.chunks, records]
        )
        progress = method.review(progress) if progress.step == plan.stop else progress
    assert progress.step == whole.step
    jax.tree.map(
        np.testing.assert_array_equal, (progress.state, progress.records), (whole.state, whole.records)
    )


MODELS = {
    "deep relu": ({"width": 6, "depth": 2, "activation": "relu", "output_bias": True}, {"tasks": 2}),
    "matern bnn": ({"width": 6, "kernel": "matern", "learn": ("smoothness", "lengthscale")}, {}),
    "matern gp": ({"kind": "gp", "kernel": "matern", "learn": ("smoothness", "noise")}, {}),
    "mixture": ({"kind": "mixture", "width": 4, "member": "bnn", "beta": "normal"}, {}),
    "mkl": ({"kind": "mkl"}, {}),
    "deep kernel": ({"kind": "deep-kernel", "width": 4, "learn": ("noise",)}, {}),
    "no rows": ({"width": 4, "learn": ("noise",)}, {"n_train": 0}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["empirical-bayes", "map", "laplace", "vi"])
@pytest.mark.parametrize("case", MODELS)
def test_every_kind_of_model_is_fitted(build, case, name):
    method = build(name, *MODELS[case], starts=1, steps=600, draws=20)
    posterior = fit(method)
    assert np.isfinite(list(posterior.metrics.values())).all()
    assert method.bind(method.problem, method.key).options() == method.options()
    if len(posterior.x):
        y = np.asarray(posterior.y)
        assert np.mean((posterior.predict(posterior.x).mean - y) ** 2) < np.mean(y**2)
