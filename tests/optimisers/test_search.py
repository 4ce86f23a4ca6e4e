"""The kernel search, on the kinds of table that mislead plain empirical Bayes."""

import jax
import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.signal import lombscargle
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import fl
from benchmarks import made_up, rivals, tables
from fl.errors import FitWarning, InputError
from fl.fitting import problem_of
from fl.inference import KernelSearch, run_method
from fl.inference.loop import absorbed
from fl.inference.search.space import Parts
from fl.kernels import Matern12, Matern52
from fl.metrics.hypers import hyper_metrics
from fl.periodogram import strongest_wave

LEARN = ["lengthscale", "variance", "noise"]


def by_recipe(x, y, at, y_test):
    return tables.of_recipe("table-gp", made_up.Table(x, y, at, y_test, y_test, {}))


def test_one_input_among_a_hundred_is_found():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(560, 100))
    y = x[:, 0] + 0.1 * rng.normal(size=560)
    found = by_recipe(x[:60], y[:60], x[60:], y[60:])
    assert found["rmse"] < 0.15 and found["coverage"] > 0.8 and not found["warnings"]


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_are_measured_again_are_covered(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(150, 4))
    f = np.sin(x[:, 0]) + 0.5 * x[:, 1]
    found = by_recipe(
        x, f + 0.5 * rng.normal(size=150), np.tile(x, (4, 1)), np.tile(f, 4) + 0.5 * rng.normal(size=600)
    )
    assert found["rmse"] < 0.6 and found["coverage"] > 0.87


@pytest.mark.parametrize(
    "signal", [lambda x: np.sin(40 * np.pi * x[:, 2]), lambda x: 12 * (x[:, 0] - 0.5) * (x[:, 3] - 0.5)]
)
def test_fast_waves_and_pure_interactions_are_not_taken_for_noise(signal):
    rng = np.random.default_rng(1)
    x = rng.random((650, 4))
    y = signal(x) + 0.1 * rng.normal(size=650)
    assert by_recipe(x[:150], y[:150], x[150:], y[150:])["rmse"] < 0.2


def test_pure_noise_is_predicted_as_by_a_constant():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(650, 4)), rng.normal(size=650)
    found = by_recipe(x[:150], y[:150], x[150:], y[150:])
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean((y[150:] - y[:150].mean()) ** 2)), rel=0.03)


@pytest.fixture(scope="module")
def small():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(40, 2))
    return x, np.sin(2 * x[:, 0]) + 0.3 * rng.normal(size=40)


def model(**options):
    return fl.models.GP(
        "matern52 * envelope + linear", **{"learn": [*LEARN, "growth"], "ard": True} | options
    )


@pytest.mark.slow
def test_copies_of_rows_change_no_hyperparameter(small):
    x, y = small
    once = fl.fit(model(), x, y, KernelSearch()).hyperparameters()
    with pytest.warns(FitWarning, match="40 of the 80 training rows repeat"):
        twice = fl.fit(model(), np.vstack([x, x]), np.r_[y, y], KernelSearch()).hyperparameters()
    jax.tree.map(np.testing.assert_allclose, once, twice)


def test_the_search_is_the_same_in_any_units(small):
    x, y = small
    plain = fl.models.GP("matern52 + linear", learn=LEARN, ard=True)
    usual = fl.fit(plain, x, y, KernelSearch()).predict(x)
    scaled = fl.fit(plain, 1e7 * x, 1e-9 * y, KernelSearch()).predict(1e7 * x)
    np.testing.assert_allclose(1e9 * scaled.mean, usual.mean, atol=0.01)
    np.testing.assert_allclose(1e9 * scaled.sd_y, usual.sd_y, rtol=0.02)


def test_a_fixed_noise_near_zero_a_constant_input_and_a_far_mean_do_no_harm():
    x = np.c_[np.linspace(-1, 1, 40), np.full(40, 0.7)]
    y, at = np.sin(3 * x[:, 0]), np.array([[0.31, 0.7 + 1e-9]])
    exact = fl.models.GP("matern12", noise=1e-8, learn=LEARN[:2], ard=True)
    assert fl.fit(exact, x, y, KernelSearch()).predict(at).mean.item() == pytest.approx(
        np.sin(0.93), abs=0.01
    )
    noisy = 1000 + y + 0.05 * np.random.default_rng(0).normal(size=40)
    far = fl.fit(fl.models.GP("matern52", learn=LEARN, ard=True), x, noisy, KernelSearch())
    assert far.predict(at).mean.item() == pytest.approx(1000 + np.sin(0.93), abs=0.06)


