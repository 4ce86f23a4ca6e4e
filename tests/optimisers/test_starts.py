"""Starts that are taken from the rows, and a period in the rows' own units."""

import numpy as np
import pandas as pd
import pytest

import fl
from fl.config.files import build_config
from fl.errors import InputError
from fl.expression import parse, with_period
from fl.inference import EmpiricalBayes, KernelSearch
from fl.inference.optimise.outcome import Outcome
from fl.inference.optimise.starts import disagreement

DAYS = np.arange(120.0)
WEEKLY = np.sin(2 * np.pi * DAYS / 7) + 0.3 * np.random.default_rng(0).normal(size=120)


@pytest.mark.parametrize("method", [EmpiricalBayes(), KernelSearch()])
def test_a_weekly_period_is_found(method):
    model = fl.models.GP("periodic", learn=["lengthscale", "variance", "noise", "period"])
    posterior = fl.fit(model, (DAYS - DAYS.mean()) / DAYS.std(), WEEKLY, method)
    assert posterior.hyperparameters()["period"].item() * DAYS.std() == pytest.approx(7, abs=0.05)


def test_targets_of_a_tiny_size_are_fitted():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 240)
    y = 1e-12 * (np.sin(2 * x) + 0.15 * rng.normal(size=240))
    posterior = fl.fit(
        fl.models.GP(learn=["lengthscale", "variance", "noise"]), x[:40], y[:40], EmpiricalBayes()
    )
    assert np.sqrt(np.mean((posterior.predict(x[40:]).mean[:, 0] - y[40:]) ** 2)) < 1.9e-13


def test_a_period_is_given_and_logged_in_the_files_units(tmp_path):
    pd.DataFrame({"day": DAYS, "y": WEEKLY}).to_csv(tmp_path / "days.csv", index=False)
    settings = {"data.file": str(tmp_path / "days.csv"), "model.kind": "gp", "model.kernel": "periodic(1)"}
    result = fl.run(
        build_config(settings | {"model.period": 7, "model.learn": [], "model.noise": 0.4}), store=tmp_path
    )
    assert result.metrics["own_units/period"] == pytest.approx(7) and result.metrics["y/rmse"] < 0.4
    week = fl.load(result.run_id, store=tmp_path).predict(np.array([[200.0], [207.0], [203.5]])).mean
    assert week[0] == pytest.approx(week[1]) and week[0] != pytest.approx(week[2], abs=0.1)


def test_a_period_fills_only_the_kernels_that_lack_one():
    filled = with_period("2^2 * rbf * periodic + (periodic(1, 3) + periodic(lengthscale=2))", (0.5, 4.0))
    written = "4 * rbf * periodic(period=[0.5, 4]) + (periodic(1, 3) + periodic(2, [0.5, 4]))"
    assert parse(filled) == parse(written)
    with pytest.raises(InputError, match="periodic term that has no period"):
        build_config({"model.kind": "gp", "model.kernel": "periodic(period=2)", "model.period": 7})


@pytest.mark.parametrize(("losses", "warns"), [([0, 9, 9], True), ([0, 0.5, 9], False), ([0, 9], False)])
def test_an_optimum_that_one_start_reached_is_doubted(losses, warns):
    assert bool(disagreement([Outcome({}, loss, 0, 0, 1, ()) for loss in losses])) == warns
