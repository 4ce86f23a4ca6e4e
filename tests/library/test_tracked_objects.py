"""`fl.run` with objects in memory."""

import jax.numpy as jnp
import numpy as np
import pytest

import fl
from fl.config.files import config_hash
from fl.data import FunctionTeacher, GPTeacher, TableFile, TorusTeacher
from fl.inference import HMC, EmpiricalBayes
from fl.models import BNN, GP, RFF, Average, Mixture

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (12, 2))
Y = np.sin(X[:, 0])
SMALL = GPTeacher(n_train=8, n_test=5)


def cauchy(a, b):
    return 1 / (1 + jnp.sum((a - b) ** 2))


@pytest.mark.parametrize(
    ("objects", "settings"),
    [
        (
            {"model": GP(fl.kernels.Matern32(0.5))},
            {"model": {"kind": "gp", "kernel": "matern32(lengthscale=0.5)"}},
        ),
        ({"model": RFF(width=(4, 3))}, {"model": {"kind": "rff", "widths": [4, 3]}}),
        ({"model": RFF(width=(3, 3))}, {"model": {"kind": "rff", "width": 3, "depth": 2}}),
        ({"model": Average(width=3)}, {"model": {"kind": "average", "width": 3}}),
        ({"model": Mixture(beta="normal")}, {"model": {"kind": "mixture", "beta": "normal"}}),
        (
            {
                "model": BNN(learn="noise", priors={"noise": fl.Prior(width=0.3)}),
                "method": HMC(target_ess=50),
            },
            {"model": {"learn": "noise", "noise_prior.width": 0.3}, "inference.target_ess": 50},
        ),
        ({"data": GPTeacher("rq", gap=1.0), "seed": 2}, {"data": {"teacher": "rq", "gap": 1}, "seed": 2}),
        ({"data": TorusTeacher(tau=1.0)}, {"data": {"teacher": "torus", "tau": 1, "n_train": 128}}),
        (
            {"data": TableFile("sklearn:diabetes", folds=3)},
            {"data": {"file": "sklearn:diabetes", "folds": 3}},
        ),
    ],
)
def test_objects_resolve_to_the_config_of_their_flags(objects, settings, monkeypatch):
    monkeypatch.setattr("fl.runs.training._begin", lambda runs, job, *_: job.request.config)
    assert config_hash(fl.run(**objects)) == config_hash(fl.run(settings))


@pytest.mark.parametrize("dim", [1, 2])
def test_arrays_without_test_rows_are_tracked_drawn_loaded_and_compared(dim):
    x = X[:, :dim]
    result = fl.run(model=GP(noise=0.2), data=(x, Y), name="arrays")
    expected = fl.fit(GP(noise=0.2), x, Y).predict(x).mean
    np.testing.assert_allclose(fl.load("arrays").predict(x).mean, expected)
    assert not result.warnings and "y/rmse" not in result.metrics
    assert (result.artifacts / "figures" / "fit.png").exists()
    assert fl.compare("arrays", result).rows[0]["mean_distance"] == 0


@pytest.mark.usefixtures("no_figures")
def test_a_run_on_arrays_is_extended_without_them_and_refuses_others():
    data, model = (X[:8], Y[:8], X[8:], Y[8:]), GP(learn="lengthscale")
    short = fl.run(model=model, data=data, method=HMC(chains=2, warmup=10, draws=10))
    assert short.metrics["y/rmse"] == pytest.approx(np.std(short.predict(X[8:]).mean[:, 0] - Y[8:], mean=0))
    with pytest.raises(fl.InputError, match="not the ones"):
        fl.run(resume="latest", data=(X, Y))
    longer = fl.run(resume="latest", method=HMC(chains=2, warmup=10, draws=20))
    np.testing.assert_array_equal(
        longer.posterior.monitors["lengthscale"][:, :10], short.posterior.monitors["lengthscale"]
    )


@pytest.mark.usefixtures("no_figures")
def test_a_model_in_memory_must_be_handed_back_unchanged():
    model = GP(cauchy, learn="variance")
    result = fl.run(model=model, data=SMALL, method=EmpiricalBayes(starts=1))
    with pytest.raises(fl.InputError, match="hand it back from Python, as model="):
        fl.load("latest")
    for other in lambda a, b: cauchy(a, b) ** 2, lambda a, b: 1.01 * cauchy(a, b):
        with pytest.raises(fl.InputError, match="is not the"):
            fl.load("latest", model=model.replace(kernel=other))
    np.testing.assert_array_equal(fl.load("latest", model=model).gram([0.0, 1.0]), result.gram([0.0, 1.0]))


def test_a_teacher_function_has_errors_of_f_and_none_of_a_kernel():
    result = fl.run({"downstream.shifts": [1.0]}, model=GP(), data=FunctionTeacher(np.sin, n_train=20))
    x = result.dataset.x_test
    assert result.metrics["f/error"] == pytest.approx(np.mean((result.predict(x).mean - np.sin(x)) ** 2))
    assert result.metrics["shift/1/f/error"] > result.metrics["f/error"]
    assert not [name for name in result.metrics if "oracle" in name or name == "kernel/kl"]
    assert not result.warnings and fl.load("latest").metrics == result.metrics


@pytest.mark.usefixtures("no_figures")
def test_a_teacher_kernel_is_recovered_by_the_same_kernel():
    teacher = GPTeacher(cauchy, n_train=10)
    result = fl.run(model=GP("rq(0.5^0.5, alpha=1)"), data=teacher)
    assert result.metrics["kernel/frobenius"] < 1e-12
    assert result.metrics["f/error"] == pytest.approx(result.metrics["oracle/f/error"])
    assert fl.load("latest").dataset.true_kernel is None
    assert fl.load("latest", data=teacher).downstream(shots=[4])["transfer/4/f/kernel_error"] < 1e-12


@pytest.mark.usefixtures("no_figures")
def test_a_failing_metric_costs_nothing_else_and_can_be_mended():
    metrics = {"rows": lambda result: {"train": len(result.dataset.x_train)}, "bad": lambda result: 1 / 0}
    result = fl.run(model=GP(), data=SMALL, metrics=metrics)
    assert result.metrics["user/rows/train"] == 8 and "ZeroDivisionError" in result.warnings[0]
    mended = fl.run(resume="latest", metrics=metrics | {"bad": lambda result: np.float32(2)})
    assert (mended.run_id, mended.metrics["user/bad"], mended.warnings) == (result.run_id, 2, ())


def test_a_section_cannot_be_given_twice():
    with pytest.raises(fl.InputError, match=r"model\.width, which an argument"):
        fl.run({"model.width": 3}, model=BNN())
