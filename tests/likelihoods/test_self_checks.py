"""The checks for wild values, for classifiers, and for noise that is not one Gaussian."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.gaussian_process.kernels import RBF

import fl
from fl.checks import check_fit
from fl.checks.wild import wild_rows
from fl.errors import FitWarning
from fl.fitting import problem_of
from fl.inference import Posterior
from fl.models import GP, RFF

RNG = np.random.default_rng(0)
X = np.sort(RNG.uniform(-2, 2, (90, 1)), axis=0)
CLEAN = np.sin(2 * X[:, 0]) + 0.1 * RNG.normal(size=90)
WILD = [10, 11, 60, 80]
DIRTY = CLEAN + np.bincount(WILD, [3, 3, -4, 2], 90)


def covariance(noise, lengthscale=0.7):
    return RBF(lengthscale)(X) + noise**2 * np.eye(len(X))


@pytest.mark.parametrize("noise", [0.03, 0.1, 0.7])
def test_wild_rows_neither_hide_each_other_nor_incriminate_their_neighbours(noise):
    assert wild_rows(covariance(noise), DIRTY).tolist() == WILD


def test_clean_rows_are_not_wild():
    rng = np.random.default_rng(1)
    draws = rng.multivariate_normal(np.zeros(90), covariance(0.1), 100)
    assert sum(len(wild_rows(covariance(0.1), y)) for y in draws) == 0
    assert not len(wild_rows(covariance(0.1, 0.1), np.sign(X[:, 0]) + 0.01 * rng.normal(size=90)))


@pytest.mark.parametrize("curve", [np.exp, np.square, lambda x: x**3])
def test_the_ends_of_an_exact_curve_are_not_wild(curve):
    x = np.random.default_rng(3).normal(size=(100, 1))
    assert not len(wild_rows(RBF(0.5)(x) + 0.01 * np.eye(100), curve(x[:, 0])))


def test_a_gaussian_fit_warns_of_wild_values_and_students_noise_mends_it():
    with pytest.warns(FitWarning, match=r"4 training rows have wild .* 10, 11, 60, 80\).*student-t"):
        pulled = fl.fit(GP(lengthscale=0.7, noise=0.6), X, DIRTY)
    assert "wild targets first" in check_fit(pulled, X + 1e-3, CLEAN[:, None]).warnings[-1]
    robust = fl.fit(GP(lengthscale=0.7, noise=0.1, likelihood="student-t"), X, DIRTY, fl.inference.MAP())
    assert not robust.warnings


def test_known_errors_and_gaps_are_taken_into_account():
    rng = np.random.default_rng(2)
    errors = rng.uniform(0.02, 0.6, (90, 2))
    y, y_test = (
        np.where(rng.random((90, 2)) < 0.3, np.nan, np.sin(2 * X) + errors * rng.normal(size=(90, 2)))
        for _ in range(2)
    )
    kept = ~np.isnan(y).all(1)
    posterior = fl.fit(GP(lengthscale=0.7, noise=0.01), X[kept], y[kept], errors=errors[kept])
    assert not check_fit(posterior, X + 1e-3, y_test, errors).warnings
    assert "intervals hold only" in check_fit(posterior, X + 1e-3, y_test).warnings[0]


@pytest.mark.parametrize(
    ("factor", "words"),
    [
        (1, ""),
        (0, "that of logistic regression"),
        (-1, "that of the base rates"),
        (8, "too sure"),
        (0.2, "too cautious"),
    ],
)
def test_a_classifier_is_judged_by_its_loss_and_its_confidence(factor, words):
    rng = np.random.default_rng(0)
    x, at = rng.uniform(-2, 2, (2, 500, 1))
    y, y_test = (1.0 * (rng.random(each.shape) < expit(1.5 * each)) for each in (x, at))
    problem = problem_of(RFF(width=16, likelihood="bernoulli"), x, y)
    readout = np.linalg.lstsq(np.asarray(problem.model.design(problem.x)), 1.5 * x, rcond=1e-6)[0]
    posterior = Posterior(problem.model, x, y, {}, np.ones(1), factor * readout[None])
    metrics, warnings = check_fit(posterior, at, y_test)
    assert words in " ".join(warnings) if words else not warnings
    best = -np.log(expit(1.5 * at * (2 * y_test - 1))).mean()
    assert metrics["check/logistic_log_loss"] == pytest.approx(best, abs=0.02)
    assert metrics["check/base_rate_log_loss"] == pytest.approx(np.log(2), abs=0.02)
    if factor == -1:
        assert "convergence first" in check_fit(replace(posterior, converged=False)).warnings[0]
