"""Random features with nothing learned are Bayesian linear regression, which dense algebra solves."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from fl.errors import InputError
from fl.inference import fit, run_method

RFF = {"kind": "rff", "width": 6, "output_bias": True, "noise": 0.3}
TASKS = {"tasks": 2}


@pytest.fixture(scope="module")
def exact(build):
    model, x, y, _ = build("exact", RFF, TASKS).problem
    phi, x, y = np.asarray(model.design(x)), np.asarray(x), np.asarray(y)
    precision = phi.T @ phi / 0.09 + np.eye(7)
    mean = np.linalg.solve(precision, phi.T @ y / 0.09)
    evidence = multivariate_normal(cov=phi @ phi.T + 0.09 * np.eye(24)).logpdf(y.T).sum()
    # Each task's KL from the best mean field is half of Σ log P_jj − log|P|.
    elbo = evidence - (np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1])
    return SimpleNamespace(x=x, phi=phi, precision=precision, mean=mean, evidence=evidence, elbo=elbo)


def test_map_is_the_posterior_mean(build, exact):
    posterior = fit(build("map", RFF, TASKS))
    np.testing.assert_allclose(posterior.readout[0], exact.mean, atol=1e-10)
    assert posterior.converged and not posterior.independent and not posterior.warnings


def test_laplace_is_the_closed_form(build, exact):
    posterior = fit(build("laplace", RFF, TASKS))
    prediction = posterior.predict(exact.x)
    variances = np.diag(exact.phi @ np.linalg.solve(exact.precision, exact.phi.T))
    np.testing.assert_allclose(prediction.mean, exact.phi @ exact.mean, atol=1e-10)
    np.testing.assert_allclose(prediction.sd_f[:, 1] ** 2, variances, rtol=1e-8)
    assert posterior.metrics["log_marginal_likelihood"] == pytest.approx(exact.evidence, abs=1e-9)


def test_mean_field_finds_its_known_optimum(build, exact):
    method = build("vi", RFF, TASKS, draws=4000)
    progress = run_method(method)
    point, posterior = method.best(progress).point, method.finish(progress)
    sds = np.diag(exact.precision)[:, None] ** -0.5 * np.ones((1, 2))
    np.testing.assert_allclose(point["mean/readout"], exact.mean, atol=1e-3)
    np.testing.assert_allclose(np.exp(point["log_sd/readout"]), sds, rtol=1e-3)
    assert posterior.metrics["vi/elbo"] == pytest.approx(exact.elbo, abs=1e-6)
    assert posterior.converged and posterior.independent
    assert np.abs((posterior.readout.mean(0) - exact.mean) / sds).max() < 4 / np.sqrt(4000)
    np.testing.assert_allclose(posterior.readout.std(0), sds, rtol=4 / np.sqrt(8000))


def test_minibatches_reach_the_same_bound(build, exact):
    posterior = fit(build("vi", RFF, TASKS, batch_size=12))
    assert abs(posterior.metrics["vi/elbo"] - exact.elbo) < 4 * posterior.metrics["vi/elbo_error"]
    distance = posterior.readout.mean(0) - exact.mean
    assert np.trace(distance.T @ exact.precision @ distance) / 2 < 0.1


def test_minibatch_map_reaches_the_same_mode_with_a_learned_noise(build):
    model = RFF | {"learn": ("noise",)}
    whole, batched = (fit(build("map", model, TASKS, batch_size=size, starts=1)) for size in (None, 12))
    noise = whole.hyperparameters()["noise"][0]
    assert batched.hyperparameters()["noise"][0] == pytest.approx(noise, rel=1e-6)
    phi, distance = np.asarray(whole.model.design(whole.x)), batched.readout[0] - whole.readout[0]
    assert ((phi @ distance / noise) ** 2).sum() + (distance**2).sum() < 0.1


def test_the_collapsed_bound_is_tight(build, exact):
    posterior = fit(build("vi", RFF, TASKS, collapsed=True))
    assert posterior.metrics["vi/elbo"] == pytest.approx(exact.evidence, abs=1e-9)
    assert posterior.readout is None


def test_another_methods_options_are_named_as_unused(build):
    warnings = fit(build("laplace", RFF, TASKS, learning_rate=0.1, batch_size=4)).warnings
    assert [warning.split()[0] for warning in warnings] == [
        "`method.learning_rate`",
        "`method.batch_size`",
    ]


@pytest.mark.parametrize(
    ("name", "model", "reason"),
    [
        ("ensemble", RFF, "hidden weights"),
        ("empirical-bayes", RFF, "something to learn"),
        ("map", {"kind": "gp"}, "something to learn"),
        ("map", RFF | {"noise": 0}, "noiseless"),
        ("vi", RFF | {"noise": 0}, "noiseless"),
    ],
)
def test_refusals_give_the_reason(build, name, model, reason):
    with pytest.raises(InputError, match=reason):
        build(name, model, TASKS)
