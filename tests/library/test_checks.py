"""What a fit checks of itself: each check fails where it should, and its remedy mends the fit."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import fl
from fl.checks import check_fit, unseen
from fl.checks.remedies import remedy
from fl.copies import distinct_rows
from fl.errors import FitWarning
from fl.inference import EmpiricalBayes, KernelSearch
from fl.models import GP

LEARN = ["lengthscale", "variance", "noise"]
ROWS = 80
RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(-2, 2, (ROWS, 1)), RNG.normal(size=ROWS)
SMOOTH = np.sin(2 * X[:, 0]) + 0.1 * NOISE


def said(model, x, y, method=None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fl.fit(model, x, y, method)
    return " ".join(str(each.message) for each in caught if each.category is FitWarning)


@pytest.mark.parametrize(
    ("model", "y", "words"),
    [
        (GP(lengthscale=0.004), X[:, 0] + 0.1 * NOISE, "times that of a linear fit"),
        (GP(variance=1e-4), 5 + SMOOTH, "times that of a constant"),
        (GP(noise=0.01), SMOOTH, "intervals hold only"),
        (GP(noise=1.0), SMOOTH, "times as wide as the errors"),
        (GP(), 1e-12 * SMOOTH, "standardise them"),
        (GP(lengthscale=1e-5), SMOOTH, "no training row says anything about another"),
        (
            GP(lengthscale=5.0, noise=0.7),
            np.sin(15 * X[:, 0]) + 0.1 * NOISE,
            "a wave of about 10 cycles along input 1",
        ),
    ],
)
def test_a_bad_fit_warns_and_the_remedy_works(model, y, words):
    assert words in said(model, X, y)
    assert not said(GP(learn=LEARN), X, y, KernelSearch())


def test_only_a_point_estimate_is_told_to_try_an_exact_method():
    posterior = fl.fit(GP(), X, SMOOTH)
    view = unseen.left_out(posterior)._replace(unseen=False)
    assert "Try an exact method" in remedy(posterior, view)
    assert "Try an exact method" not in remedy(replace(posterior, chains=1), view)


def test_a_noise_that_has_collapsed_warns():
    x, y = np.vstack([X[:-1], X[:1]]), np.r_[NOISE[:-1], NOISE[0]]
    model = GP("matern12", lengthscale=1e-3, noise=1e-3, learn="noise")
    assert "The learned noise is" in said(model, x, y, EmpiricalBayes(starts=1))


@pytest.mark.parametrize(("rows", "noise"), [(16, 0.01), (ROWS, 0.1)])
def test_fits_of_the_true_model_seldom_warn(rows, noise):
    alarms, empty = 0, fl.fit(GP(noise=noise), X[:2], NOISE[:2])
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-2, 2, (rows + 200, 1))
        y = np.linalg.cholesky(np.exp(-2 * (x - x.T) ** 2) + noise**2 * np.eye(len(x))) @ rng.normal(
            size=x.shape
        )
        alarms += bool(check_fit(replace(empty, x=x[:rows], y=y[:rows]), x[rows:], y[rows:]).warnings)
    assert alarms <= 1


def test_a_long_table_keeps_its_density(monkeypatch):
    monkeypatch.setattr(unseen, "MOST_ROWS", ROWS)
    x = np.linspace(0, 1, 10 * ROWS)
    posterior = fl.fit(GP(lengthscale=0.004, noise=0.05), x, np.sin(400 * x))
    assert posterior.metrics["check/loo_error"] < 0.3


def test_copies_are_told_from_rounded_replicates():
    x = np.repeat(np.linspace(-2, 2, 20), 6)[:, None]
    measured = 25 * x + 0.45 * np.random.default_rng(0).normal(size=x.shape)
    assert len(distinct_rows(x, np.round(measured))) == 120
    assert len(distinct_rows(np.vstack([x, x]), np.vstack([measured, measured]))) == 120
    counts = np.round(3 * SMOOTH)[:, None]
    assert len(distinct_rows(np.vstack([X, X]), np.vstack([counts, counts]))) == ROWS


def test_test_rows_are_judged_and_their_copies_counted():
    posterior = fl.fit(GP(), X, SMOOTH)
    assert "On the test rows, the 95% intervals hold only" in " ".join(
        check_fit(posterior, X + 0.01, (SMOOTH + NOISE)[:, None]).warnings
    )
    assert (
        "20 of the 20 test rows are also training"
        in check_fit(posterior, X[:20], SMOOTH[:20, None]).warnings[0]
    )


def test_equal_labels_at_equal_inputs_are_no_copies():
    x = np.repeat(np.arange(4.0), ROWS // 4)[:, None]
    assert "repeat" not in said(GP(noise=0.5), x, 1.0 * (NOISE > 0))


@pytest.mark.parametrize("model", [GP(output_bias=True), fl.models.RFF(width=8)])
def test_leaving_one_out_is_refitting_without_it(model):
    x, y = X[:12], SMOOTH[:12]
    with warnings.catch_warnings(action="ignore"):
        found = unseen.left_out(fl.fit(model, x, y)).prediction
        refits = [
            fl.fit(model, np.delete(x, row, 0), np.delete(y, row)).predict(x[[row]]) for row in range(12)
        ]
    np.testing.assert_allclose(found.mean, np.vstack([each.mean for each in refits]), rtol=1e-8)
    np.testing.assert_allclose(found.sd_y, np.vstack([each.sd_y for each in refits]), rtol=1e-8)


def test_the_linear_fit_is_scikit_learns_ridge(monkeypatch):
    monkeypatch.setattr(unseen, "PENALTIES", [0.1])
    x, y = RNG.normal(size=(15, 3)), RNG.normal(size=(15, 2))
    z, ridge = (x - x.mean(0)) / x.std(0), Ridge(0.1 * 15)
    errors, predictions = unseen.ridge(x, y, x)
    np.testing.assert_allclose(predictions, ridge.fit(z, y).predict(z))
    np.testing.assert_allclose(errors[:1], y[:1] - ridge.fit(z[1:], y[1:]).predict(z[:1]))


def test_exact_targets_under_a_small_fixed_noise_are_no_fault():
    assert not said(GP(noise=0.01), X, np.sin(X[:, 0]))
