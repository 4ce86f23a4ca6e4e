import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.utils.estimator_checks import estimator_checks_generator

from fl.errors import InputError
from fl.sklearn import Classifier, Regressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(18, 2))
Y = 1e3 * np.column_stack([np.sin(X[:, 0]), 0.01 * X[:, 1]]) + 50
REGRESSOR = Regressor("gp", lengthscale=2.0, noise=0.3, learn=())
CLASSIFIER = Classifier("rff", width=16, learn=(), method="laplace", draws=50)
QUICK = ("check_get_params_invariance", "check_estimators_unfitted", "check_classifiers_one_label")


def checks():
    for estimator, check in estimator_checks_generator(CLASSIFIER):
        name = check.func.__name__
        yield pytest.param(estimator, check, id=name, marks=() if name in QUICK else pytest.mark.slow)


@pytest.mark.parametrize(("estimator", "check"), list(checks()))
def test_the_classifier_passes_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_a_saved_classifier_keeps_its_labels_and_probabilities():
    labels = np.array(["9", "10", "x"])[np.digitize(X[:, 0], [-0.5, 0.3])]
    fitted = clone(CLASSIFIER).fit(X, labels)
    assert fitted.classes_.tolist() == ["10", "9", "x"]
    assert fitted.score(X, labels) > 0.8
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fitted)).predict_proba(X), fitted.predict_proba(X)
    )


@pytest.mark.parametrize("y", [Y[:, 0], Y])
def test_the_covariance_and_the_samples_match_scikit_learns_gp(y):
    ours, at = clone(REGRESSOR).fit(X, y), X[:3] + 0.3
    kernel = RBF(2.0 * X.std(0)) + WhiteKernel(0.09)
    theirs = GaussianProcessRegressor(kernel, alpha=0, optimizer=None, normalize_y=True).fit(X, y)
    mean, covariance = theirs.predict(at, return_cov=True)
    for found, wanted in zip(ours.predict(at, return_cov=True), (mean, covariance), strict=True):
        np.testing.assert_allclose(found, wanted)
    draws, sd = ours.sample_y(at, 3000), theirs.predict(at, return_std=True)[1]
    assert draws.shape == theirs.sample_y(at, 3000).shape
    assert np.abs((draws.mean(-1) - mean) / sd).max() < 4 / 3000**0.5
    assert np.abs(draws.std(-1) / sd - 1).max() < 4 / 6000**0.5


def test_known_errors_are_in_the_targets_units():
    errors, y = np.linspace(10, 500, 18), Y[:, 0]
    alpha = 0.09 + (errors / y.std()) ** 2
    theirs = GaussianProcessRegressor(RBF(2.0 * X.std(0)), alpha=alpha, optimizer=None, normalize_y=True)
    np.testing.assert_allclose(
        clone(REGRESSOR).fit(X, y, errors=errors).predict(X), theirs.fit(X, y).predict(X)
    )


def test_each_estimator_refuses_the_others_likelihood():
    with pytest.raises(InputError, match="Classifier"):
        Regressor(likelihood="bernoulli").fit(X, X[:, 0] > 0)
    with pytest.raises(InputError, match="Regressor"):
        Classifier(likelihood="student-t").fit(X, X[:, 0] > 0)
