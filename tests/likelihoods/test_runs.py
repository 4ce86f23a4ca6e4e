"""Runs under each likelihood, from the command line and back out of the store."""

import csv
import io
import json
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import fl
from fl.cli import main
from fl.config.files import build_config
from fl.data.table import load
from fl.experiment import prepare
from fl.metrics import evaluate
from fl.plots import run_figures
from fl.runs.summary import Facts, details, finding, subject

LABELS = (r"$\frac$", "=1+1", "_c")
SMALL = {"model.kind": "rff", "model.width": 8, "model.learn": (), "inference.method": "map"}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("table") / "rows.csv"
    x, errors = rng.uniform(-2, 2, 80), rng.uniform(0.05, 0.3, 80)
    columns = {
        "x": x,
        "kind": np.array(LABELS)[np.digitize(x + 0.3 * rng.normal(size=80), [-0.7, 0.7])],
        "a": np.sin(x) + errors * rng.normal(size=80),
        "b": np.where(np.abs(x) < 0.5, np.nan, np.cos(x) + errors * rng.normal(size=80)),
        "error": errors,
    }
    pd.DataFrame(columns).to_csv(path, index=False)
    return {"data.file": str(path), "data.inputs": ["x"], "data.test_fraction": 0.25}


def predicted(capsys, run, table, store, *flags):
    capsys.readouterr()
    main(["predict", run.run_id, table["data.file"], "--store", str(store), *flags])
    return capsys.readouterr()


def test_a_text_target_is_classified_stored_and_predicted(table, store, capsys):
    run = fl.run(SMALL | table | {"data.target": "kind"}, store=store, progress=False)
    assert "classifying 60 rows of rows.csv into 3 classes" in subject(run.config, run.dataset)
    assert "log-loss" in finding(run.metrics) and "accuracy" in finding(run.metrics)
    assert {"fit", "reliability", "confusion"} <= {path.stem for path in run.artifacts.glob("figures/*")}
    assert not any("figures" in warning for warning in run.warnings)
    columns = [f"p:{label}" for label in LABELS]
    stored = pd.read_csv(run.artifacts / "predictions.csv")
    assert [*stored] == ["label", *columns, "line"]
    assert set(stored["label"]) == {r"$\frac$", "'=1+1", "_c"}
    assert log_loss(run.dataset.y_test, stored[columns]) == pytest.approx(run.metrics["y/log_loss"])

    again = pd.read_csv(io.StringIO(predicted(capsys, run, table, store).out)).iloc[stored["line"] - 2]
    np.testing.assert_allclose(again[columns], stored[columns])
    assert again["label"].tolist() == stored["label"].tolist()
    assert set(json.loads(predicted(capsys, run, table, store, "--json").out)["predictions"]["label"]) == {
        *LABELS
    }
    assert fl.load(run.run_id, store=store).predict([-1.8, 1.8]).labels.tolist() == [LABELS[0], LABELS[2]]


@pytest.mark.slow
def test_gaps_known_errors_and_a_varying_noise_are_summarised_and_drawn(table, store, capsys):
    options = {
        "data.target": ["a", "b"],
        "data.errors": "error",
        "model.noise_varies_with": ["input", "target"],
    }
    run = fl.run(SMALL | table | options | {"model.learn": ["noise"]}, store=store, progress=False)
    assert not any(key.startswith("hyper/noise_profile") for key in run.metrics)
    assert run.metrics["y/rmse"] < 0.3 and run.metrics["y/log_lik"] > run.metrics["prior/y/log_lik"]
    text = " ".join(details(Facts.of(run)))
    assert "Each target's noise" in text and "the noise runs from" in text
    figure = run_figures(run.posterior, run.dataset, evaluate(run.posterior, run.dataset, jax.random.key(0)))[
        "fit"
    ]
    assert "known error (1 sd)" in [text.get_text() for text in figure.legends[0].get_texts()]
    assert "leave out the known errors" in predicted(capsys, run, table, store).err


@pytest.mark.slow
def test_students_noise_without_a_variance_still_has_intervals(table, store, capsys):
    options = {"data.target": "a", "model.likelihood": "student-t", "model.tail": 1.5}
    run = fl.run(SMALL | table | options, store=store, progress=False)
    first = next(csv.DictReader(io.StringIO(predicted(capsys, run, table, store).out)))
    assert first["sd_y"] == "inf" and float(first["lower"]) < float(first["mean"]) < float(first["upper"])
    assert json.loads(predicted(capsys, run, table, store, "--json").out)["predictions"]["sd_y"][0] is None


@pytest.mark.slow
def test_a_classifier_of_a_teachers_labels_is_extended_exported_and_compared(store):
    pytest.importorskip("arviz")
    data = {
        "data.labels": "bernoulli",
        "data.n_train": 20,
        "data.n_test": 20,
        "model.kind": "rff",
        "model.width": 4,
    }
    chains = {"inference.method": "hmc", "inference.warmup": 40, "inference.draws": 20, "inference.chains": 2}
    first = fl.run(data | chains, store=store, progress=False)
    longer = fl.run({"inference.draws": 40}, resume=first.run_id, store=store, progress=False)
    assert len(longer.posterior) == 80
    np.testing.assert_array_equal(longer.posterior.readout[:20], first.posterior.readout[:20])
    assert {"kernel/kl", "f/error", "y/excess_log_loss"} <= longer.metrics.keys()
    assert not any(key.startswith("oracle/") for key in longer.metrics)
    assert longer.to_arviz(weights=True).posterior["readout"].shape[:2] == (2, 40)
    point = fl.run(data | {"inference.method": "map"}, store=store, progress=False)
    comparison = fl.compare(longer.run_id, point.run_id, store=store)
    assert 0 < comparison.rows[0]["predictive_kl"] < comparison.prior["predictive_kl"]


@pytest.mark.slow
def test_arrays_of_labels_need_no_test_rows(store):
    x = np.linspace(-2, 2, 30)
    run = fl.run(SMALL, data=(x, np.where(x > 0, "yes", "no")), store=store, progress=False)
    assert run.predict([-1.0, 1.0]).labels.tolist() == ["no", "yes"]
    assert (run.artifacts / "figures" / "confusion.png").exists()


def test_a_likelihood_of_the_users_gets_a_tables_own_counts_from_one_reading(tmp_path, monkeypatch):
    counts, path, source = [3, 0, 7, 1, 12, 5, 2, 9], tmp_path / "counts.csv", tmp_path / "poisson.py"
    path.write_text("depth,count\n" + "\n".join(f"{100 + 7 * row},{n}" for row, n in enumerate(counts)))
    source.write_text(
        "import jax, fl\n"
        "class Poisson(fl.likelihoods.Likelihood):\n"
        "    def log_prob(self, y, f): return jax.scipy.stats.poisson.logpmf(y, jax.numpy.exp(f))\n"
        "    def sample(self, key, f): return jax.random.poisson(key, jax.numpy.exp(f))\n"
    )
    monkeypatch.setattr(load, "read_table", reads := mock.Mock(wraps=load.read_table))
    settings = {"data.file": str(path), "model.kind": "gp", "model.likelihood": f"{source}:Poisson"}
    dataset = prepare(build_config(settings)).dataset
    assert reads.call_count == 1
    assert dataset.y_train[:, 0].tolist() == [counts[row] for row in dataset.source["train_rows"]]
    assert dataset.x_train.std() == pytest.approx(1)