def test_a_term_that_was_left_out_reports_no_hyperparameters(small):
    x = small[0]
    y = x[:, 0] + 0.1 * np.random.default_rng(0).normal(size=40)
    posterior = fl.fit(fl.models.GP("matern52 + linear", learn=LEARN, ard=True), x, y, KernelSearch())
    found = hyper_metrics(posterior, posterior)
    assert found.keys() == {"hyper/noise", "hyper/term_1.variance", "hyper/term_2.variance"}
    assert found["hyper/term_1.variance"] == 0


def test_the_evidence_is_scikit_learns(small):
    posterior = fl.fit(fl.models.GP("matern52 + linear", learn=LEARN, ard=True), *small, KernelSearch())
    h = {name: value[0] for name, value in posterior.hyperparameters().items()}
    kernel = h["term_1.variance"] * kernels.Matern(h["matern52_1.lengthscale"], nu=2.5)
    kernel += h["term_2.variance"] * kernels.DotProduct(1e-30)
    theirs = GaussianProcessRegressor(kernel, alpha=h["noise"] ** 2, optimizer=None).fit(*small)
    assert posterior.metrics["log_marginal_likelihood"] == pytest.approx(
        theirs.log_marginal_likelihood_value_
    )


def bound(small, **options):
    return KernelSearch(**options).bind(problem_of(model(), *small), jax.random.key(0))


def test_the_penalised_loss_has_its_gradient(small):
    method, parts = bound(small), Parts(frozenset({0, 1}), growth=True)
    space = method.space
    vector = 0.3 * np.random.default_rng(0).normal(size=space.length)

    def loss(vector):
        return method.rough(space.theta(vector))[0].value + space.penalty(vector, parts)[0]

    gradient = (
        space.pulled_back(method.rough(space.theta(vector))[0].gradient) + space.penalty(vector, parts)[1]
    )
    np.testing.assert_allclose(gradient, approx_fprime(vector, loss, 1e-7), rtol=1e-4, atol=1e-4)


def test_it_resumes_from_any_step_and_goes_on_with_more_steps(small):
    whole, method = run_method(bound(small)), bound(small)
    progress = absorbed(method, method.init(), *method.advance(method.init(), 5), 5)
    jax.tree.map(np.testing.assert_array_equal, run_method(bound(small), progress).state, whole.state)

    short = run_method(bound(small, steps=2))
    assert not bound(small, steps=2).finish(short).converged
    assert run_method(bound(small, steps=2), short).step == short.step
    assert bound(small).finish(run_method(bound(small), short)).converged


def test_it_refuses_what_it_cannot_fit():
    with pytest.raises(InputError, match="a GP with a kernel"):
        fl.fit(fl.models.BNN(width=4), [0.0, 1.0, 2.0], [0.0, 1.0, 0.0], KernelSearch())
    with pytest.raises(InputError, match="at least 3 training rows"):
        fl.fit(model(), [0.0], [1.0], KernelSearch())


@pytest.mark.parametrize("kernel", [Matern12, Matern52])
def test_the_gradient_in_many_lengthscales_holds_with_coincident_rows(kernel):
    rng = np.random.default_rng(0)
    x, weights, lengths = 50 + rng.normal(size=(12, 7)), rng.normal(size=(12, 12)), rng.uniform(1, 3, 7)
    x[1], x[2] = x[0], np.nextafter(x[0], 100)

    def total(lengths):
        return (weights * kernel(lengths).gram(x, x)).sum()

    np.testing.assert_allclose(jax.grad(total)(lengths), approx_fprime(lengths, total, 1e-7), atol=1e-5)


def test_the_periodogram_peaks_where_scipys_does():
    rng = np.random.default_rng(0)
    x = rng.random(200)
    y = np.sin(2 * np.pi * 31.3 * x) + rng.normal(size=200)
    cycles = np.linspace(1, 100, 5000)
    power = lombscargle(x, y - y.mean(), 2 * np.pi * cycles) / y.var()
    wave = strongest_wave(x, y[:, None])
    assert 1 / wave.period == pytest.approx(cycles[power.argmax()], abs=0.1)
    assert wave.power == pytest.approx(power.max(), rel=0.1)
    chances = [strongest_wave(x, rng.normal(size=(200, 1))).chance for _ in range(300)]
    assert np.mean(np.less(chances, 0.1)) < 0.15


def test_the_rival_gp_has_scikit_learns_evidence_and_gradient(small):
    logs = np.array([0.2, -2.0, 0.1, 0.5])
    kernel = kernels.ConstantKernel() * kernels.Matern([1.0, 1.0], nu=2.5) + kernels.WhiteKernel()
    theirs = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(*small)
    value, gradient = theirs.log_marginal_likelihood(logs[[0, 2, 3, 1]], eval_gradient=True)
    loss, slope = rivals.matern_loss(logs, *small)
    assert -loss - 20 * np.log(2 * np.pi) == pytest.approx(value)
    np.testing.assert_allclose(-slope[[0, 2, 3, 1]], gradient, rtol=1e-6)
