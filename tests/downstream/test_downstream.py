"""Shift and transfer, against scikit-learn's GP and against tasks that the teacher really draws."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern

import fl
from fl.cli import main
from fl.config.files import build_config
from fl.data.teacher import teacher_process
from fl.experiment import prepare
from fl.inference import fit, method_class
from fl.metrics.downstream import downstream_metrics
from fl.runs.store import Store

KEY = jax.random.key(0)
TEACHER = {"data.teacher": "matern32", "data.n_train": 12, "data.n_test": 16, "data.noise": 0.2}
GP = {"model.kind": "gp", "model.lengthscale": 0.9}


def measured(settings):
    experiment = prepare(build_config(settings))
    posterior = fit(experiment.method)
    return experiment, downstream_metrics(posterior, experiment.dataset, experiment.downstream, KEY)[0]


def by_sklearn(kernel, noise, x, y, at):
    """The mean, and the sd of a new observation."""
    gp = GaussianProcessRegressor(kernel, alpha=noise**2, optimizer=None).fit(x, y)
    mean, sd = gp.predict(at, return_std=True)
    return mean, np.hypot(sd, noise)


def test_transfer_scores_are_the_means_over_fresh_tasks_of_the_teacher():
    experiment = prepare(build_config(TEACHER | GP | {"downstream.shots": [5]}))
    task = experiment.downstream.few_shot
    one = replace(experiment.downstream, few_shot=replace(task, episodes=task.episodes[:1]))
    metrics = downstream_metrics(fit(experiment.method), experiment.dataset, one, KEY)[0]

    x, rng = task.pool[task.episodes[0, :5]], np.random.default_rng(0)
    f, f_test = teacher_process(experiment.config)[0].draw(
        np.random.SeedSequence(1).spawn(1000), x, task.test
    )
    y, y_test = (values + 0.2 * rng.normal(size=values.shape) for values in (f, f_test))
    best = by_sklearn(Matern(0.5), 0.2, x, y, task.test)[0]
    for who, kernel in ("", RBF(0.9)), ("oracle/", Matern(0.5)):
        mean, sd = by_sklearn(kernel, 0.2, x, y, task.test)
        losses = {"f/error": (mean - f_test) ** 2, "y/log_lik": norm.logpdf(y_test, mean, sd)}
        losses["y/coverage95"] = np.abs(y_test - mean) < 1.96 * sd
        losses |= {} if who else {"f/kernel_error": (mean - best) ** 2}
        for name, values in losses.items():
            each = values.mean(0)
            error = 4 * each.std() / len(each) ** 0.5
            assert metrics[f"{who}transfer/5/{name}"] == pytest.approx(each.mean(), abs=error)
    assert metrics["transfer/5/y/rmse"] ** 2 == pytest.approx(metrics["transfer/5/f/error"] + 0.04)


def test_the_frozen_kernel_is_the_posterior_mean_and_the_priors_stands_beside_it():
    settings = {"model.kind": "average", "model.member": "gp", "model.output_bias": True}
    experiment, metrics = measured(TEACHER | settings | {"downstream.shots": [3]})
    task, weights = experiment.downstream.few_shot, fit(experiment.method).weights
    for who, shares in ("", weights), ("prior_kernel/", np.full(3, 1 / 3)):
        kernel = sum(
            (share * RBF(scale) for share, scale in zip(shares, (0.25, 0.5, 1), strict=True)),
            ConstantKernel(1),
        )
        errors = []
        for x in task.pool[task.episodes[:, :3]]:
            a = np.linalg.solve(kernel(x) + 0.04 * np.eye(3), kernel(x, task.test))
            residual = np.hstack([a.T, -np.eye(16)])
            joint = Matern(0.5)(np.vstack([x, task.test])) + np.diag([0.04] * 3 + [0] * 16)
            errors.append(np.trace(residual @ joint @ residual.T) / 16)
        assert metrics[f"{who}transfer/3/f/error"] == pytest.approx(np.mean(errors))


def test_a_shift_gives_the_rows_of_a_run_with_that_shift(monkeypatch):
    monkeypatch.setattr("fl.metrics.downstream.MOST_POINTS", 11)
    experiment, metrics = measured(TEACHER | GP | {"downstream.shifts": [-0.5, 0]})
    for name, shift in ("-0.5", -0.5), ("0", 0):
        rows = prepare(build_config(TEACHER | GP | {"data.shift": shift})).dataset
        np.testing.assert_array_equal(rows.x_train, experiment.dataset.x_train)
        means = {}
        for who, kernel in ("", RBF(0.9)), ("prior_kernel/", RBF(0.9)), ("oracle/", Matern(0.5)):
            means[who], sd = by_sklearn(kernel, 0.2, rows.x_train, rows.y_train[:, 0], rows.x_test)
            error = np.mean((means[who] - rows.truth.f_test[:, 0]) ** 2)
            assert metrics[f"{who}shift/{name}/f/error"] == pytest.approx(error)
            log_lik = norm.logpdf(rows.y_test[:, 0], means[who], sd).mean()
            assert metrics[f"{who}shift/{name}/y/log_lik"] == pytest.approx(log_lik)
        excess = np.mean((means[""] - means["oracle/"]) ** 2)
        assert metrics[f"shift/{name}/f/kernel_error"] == pytest.approx(excess)


@pytest.mark.slow
def test_noiseless_data_and_no_data_give_finite_scores():
    for settings in {"data.noise": 0, "model.noise": 0.1}, {"data.n_train": 0}:
        metrics = measured(TEACHER | GP | settings | {"downstream.shifts": [1], "downstream.shots": [128]})[1]
        assert {"shift/1/y/log_lik", "oracle/shift/1/f/error", "transfer/128/y/log_lik"} <= metrics.keys()


@pytest.fixture
def rooms(tmp_path):
    size = np.random.default_rng(0).uniform(10, 50, 30)
    frame = pd.DataFrame({"size": size, "heat": np.sin(size / 7), "cool": 500 + 40 * np.cos(size / 7)})
    frame.loc[[2, 28], "cool"] = frame.loc[4, "heat"] = np.nan
    frame.to_csv(tmp_path / "rooms.csv", index=False)
    frame[:24].to_csv(tmp_path / "train.csv", index=False)
    frame[24:][["cool", "heat", "size"]].to_csv(tmp_path / "test.csv", index=False)
    return frame


ROOMS = GP | {"model.noise": 0.2, "model.learn": (), "data.file": "rooms.csv", "data.ignore": ["cool"]}


@pytest.mark.parametrize(
    "split",
    [
        {"data.split": "time", "data.test_fraction": 0.2},
        {"data.file": "train.csv", "data.test_file": "test.csv"},
    ],
)
def test_a_tables_new_target_is_fitted_on_training_rows_and_scored_in_its_units(
    split, rooms, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    experiment, metrics = measured(ROOMS | split | {"downstream.target": ["cool"], "downstream.shots": [22]})
    assert (experiment.dataset.inputs, experiment.dataset.targets) == (("size",), ("heat",))
    train, test = rooms[:24].dropna(), rooms[24:].dropna()
    kernel = RBF(0.9 * rooms[:24].dropna(subset="heat")["size"].std(ddof=0))
    shift, scale = train.cool.mean(), train.cool.std(ddof=0)
    mean, sd = by_sklearn(kernel, 0.2, train[["size"]], (train.cool - shift) / scale, test[["size"]])
    log_lik = norm.logpdf(test.cool, shift + scale * mean, scale * sd).mean()
    assert metrics["transfer/22/y/log_lik"] == pytest.approx(log_lik)
    assert metrics["transfer/22/y/rmse"] ** 2 == pytest.approx(
        np.mean((shift + scale * mean - test.cool) ** 2)
    )


def test_a_shifted_split_holds_out_the_largest_values(rooms, tmp_path):
    settings = {"data.file": str(tmp_path / "rooms.csv"), "data.split": "shift", "data.split_by": "size"}
    rows = prepare(build_config(ROOMS | settings)).dataset
    largest = rooms.dropna(subset="heat")["size"].nlargest(3)
    np.testing.assert_allclose(np.sort(rows.x_units.to_user(rows.x_test)[:, 0]), np.sort(largest))


TABLE = "--data.file rooms.csv --data.target heat"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--downstream.shots 0", "--downstream.shots 0"),
        ("--downstream.shots 129", "128"),
        ("--downstream.target cool", "needs the numbers of rows"),
        ("--downstream.target cool --downstream.shots 2", "needs --data.file"),
        ("--data.teacher torus --data.n-train 8 --downstream.shifts 1", "torus"),
        (f"{TABLE} --downstream.shifts 1", "--data.split shift"),
        (f"{TABLE} --downstream.shots 2", "--downstream.target"),
        (f"{TABLE} --downstream.shots 2 --downstream.target cool", "is an input"),
        (f"{TABLE} --downstream.shots 2 --downstream.target heat", "is not new"),
        (f"{TABLE} --downstream.shots 2 --downstream.target warm", "warm"),
        (f"{TABLE} --downstream.shots 40 --downstream.target cool --data.ignore cool", "training rows have"),
        (f"{TABLE} --data.ignore heat", "--data.ignore names the target"),
        (f"{TABLE} --data.ignore cool --data.inputs size", "--data.inputs already"),
        (f"{TABLE} --data.split shift", "--data.split-by"),
    ],
)
def test_a_bad_task_is_refused_before_a_run_exists(line, message, rooms, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--model.kind", "gp", "--model.learn", "noise", *line.split()])
    assert message in capsys.readouterr().err
    assert not (tmp_path / "mlflow.db").exists()


def test_tasks_can_be_added_to_a_finished_run_and_asked_of_its_result(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("fl.plots.run_figures", lambda *_: {})
    first = fl.run(TEACHER | GP | {"downstream.shifts": [1]}, name="gp", store=tmp_path)
    main(
        [
            "train",
            "--resume",
            "gp",
            "--store",
            str(tmp_path),
            "--downstream.shifts",
            "--downstream.shots",
            "3",
            "1",
        ]
    )
    result, logged = fl.load("gp", store=tmp_path), Store(tmp_path).find("gp").data
    asked = first.downstream(shots=np.array([3]))
    assert asked == {name: logged.metrics[name] for name in result.metrics if "transfer/3/" in name}
    assert "shift/1/f/error" in first.metrics.keys() - logged.metrics.keys()
    assert logged.tags["downstream.shots"] == "3 1"
    assert (result.artifacts / "figures" / "downstream.png").exists()
    row = next(line for line in capsys.readouterr().out.splitlines() if "3-shot" in line).split()
    assert float(row[-1]) == pytest.approx(asked["oracle/transfer/3/y/log_lik"], rel=0.005)

    x, y, at = np.array([[-1.0], [0.4]]), np.array([0.3, -0.8]), np.array([[0.0], [1.5]])
    prediction = result.transfer(x, y, at)
    expected = by_sklearn(RBF(0.9), 0.2, x, y, at)
    np.testing.assert_allclose([prediction.mean[:, 0], prediction.sd_y[:, 0]], expected)
    with pytest.raises(fl.InputError, match="each of the 2 rows"):
        result.transfer(x, y[:1], at)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"model.width": 4, "inference.chains": 2, "inference.warmup": 12, "inference.draws": 12},
        GP | {"model.learn": ["lengthscale"], "inference.method": "empirical-bayes"},
    ],
)
def test_adding_tasks_takes_no_step_of_inference(settings, tmp_path, monkeypatch):
    monkeypatch.setattr("fl.plots.run_figures", lambda *_: {})
    first = fl.run(TEACHER | settings, store=tmp_path)
    monkeypatch.setattr(method_class(first.config.inference.method), "advance", None)
    again = fl.run({"downstream.shots": [4], "downstream.shifts": [1]}, resume="latest", store=tmp_path)
    jax.tree.map(np.testing.assert_array_equal, again.posterior.theta, first.posterior.theta)
    assert first.downstream(shots=[4], shifts=[1]).items() <= again.metrics.items()


@pytest.mark.slow
def test_the_torus_kernel_transfers_as_the_oracle_when_it_is_the_teachers():
    teacher = {"data.teacher": "torus", "data.n_train": 8, "data.n_test": 9, "downstream.shots": [6]}
    metrics = measured(teacher | {"model.kind": "gp", "model.kernel": "torus"})[1]
    assert metrics["transfer/6/f/error"] == pytest.approx(metrics["oracle/transfer/6/f/error"])
