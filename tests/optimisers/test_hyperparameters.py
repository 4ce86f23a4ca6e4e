"""Gaussian processes, against scikit-learn's evidence and SciPy's optimisers and quadrature."""

import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from fl.inference import fit, run_method

ONE = {"kind": "gp", "learn": ("lengthscale",)}
ALL = {"kind": "gp", "learn": ("lengthscale", "variance", "noise"), "ard": True}
PLANE = {"dim": 2, "lengthscale": 1.5}


@pytest.fixture(scope="module")
def evidence(build):
    """Of the log ratio of the lengthscale to 0.5."""
    _, x, y, _ = build("empirical-bayes", ONE).problem
    peer = GaussianProcessRegressor(RBF(), alpha=0.01, optimizer=None).fit(np.asarray(x), np.asarray(y))
    return np.vectorize(lambda u: peer.log_marginal_likelihood(np.array([np.log(0.5) + u])))


@pytest.fixture(scope="module")
def joint(evidence):
    return lambda u: evidence(u) + norm.logpdf(u)


def test_empirical_bayes_matches_scikit_learn(build):
    posterior = fit(build("empirical-bayes", ALL, PLANE))
    kernel = ConstantKernel() * RBF([0.5, 0.5]) + WhiteKernel(0.01)
    peer = GaussianProcessRegressor(kernel, alpha=0, n_restarts_optimizer=3, random_state=0)
    peer.fit(np.asarray(posterior.x), np.asarray(posterior.y))
    found = posterior.hyperparameters()
    theta = np.log([found["variance"][0], *found["lengthscale"][0], found["noise"][0] ** 2])
    ours = posterior.metrics["log_marginal_likelihood"]
    assert ours == pytest.approx(peer.log_marginal_likelihood(theta), abs=1e-8)
    assert ours >= peer.log_marginal_likelihood_value_ - 1e-6
    assert posterior.converged and not posterior.warnings and not posterior.curves


def test_the_curve_is_the_loss_and_the_estimate_its_minimum(build, evidence):
    posterior = fit(build("empirical-bayes", ONE))
    grid, loss = posterior.curves["hyperparameter/lengthscale"], posterior.curves["loss"]
    np.testing.assert_allclose(loss, -evidence(np.log(grid / 0.5)), rtol=1e-8)
    best = minimize_scalar(lambda u: -evidence(u), bounds=(-1.5, 1.5), options={"xatol": 1e-8})
    assert posterior.hyperparameters()["lengthscale"][0] == pytest.approx(0.5 * np.exp(best.x), rel=1e-4)
    assert grid[loss.argmin()] == pytest.approx(0.5 * np.exp(best.x), rel=1e-4)


def test_a_singular_start_is_left_and_the_fit_stops_short_of_singular(build):
    posterior = fit(
        build("empirical-bayes", ONE | {"lengthscale": 20}, {"noise": 0, "lengthscale": 2}, starts=1)
    )
    x = np.asarray(posterior.x)
    assert not np.linalg.cond(RBF(20)(x)) < 1e15
    assert 1e11 < np.linalg.cond(RBF(posterior.hyperparameters()["lengthscale"][0])(x), 1) < 1e13
    assert not posterior.converged and "singular" in posterior.warnings[0]
    assert np.isfinite(posterior.curves["loss"]).all()


def test_too_few_steps_are_reported(build):
    posterior = fit(build("empirical-bayes", ALL, PLANE, steps=4))
    assert not posterior.converged and "`method.steps`" in posterior.warnings[0]


def test_laplace_has_the_mode_curvature_and_evidence(build, joint):
    posterior = fit(build("laplace", ONE, draws=4000))
    mode = minimize_scalar(lambda u: -joint(u), bounds=(-1.5, 1.5), options={"xatol": 1e-8}).x
    sd = 1e-3 / np.sqrt(2 * joint(mode) - joint(mode - 1e-3) - joint(mode + 1e-3))
    expected = joint(mode) + np.log(sd * np.sqrt(2 * np.pi))
    assert posterior.metrics["log_marginal_likelihood"] == pytest.approx(expected, abs=1e-3)
    (draws,) = posterior.theta.values()
    assert draws.mean() == pytest.approx(mode, abs=4 * sd / np.sqrt(4000))
    assert draws.std() == pytest.approx(sd, rel=4 / np.sqrt(8000))
    assert posterior.independent and not posterior.warnings


def test_vi_maximises_the_bound_found_by_quadrature(build, joint):
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)

    def elbo(mean, log_sd):
        expected = weights @ joint(mean + np.exp(log_sd) * nodes) / weights.sum()
        return expected + norm.entropy(scale=np.exp(log_sd))

    method = build("vi", ONE)
    progress = run_method(method)
    best, posterior = method.best(progress), method.finish(progress)
    log_sd, mean = (float(value) for _, value in sorted(best.point.items()))
    assert elbo(mean, log_sd) > -minimize(lambda q: -elbo(*q), [0, -2]).fun - 0.02
    assert posterior.metrics["vi/elbo"] == pytest.approx(elbo(mean, log_sd), abs=4 * best.error)
    assert posterior.converged


def test_vi_that_is_still_travelling_says_so(build):
    assert not fit(build("vi", ONE | {"lengthscale": 4}, steps=100, learning_rate=0.003)).converged
