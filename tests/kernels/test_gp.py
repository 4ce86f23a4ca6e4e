import re

import jax
import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

from fl.config import Config, DataConfig, InferenceConfig, ModelConfig, resolve_model
from fl.data import teacher_kernel
from fl.errors import InputError
from fl.experiment import prepare
from fl.expression import parse, slots
from fl.inference import fit
from fl.models import build_model

SEASONAL = "3^2*rbf(4) + 1.2^2*rbf(8)*periodic(1.44, period=1) + 0.4**2*rq(0.9, alpha=17.7) + 1/25*rbf(0.138)"


def gp(kernel, dim=1, **options):
    config = Config(model=ModelConfig(kind="gp", kernel=kernel, **options))
    return build_model(resolve_model(config), dim, config.stream("features"))


@pytest.mark.filterwarnings("ignore:divide by zero encountered in log")
@pytest.mark.parametrize(
    ("options", "dim", "reference"),
    [
        (
            {"kernel": SEASONAL},
            1,
            9 * sk.RBF(4)
            + 1.44 * sk.RBF(8) * sk.ExpSineSquared(1.44, 1)
            + 0.16 * sk.RationalQuadratic(0.9, 17.7)
            + 0.04 * sk.RBF(0.138),
        ),
        (
            {
                "kernel": "(matern([1, 2]) + 0.3 * linear) * rbf",
                "smoothness": 0.8,
                "variance": 2.0,
                "lengthscale": 3.0,
            },
            2,
            2 * (sk.Matern([1, 2], nu=0.8) + 0.3 * sk.DotProduct(0)) * sk.RBF(3),
        ),
    ],
)
def test_the_gp_matches_scikit_learn(options, dim, reference):
    data = DataConfig(dim=dim, n_train=40, n_test=10, tasks=2)
    experiment = prepare(Config(model=ModelConfig(kind="gp", **options), data=data))
    rows, posterior = experiment.dataset, fit(experiment.method)
    other = GaussianProcessRegressor(reference, alpha=0.01, optimizer=None).fit(rows.x_train, rows.y_train)
    assert posterior.metrics["log_marginal_likelihood"] == pytest.approx(
        other.log_marginal_likelihood(), abs=1e-6
    )
    predict = jax.jit(lambda model, *arrays: model.predict(*arrays))
    mean, variance = predict(experiment.method.problem.model, rows.x_train, rows.y_train, rows.x_test)
    other_mean, other_sd = other.predict(rows.x_test, return_std=True)
    np.testing.assert_allclose(mean, other_mean, atol=1e-7)
    np.testing.assert_allclose(variance, other_sd[:, 0] ** 2, atol=1e-8)


def test_each_term_learns_its_own_values_under_its_own_label():
    model = gp(SEASONAL, learn=("lengthscale", "period", "alpha"))
    learned = {latent.name: float(latent()) for latent in model.latents().values()}
    assert learned == {
        "rbf_1.lengthscale": 4,
        "rbf_2.lengthscale": 8,
        "rbf_3.lengthscale": 0.138,
        "periodic_1.lengthscale": 1.44,
        "periodic_1.period": 1,
        "rq_1.lengthscale": 0.9,
        "rq_1.alpha": 17.7,
    }
    assert all(re.fullmatch(r"[\w.]+", label) for label in model.hyperparameters())


def test_a_lone_kernel_has_plain_labels_and_ard_a_lengthscale_per_input():
    model = gp("nonstationary", dim=3, learn=("lengthscale", "smoothness"), ard=True)
    shapes = {latent.name: latent.value.shape for latent in model.latents().values()}
    assert shapes == {"lengthscale": (3,), "right_lengthscale": (3,), "smoothness": ()}


def test_no_variance_is_learned_in_front_of_a_bracketed_sum():
    model = gp("2 * (rbf + rq) * periodic", learn=("variance",))
    assert {latent.name for latent in model.latents().values()} == {"term_2.variance", "term_3.variance"}


@pytest.mark.parametrize(
    "text", ["nonstationary", "nonstationary(0.3, right_smoothness=3, blend=0.1) * linear + rq"]
)
def test_a_name_means_one_kernel_to_teacher_and_student(text):
    teacher, student = teacher_kernel(Config(data=DataConfig(teacher=text))), gp(text).kernel()
    assert jax.tree.structure(teacher) == jax.tree.structure(student)
    np.testing.assert_allclose(jax.tree.leaves(teacher), jax.tree.leaves(student))


def test_powers_bind_tighter_than_products():
    assert slots(parse(" 2 * 3^2 * 10^-1\n * rbf"))[0].value == pytest.approx(1.8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("matren", "unknown kernel 'matren'.*matern32"),
        ("", "cannot read"),
        ("rbf +", "cannot read"),
        ("rbf - rq", "unknown kernel"),
        ("rbf + 1", "has no kernel"),
        ("-2 * rbf", "not a positive"),
        ("rbf(0)", "not a positive"),
        ("9^9^9 * rbf", "not a positive, finite"),
        ("rbf(1, 2)", "takes lengthscale"),
        ("rbf(1, lengthscale=2)", "once each"),
        ("rbf(period=2)", "takes lengthscale"),
        ("rq(alpha=[1, 2])", "not a positive"),
        ("rbf(print('x'))", "not a positive"),
        ("rbf + torus", "unknown kernel"),
        ("bnn", "is a teacher"),
        ("rbf+" * 300, "at most"),
    ],
)
def test_bad_expressions_are_refused_with_the_cause(text, cause, capsys):
    with pytest.raises(ValueError, match=cause):
        ModelConfig(kind="gp", kernel=text)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("kernel", "options", "cause"),
    [
        ("rbf([1, 2])", {}, "lists 2 values"),
        ("rbf", {"activation": "relu"}, "--model.kernel network"),
        ("matern32", {"smoothness": 2.5}, "--model.kernel matern"),
        ("network(smoothness=2)", {"activation": "erf"}, "cosine units"),
        ("linear", {"learn": ("lengthscale",)}, "no lengthscale"),
    ],
)
def test_options_that_would_be_ignored_are_refused(kernel, options, cause):
    with pytest.raises(InputError, match=cause):
        gp(kernel, **options)


@pytest.mark.slow
def test_a_nonstationary_student_finds_both_lengthscales():
    config = Config(
        model=ModelConfig(kind="gp", kernel="nonstationary(0.25, 0.25)", learn=("lengthscale",)),
        data=DataConfig(teacher="nonstationary(0.5, 0.125)", tasks=32),
        inference=InferenceConfig(method="empirical-bayes", starts=1),
    )
    posterior = fit(prepare(config).method)
    theta = {name: jax.numpy.asarray(draws[0]) for name, draws in posterior.theta.items()}
    found = posterior.model.at(theta).hyperparameters()
    np.testing.assert_allclose([found["lengthscale"], found["right_lengthscale"]], [0.5, 0.125], rtol=0.1)
