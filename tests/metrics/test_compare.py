import csv
import itertools
import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import entropy

import fl
from fl.cli import main
from fl.cli.compare import report
from fl.config.files import build_config
from fl.experiment import prepare
from fl.fitting import problem_of
from fl.inference import fit, prior
from fl.metrics.comparison import DISTANCES, Summary, distances, monte_carlo_distances
from fl.runs.compare import Comparison, _caveats, compare
from fl.runs.links import as_markdown, run_link
from fl.runs.store import Store

BASE = {"model.kind": "rff", "model.width": 8, "data.n_train": 12, "data.n_test": 30}
ODD = r"=1+1 $\nonsense{$"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def runs(store):
    changes = {
        "exact": {},
        ODD: {"model.lengthscale": 1.0},
        "redrawn": {"seeds.features": 1},
        "other": {"seed": 1},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fl.plots.run_figures", lambda *_: {})
        return {name: fl.run(BASE | change, name=name, store=store) for name, change in changes.items()}


def test_the_command_reports_and_logs_each_distance(store, runs, capsys):
    main(["compare", "exact", ODD, runs["redrawn"].run_id, "exact", "--store", str(store), "--json"])
    output = json.loads(capsys.readouterr().out)
    assert [row["run_id"] for row in output["rows"]] == [runs[n].run_id for n in (ODD, "redrawn", "exact")]
    ours, theirs, row = runs[ODD], runs["exact"], output["rows"][0]
    gram, gram_0 = (np.load(run.artifacts / "gram.npz")["mean"] for run in (ours, theirs))
    assert row["gram_distance"] == pytest.approx(np.linalg.norm(gram - gram_0) / np.linalg.norm(gram_0))
    p, q = (np.genfromtxt(r.artifacts / "predictions.csv", delimiter=",", names=True) for r in (theirs, ours))
    assert row["mean_distance"] == pytest.approx(np.sqrt(np.mean((p["mean"] - q["mean"]) ** 2)))
    assert row["sd_distance"] == pytest.approx(np.sqrt(np.mean((p["sd_f"] - q["sd_f"]) ** 2)))
    kl = np.log(q["sd_y"] / p["sd_y"]) + (p["sd_y"] ** 2 + (p["mean"] - q["mean"]) ** 2) / q["sd_y"] ** 2 / 2
    assert row["predictive_kl"] == pytest.approx(kl.mean() - 0.5)
    assert row["cpu_seconds"] == ours.metrics["cost/cpu_seconds"]
    assert output["prior"]["mean_distance"] == pytest.approx(np.sqrt(np.mean(p["mean"] ** 2)))
    assert output["monte_carlo_error"] == {key: output["rows"][2][key] for key in DISTANCES}
    assert not any(output["monte_carlo_error"].values())

    assert [row["same_model"] for row in output["rows"]] == [False, False, True]
    lengthscale, frozen = output["warnings"]
    assert "--model.lengthscale 1.0 against 0.5" in lengthscale and "frozen features" in frozen

    client = Store(store).client
    logged = client.get_run(output["run_id"])
    assert logged.info.status == "FINISHED"
    assert logged.data.metrics["run_1/gram_distance"] == row["gram_distance"]
    assert {file.path for file in client.list_artifacts(output["run_id"])} == {
        "comparison.csv",
        "comparison.png",
    }
    description = logged.data.tags["mlflow.note.content"]
    first = description.splitlines()[0]
    assert f"[{as_markdown(ODD)}]({run_link(logged.info.experiment_id, ours.run_id)})" in first
    assert "artifacts/comparison.png" in first
    assert description.splitlines()[2] == "Smallest distances: Gram KL 0 (exact), KL of y 0 (exact)."
    assert f"| {row['gram_distance']:.3g}&emsp; |" in description and "frozen features" in description
    table = pd.read_csv(Path(output["artifacts"]) / "comparison.csv", index_col="row")
    assert table.loc["run_1", "gram_distance"] == float(f"{row['gram_distance']:.4g}")
    with (Path(output["artifacts"]) / "comparison.csv").open() as file:
        assert [line["name"] for line in csv.DictReader(file)] == [
            "exact",
            "",
            "'" + ODD,
            "redrawn",
            "exact",
            "",
        ]


def test_the_printed_table_marks_what_noise_could_explain():
    errors = dict.fromkeys(DISTANCES, 0.01) | {"predictive_kl": None}
    near = {"name": "near", "method": "hmc", "gram_distance": 0.02, "gram_kl": 0.05, "mean_distance": 0.05}
    comparison = Comparison(
        "id", Path("folder"), {"name": "exact"}, errors, {"gram_kl": 4.0}, [near], ("Mind.",)
    )
    lines = [" ".join(line.split()) for line in report(comparison).splitlines()]
    assert lines[3:5] == ["near hmc ≈ 0.02 ≈ 0.05 0.05 - - - -", "the prior - 4 - - - - -"]
    assert "warning: Mind." in lines


@pytest.mark.parametrize("classes", [2, 3])
def test_classes_are_compared_by_their_probabilities(classes):
    x, rng = np.linspace(-2, 2, 9)[:, None], np.random.default_rng(0)
    y = np.eye(classes)[np.arange(9) % classes][:, int(classes == 2) :]
    dataset, summaries, chances = fl.data.Dataset.of_arrays(x, y, x, y, x), [], []
    spec = fl.models.RFF(width=4, likelihood="bernoulli" if classes == 2 else "categorical")
    problem = problem_of(spec, x, y)
    for readout in rng.normal(size=(2, 1, 4, y.shape[1])):
        posterior = fl.inference.Posterior(problem.model, x, y, {}, np.ones(1), readout)
        logits = np.asarray(problem.model.features(problem.x)) @ readout[0]
        summaries.append(Summary.of(posterior, dataset))
        chances.append(softmax(np.c_[0 * logits, logits] if classes == 2 else logits, axis=1))
    found = distances(summaries[1], summaries[0], 0.01)
    assert found["predictive_kl"] == pytest.approx(entropy(*chances, axis=1).mean())
    unlike = distances(summaries[1]._replace(outcome="number"), summaries[0], 0.01)
    assert unlike["gram_distance"] == 0 and np.isnan([unlike["mean_distance"], unlike["predictive_kl"]]).all()


def test_bad_comparisons_are_refused_before_a_run_is_made(store, runs, capsys):
    logs = Store(store)
    before = len(list(logs.search(kind="compare")))
    with pytest.raises(fl.InputError, match=r"different data \(--seed 1 against 0\)"):
        compare("exact", "other", store=store)
    logs.client.set_terminated(runs["other"].run_id, "KILLED")
    for args, cause in (
        (["other"], "not finished"),
        (["absent"], "no training run"),
        ([], "at least one other"),
    ):
        with pytest.raises(SystemExit, match="2"):
            main(["compare", "exact", *args, "--store", str(store)])
        assert cause in capsys.readouterr().err
    assert len(list(logs.search(kind="compare"))) == before


def test_a_doubtful_reference_is_named(runs):
    exact = runs["exact"]
    config = replace(exact.config, inference=fl.InferenceConfig(method="vi"))
    doubtful = replace(exact, config=config, posterior=replace(exact.posterior, converged=False))
    inexact, unconverged = _caveats(doubtful, [exact])
    assert "not exact" in inexact and "such as 'exact', first" in inexact
    assert "has not converged" in unconverged


def test_runs_are_compared_without_an_exact_one(store, runs, capsys):
    for method in ("map", "vi"):
        settings = BASE | {"inference.method": method, "inference.steps": 20, "inference.starts": 1}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("fl.runs.artifacts.write_figures", lambda *_: None)
            fl.run(settings, name=method, store=store)
    main(["compare", "vi", "map", "--store", str(store)])
    printed, logged = " ".join(capsys.readouterr().out.split()), next(Store(store).search(kind="compare"))
    assert "say how the runs differ" in printed and "Name an exact run" not in printed
    assert f"/runs/{logged.info.run_id}?workflowType=machine_learning" in printed
    assert logged.info.run_name == "compare map with vi"
    assert logged.data.metrics["run_1/true_kernel_kl"] == fl.load("map", store=store).metrics["kernel/kl"]


@pytest.mark.slow
def test_the_monte_carlo_error_predicts_the_distance_between_sampler_runs():
    settings = BASE | {"model.kind": "bnn", "model.noise": 0.3, "inference.chains": 4, "inference.rungs": 1}
    settings |= {"inference.warmup": 200, "inference.draws": 500, "inference.max_draws": 500}
    experiments = [prepare(build_config(settings | {"seeds.sampler": seed})) for seed in range(12)]
    assert_calibrated([Summary.of(fit(e.method), e.dataset) for e in experiments])


def test_the_monte_carlo_error_predicts_the_distance_between_sticky_chains():
    """Each chain repeats independent draws of θ for a geometric time, so its ESS is a fifth of its length."""
    experiment, summaries = prepare(build_config(BASE | {"model.kind": "bnn", "data.tasks": 2})), []
    dataset = replace(experiment.dataset, probes=np.linspace(-2, 2, 24)[:, None])
    problem, rng = experiment.method.problem, np.random.default_rng(0)
    for seed in range(12):
        draws = prior(problem, jax.random.key(seed)).select(np.cumsum(rng.random(1000) < 1 / 3))
        summaries.append(Summary.of(replace(draws, x=problem.x, y=problem.y, chains=4), dataset))
    assert_calibrated(summaries)


def assert_calibrated(summaries):
    """Two runs lie √2 errors apart. With one degree of freedom a run, twelve runs tell the square of that
    to within a factor of 3, 98 times in 100. Ignoring the sticky chains' autocorrelation would give 5."""
    errors = [monte_carlo_distances(summary, 0.01) for summary in summaries]
    pairs = [distances(a, b, 0.01) for a, b in itertools.combinations(summaries, 2)]
    for key in DISTANCES:
        power = 1 if key.endswith("_kl") else 2
        found, predicted = (np.mean([row[key] ** power for row in rows]) for rows in (pairs, errors))
        assert 1 / 3 < found / (2 * predicted) < 3, key
