"""Scores and figures under each likelihood, from predictions that are written down by hand."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve

import fl
from fl.data.dataset import Dataset, Truth, Units
from fl.data.downstream import Downstream, FewShot
from fl.errors import InputError
from fl.fitting import problem_of
from fl.inference import Posterior, Prediction
from fl.inference.classified import Classified, class_probabilities
from fl.inference.predictives import ClassPrediction, OwnPrediction, StudentPrediction
from fl.metrics.downstream import check_tasks
from fl.metrics.noise import noise_of
from fl.metrics.oracle import oracle_scores
from fl.metrics.predictive import scores
from fl.plots.classes import confusion_figure
from fl.runs.columns import prediction_columns

ROWS = 200
X = np.linspace(-2, 2, ROWS)[:, None]


def rows_of(y, **fields):
    return replace(Dataset.of_arrays(X, y, X, y, X[:8]), **fields)


def parts(f, variance=0.0, noise=1.0):
    return np.ones(1), f[None], np.full((1, *f.shape), variance), np.full((1, f.shape[1]), noise)


def labelled(count, exclusive):
    """A prediction that is too sure, its probabilities, the labels, and the teacher's data set."""
    rng, names = np.random.default_rng(count), tuple("abcd"[:count])
    f = rng.normal(size=(ROWS, count if exclusive else 1))
    full = f if exclusive else np.c_[0 * f, f]
    labels = (full + rng.gumbel(size=full.shape)).argmax(1)
    truth = Truth(None, 0.0, f, f[:8], "categorical" if exclusive else "bernoulli")
    dataset = rows_of(np.eye(count)[labels][:, -f.shape[1] :], classes=names, truth=truth)
    return ClassPrediction(*parts(2 * f), names, exclusive), softmax(2 * full, axis=1), labels, dataset


@pytest.mark.parametrize(("count", "exclusive"), [(2, False), (2, True), (4, True)])
def test_class_scores_are_scikit_learns(count, exclusive):
    prediction, chances, labels, dataset = labelled(count, exclusive)
    found, top, right = scores(prediction, dataset), chances.max(1), chances.argmax(1) == labels
    assert found["y/log_loss"] == -found["y/log_lik"] == pytest.approx(metrics.log_loss(labels, chances))
    assert found["y/accuracy"] == pytest.approx(metrics.accuracy_score(labels, chances.argmax(1)))
    each = [metrics.brier_score_loss(labels == c, chances[:, c]) for c in range(count)]
    assert found["y/brier"] == pytest.approx(each[1] if count == 2 else sum(each))
    accuracy, confidence = calibration_curve(right, top, n_bins=10)
    sizes = np.histogram(top, np.linspace(0, 1, 11))[0]
    assert found["y/calibration_error"] == pytest.approx(
        np.abs(accuracy - confidence) @ sizes[sizes > 0] / ROWS
    )
    true = softmax(np.log(chances) / 2, axis=1)
    assert found["y/excess_log_loss"] == pytest.approx(stats.entropy(true, chances, axis=1).mean())
    assert not {"y/rmse", "y/coverage95"} & found.keys()
    counts = Classified.of(prediction, dataset.y_test, count).confusion()
    np.testing.assert_array_equal(counts, metrics.confusion_matrix(labels, chances.argmax(1)))


def test_the_error_of_softmax_logits_ignores_what_they_share():
    prediction, _, _, dataset = labelled(4, True)
    shifted = replace(
        prediction, means=(dataset.truth.f_test + 5 * X)[None], variances=prediction.variances + 2
    )
    found = scores(shifted, dataset)
    assert found["f/error"] == pytest.approx(0, abs=1e-20)
    assert found["f/variance"] == pytest.approx(np.trace(2 * (np.eye(4) - 1 / 4)) / 4)


def test_several_binary_targets_are_scored_where_they_are_present():
    f = np.random.default_rng(0).normal(size=(ROWS, 2))
    y = np.where(np.abs(f) < 0.2, np.nan, f[::-1] > 0)
    prediction, present = ClassPrediction(*parts(f), (0, 1), False), ~np.isnan(y)
    assert scores(prediction, rows_of(y))["y/log_loss"] == pytest.approx(
        metrics.log_loss(y[present], expit(f[present]))
    )
    assert [*prediction_columns(prediction, rows_of(y))] == ["p:y0", "p:y1"]


