"""Mistakes in a user's own code that would otherwise give a wrong answer in silence."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fl
from fl.inference import EmpiricalBayes, Objective, Optimiser, Sampler
from fl.models import GP, Model, ModelSpec, hyper

X = np.linspace(-1, 1, 6)
Y = np.sin(3 * X)


class Written(Model):
    def __init__(self, spec):
        super().__init__(spec)
        self.scale, self.formula = hyper(spec, "scale"), spec.formula

    def gram(self, x, z):
        return self.formula(x, z, self.scale())


class Formula(ModelSpec):
    formula: object
    scale: float = 1.0

    def build(self, dim, key):
        return Written(self)


@pytest.mark.parametrize("kind", ["number", "array", "model"])
def test_each_fit_reads_the_present_value_of_an_outside_variable(kind):
    outside = {}

    def kernel(a, b):
        return jnp.exp(-jnp.sum(outside["rate"] * (a - b) ** 2))

    def formula(x, z, _):
        return jnp.exp(-outside["rate"] * (x - z.T) ** 2)

    posteriors = []
    for rate in 1.0, 10.0:
        outside["rate"] = np.array([rate]) if kind == "array" else rate
        posteriors.append(fl.fit(Formula(formula=formula) if kind == "model" else GP(kernel), X, Y))
        gram = np.exp(-rate * (X[:, None] - X) ** 2)
        expected = stats.multivariate_normal(cov=gram + 0.01 * np.eye(6)).logpdf(Y)
        assert posteriors[-1].metrics["log_marginal_likelihood"] == pytest.approx(expected)
        np.testing.assert_allclose(posteriors[-1].gram(X), gram)
        np.testing.assert_allclose(fl.data.GPTeacher(kernel).true_kernel()(X[:, None], X[:, None]), gram)
    with pytest.raises(fl.InputError, match="has changed since the fit"):
        posteriors[0].predict([0.0])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x, z, s: jnp.exp(-((x - z.T - 0.02) ** 2)), "not symmetric"),
        (lambda x, z, s: 1 - (x - z.T) ** 2, "not a covariance"),
        (lambda x, z, s: jnp.exp(-((x - z.T) ** 2) / jnp.mean((x - z.T) ** 2)), "depends on the other rows"),
        (lambda x, z, s: x @ x.T, r"returns the shape \(2, 2\) for 2 rows and 3 points"),
        (lambda x, z, s: np.exp(x @ z.T), "must compute with jax.numpy"),
        (lambda x, z, s: jnp.exp(-jnp.sqrt(((x - z.T) / s) ** 2)), "no finite gradient"),
    ],
)
def test_a_gram_that_is_no_kernel_is_refused(formula, message):
    with pytest.raises(fl.InputError, match=message):
        fl.fit(Formula(formula=formula, learn="scale"), X, Y, EmpiricalBayes())


def test_an_integer_keyword_says_why_it_cannot_be_learned():
    with pytest.raises(fl.InputError, match=r"write rate=2\.0"):
        fl.fit(GP(lambda a, b, rate=2: jnp.exp(-rate * jnp.sum((a - b) ** 2)), learn="rate"), X, Y)


class Still(Sampler):
    prefix: str = "theta/"
    start: tuple = (4,)

    def initial_state(self):
        return np.zeros(self.start)

    def sample(self, progress, count):
        return progress.state, {self.prefix + "noise": np.zeros((4, count))}


class Misnamed(Optimiser):
    def objectives(self):
        return [Objective(lambda problem, theta, key: theta["noise"] ** 2, free=("nosie",))]


def test_chains_that_never_move_have_not_converged():
    with pytest.warns(fl.FitWarning, match="never moved noise"):
        assert not fl.fit(GP(learn="noise"), X, Y, Still(warmup=0)).converged


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Still(prefix=""), "under theta/NAME"),
        (Still(start=()), "axis of 4 chains"),
        (Misnamed(), "some of \\('noise',\\)"),
    ],
)
def test_a_method_that_loses_theta_is_refused(method, message):
    with pytest.raises(fl.InputError, match=message):
        fl.fit(GP(learn="noise"), X, Y, method)


@pytest.mark.usefixtures("no_figures")
def test_a_frames_columns_go_by_name():
    frame, model = pd.DataFrame({"a": X, "b": X**2}), GP("rbf([0.3, 3])")
    expected = fl.fit(model, frame.to_numpy(), Y).predict(frame.to_numpy()).mean
    result = fl.run(model=model, data=(frame, Y, frame[["b", "a"]], Y))
    for fitted in fl.fit(model, frame, Y), result:
        np.testing.assert_allclose(fitted.predict(frame[["b", "a"]]).mean, expected)
        with pytest.raises(fl.InputError, match="no column b"):
            fitted.predict(frame[["a"]])
    np.testing.assert_array_equal(result.dataset.x_test, result.dataset.x_train)
