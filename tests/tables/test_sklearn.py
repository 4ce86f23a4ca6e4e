import copy
import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import skops.io
from flax import linen, nnx
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

import fl
from fl.errors import InputError
from fl.sklearn import Regressor

RNG = np.random.default_rng(0)
X = RNG.normal([10, -3], [5, 0.1], (18, 2))
Y = 1e3 * np.column_stack([np.sin(X[:, 0] / 4), X[:, 1]]) + RNG.normal(0, 50, (18, 2))
CLOSED_FORM = Regressor("gp", kernel="matern32", lengthscale=2.0, noise=0.3, learn=())
QUICK = (
    "check_estimator_cloneable",
    "check_estimator_tags_renamed",
    "check_valid_tag_types",
    "check_estimator_repr",
    "check_no_attributes_set_in_init",
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_parameters_default_constructible",
    "check_get_params_invariance",
    "check_set_params",
    "check_mixin_order",
    "check_estimators_unfitted",
    "check_estimators_empty_data_messages",
    "check_estimators_nan_inf",
    "check_estimators_pickle",
    "check_complex_data",
    "check_fit1d",
    "check_requires_y_none",
)


def checks():
    for estimator, check in estimator_checks_generator(CLOSED_FORM):
        name = check.func.__name__
        yield pytest.param(estimator, check, id=name, marks=() if name in QUICK else pytest.mark.slow)


@pytest.mark.parametrize(("estimator", "check"), list(checks()))
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("y", [Y[:, 0], Y])
def test_a_gp_matches_scikit_learns(y):
    ours, scaler, at = clone(CLOSED_FORM).fit(X, y), StandardScaler().fit(X), X[:2] + 0.05
    theirs = GaussianProcessRegressor(Matern(2.0, nu=1.5), alpha=0.3**2, optimizer=None, normalize_y=True)
    mean, sd = theirs.fit(scaler.transform(X), y).predict(scaler.transform(at), return_std=True)
    np.testing.assert_allclose(ours.predict(at, return_std=True), (mean, np.hypot(sd, 0.3 * y.std(0))))
    np.testing.assert_allclose(ours.gram(X, at), theirs.kernel_(scaler.transform(X), scaler.transform(at)))
    assert ours.metrics_["log_marginal_likelihood"] == pytest.approx(theirs.log_marginal_likelihood_value_)


def test_columns_in_another_order_are_refused():
    fitted = clone(CLOSED_FORM).fit(pd.DataFrame(X, columns=["a", "b"]), Y[:, 0])
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(pd.DataFrame(X, columns=["b", "a"]))
    with pytest.raises(InputError, match="single θ"):
        fitted.to_arviz()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"width": -1}, "^`width` -1"),
        ({"options": {"model.bias_scale": -1}}, r'^`options\["model.bias_scale"\]` -1'),
        ({"options": {"model.widht": 3}}, "did you mean model.width"),
        ({"options": {"data.n_train": 3}}, "data.n_train"),
        ({"width": 4, "options": {"model.width": 3}}, "own arguments"),
    ],
)
def test_bad_arguments_are_refused_on_fitting(arguments, message):
    with pytest.raises(InputError, match=message):
        Regressor(**arguments).fit(X, Y)


def through_skops(regressor):
    """As MLflow saves a model."""
    return skops.io.loads(skops.io.dumps(regressor), trusted=["fl.sklearn.Regressor"])


@pytest.mark.parametrize("kind", ["gp", "rff"])
def test_a_fit_is_saved_as_plain_data(kind):
    frame = pd.DataFrame(X, columns=["a", "b"])
    fitted = clone(CLOSED_FORM).set_params(kind=kind).fit(frame, Y)
    loaded = through_skops(fitted)
    np.testing.assert_array_equal(loaded.predict(frame, True), fitted.predict(frame, True))
    assert (loaded.config_, loaded.metrics_) == (fitted.config_, fitted.metrics_)


def test_loading_a_fit_imports_no_code_that_it_names(tmp_path):
    (tmp_path / "own.py").write_text("raise SystemExit")
    state = clone(CLOSED_FORM).fit(X, Y).__getstate__()
    state["_fit"]["config"]["model.kernel"] = f"{tmp_path / 'own.py'}:kernel"
    with pytest.raises(InputError, match="does not import unasked"):
        Regressor().__setstate__(state)


@pytest.mark.parametrize(
    "make", [lambda: linen.Dense(3), lambda: nnx.Sequential(nnx.Linear(2, 3, rngs=nnx.Rngs(0)), nnx.tanh)]
)
def test_a_regressor_with_a_module_can_be_pickled_and_copied(make):
    regressor = Regressor(features=make(), noise=0.3, learn=(), options={"model.frozen": True})
    unfitted, expected = pickle.dumps(regressor), regressor.fit(X, Y).predict(X)
    copies = pickle.loads(pickle.dumps(regressor)), copy.deepcopy(regressor), copy.copy(regressor)
    for other in (*copies, pickle.loads(unfitted).fit(X, Y)):
        np.testing.assert_array_equal(other.predict(X), expected)


@pytest.mark.slow
def test_mlflow_logs_and_loads_a_fit(tmp_path):
    import fl.runs  # noqa: F401, I001  (it turns telemetry off)
    import mlflow.sklearn

    fitted, path = clone(CLOSED_FORM).fit(X, Y), str(tmp_path / "model")
    mlflow.sklearn.save_model(fitted, path, skops_trusted_types=["fl.sklearn.Regressor"], pip_requirements=[])
    np.testing.assert_array_equal(mlflow.sklearn.load_model(path).predict(X), fitted.predict(X))


def test_predictions_outlast_turning_x64_off():
    fitted = clone(CLOSED_FORM).fit(X, Y)
    own = fl.fit(fl.models.GP(lambda a, b: 1 / (1 + ((a - b) ** 2).sum())), X, Y)
    expected = fitted.predict(X), fitted.gram(X), own.predict(X).mean
    jax.config.update("jax_enable_x64", False)
    try:
        found = through_skops(fitted).predict(X), fitted.gram(X), own.predict(X).mean
        for refit in lambda: fitted.fit(X, Y), lambda: fl.fit(fl.models.GP(), X, Y):
            with pytest.raises(InputError, match="x64"):
                refit()
    finally:
        jax.config.update("jax_enable_x64", True)
    jax.tree.map(np.testing.assert_array_equal, found, expected)


@pytest.mark.slow
def test_a_sampled_network_warns_pickles_and_converts():
    with pytest.warns(ConvergenceWarning, match="refit with more `draws`") as caught:
        fitted = Regressor(width=4, chains=2, warmup=10, draws=8).fit(X, Y[:, 0])
    assert not any("--" in str(each.message) or "esume" in str(each.message) for each in caught)
    np.testing.assert_array_equal(through_skops(fitted).predict(X), fitted.predict(X))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))
    draws = fitted.to_arviz().posterior
    assert draws["noise"].shape == (2, 8) and draws["f"].shape == (2, 8, 18, 1)


def test_the_regressor_needs_no_tracking():
    script = (
        "import sys, fl.sklearn; sys.exit(any(name in sys.modules for name in ('mlflow', 'tyro', 'arviz')))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