def test_scores_skip_missing_targets_and_add_known_errors():
    rng = np.random.default_rng(0)
    f, errors = rng.normal(size=(ROWS, 2)), rng.uniform(0.1, 2, (ROWS, 2))
    y = np.where(rng.random(f.shape) < [[0.1, 0.6]], np.nan, f + rng.normal(size=f.shape))
    units, present = Units(np.array([3.0, -1.0]), np.array([2.0, 5.0])), ~np.isnan(y)
    prediction = Prediction(*parts(f, 0.25, 0.5)).rescaled(units.shift, units.scale)
    found = scores(prediction, rows_of(y, y_units=units, errors_test=errors))
    law, y = stats.norm(units.to_user(f), np.sqrt(0.5 + errors**2) * units.scale), units.to_user(y)
    assert found["y/log_lik"] == pytest.approx(law.logpdf(y)[present].mean())
    assert found["y/coverage95"] == np.mean(np.abs(law.cdf(y)[present] - 0.5) <= 0.475)
    assert found["y/rmse"] == pytest.approx(np.nanmean((y - law.mean()) ** 2) ** 0.5)
    assert found["y/rmse_1"] == pytest.approx(np.nanmean((y - law.mean())[:, 1] ** 2) ** 0.5)


def test_students_noise_is_scored_by_its_own_law():
    law = stats.t(3, scale=0.5)
    y = law.rvs((ROWS, 1), np.random.default_rng(0))
    found = scores(StudentPrediction(*parts(0 * y, noise=0.5), np.array([3.0])), rows_of(y))
    assert found["y/log_lik"] == pytest.approx(law.logpdf(y).mean(), abs=1e-5)
    assert found["y/coverage95"] == np.mean(np.abs(y) <= law.ppf(0.975))


class Logistic(fl.likelihoods.Bernoulli):
    """As a subclass, it counts as the user's own."""


def test_a_users_likelihood_classifies_only_if_its_probabilities_sum_to_one():
    prediction, chances, _, dataset = labelled(2, False)
    own = OwnPrediction(*parts(prediction.mean), Logistic(), {})
    np.testing.assert_allclose(class_probabilities(own, 2), chances)
    assert "f/error" not in scores(own, dataset)
    density = replace(own, likelihood=fl.likelihoods.Gaussian())
    assert [*prediction_columns(density, dataset)] == ["mean", "mean_f", "sd_f", "sd_y"]


def test_labels_are_never_read_as_mathematics(tmp_path):
    prediction, _, _, dataset = labelled(2, False)
    figure = confusion_figure(Classified.of(prediction, dataset.y_test, 2), (r"$\frac$", "a\nb"), "test")
    figure.savefig(tmp_path / "confusion.png", dpi=20)
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()] == [r"\$\frac\$", "a b"]


def test_grams_are_compared_under_the_noise_that_a_row_is_worth():
    def variance(model, dataset, errors=None):
        problem = problem_of(model, X, dataset.y_train, errors=errors)
        return noise_of(Posterior(problem.model, X, dataset.y_train, {}, np.ones(1)), dataset) ** 2

    assert variance(fl.models.GP(likelihood="bernoulli"), labelled(2, False)[3]) == 4
    assert variance(fl.models.GP(likelihood="categorical"), labelled(3, True)[3]) == pytest.approx(3)
    errors = 1 + X**2
    found = variance(fl.models.GP(noise=0.5), rows_of(X, errors_train=errors), errors)
    assert found == pytest.approx(0.25 + np.mean(errors**2))


def test_closed_forms_for_gaussian_noise_are_left_out_or_refused():
    dataset = rows_of(X, truth=Truth(fl.kernels.RBF(1.0), 0.1, X, X[:8], "student-t"))
    assert oracle_scores(dataset, dataset.truth) == ({}, [])
    tasks = Downstream({}, FewShot((2,), X, np.arange(4)[None], X, None))
    with pytest.raises(InputError, match="needs Gaussian noise"):
        check_tasks(problem_of(fl.models.GP(), X, X).model, dataset, tasks)
    with pytest.raises(InputError, match="Bernoulli does not give"):
        check_tasks(problem_of(fl.models.GP(likelihood="bernoulli"), X, X > 0).model, rows_of(X), tasks)


def test_the_digest_tells_known_errors_apart():
    kinds = [{}, *({"errors_train": size + 0 * X, "errors_test": 1 + 0 * X} for size in (1, 2))]
    kinds.append({"errors_train": 1 + 0 * X, "errors_test": 2 + 0 * X})
    assert len({rows_of(X, **errors).digest() for errors in kinds}) == 4
