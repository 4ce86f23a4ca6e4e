"""The planted check must pass what is exact, and fail what is broken on purpose."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fl
from fl.cli import main
from fl.config.files import build_config
from fl.experiment import prepare, prior_key
from fl.inference import fit
from fl.inference.collapsed.moves import Target
from fl.metrics.planted import RANK, planted_metrics
from fl.studies.analysis.ranks import judge
from fl.studies.analysis.uniformity import LEVEL, detectable_shift, uniformity

SMALL = {"data.n_train": 4, "data.n_test": 3, "data.noise": 0.3}
GP = SMALL | {"model.kind": "gp", "model.learn": ("lengthscale", "variance")}
CHAINS = {"inference.chains": 2, "inference.warmup": 40, "inference.draws": 100}


def judged(settings, problems):
    """Without the store, which would take most of the time. Every fit counts as converged."""
    rows = []
    for seed in range(problems):
        experiment = prepare(build_config(settings | {"data.planted": True, "seed": seed}))
        rows.append(planted_metrics(fit(experiment.method), experiment.dataset, prior_key(experiment.config)))
    table = pd.DataFrame(rows).filter(like=RANK)
    return judge({name.removeprefix(RANK): table[name].to_numpy() for name in table}, np.ones(problems, bool))


def test_uniform_ranks_fail_no_more_often_than_the_level():
    rng = np.random.default_rng(0)
    verdicts = [
        judge({"a": rng.random(20), "b": rng.random(20)}, rng.random(20) < 0.95).verdict for _ in range(500)
    ]
    assert verdicts.count("failed") <= stats.binom.isf(0.001, 500, LEVEL)


def test_the_shift_that_a_pass_rules_out_is_found_four_times_in_five():
    rng, shift = np.random.default_rng(0), detectable_shift(30, 1)
    found = [uniformity("a", stats.norm.cdf(rng.normal(shift, size=30))).p_value < LEVEL for _ in range(300)]
    assert 0.72 < np.mean(found) < 0.92


@pytest.mark.parametrize(
    ("shift", "spread", "converged", "count", "verdict", "words"),
    [
        (0, 1, 50, 50, "passed", "50 of the 50"),
        (0, 1, 40, 50, "undecided", "nine in ten"),
        (0, 1, 10, 10, "undecided", "at least 20"),
        (1, 1, 50, 50, "failed", "too low.*call themselves converged"),
        (-1, 1, 0, 50, "failed", "too high.*for longer"),
        (0, 2, 50, 50, "failed", "too narrow"),
        (0, 0.4, 50, 50, "failed", "too wide"),
    ],
)
def test_the_verdict_names_the_fault(shift, spread, converged, count, verdict, words):
    ranks = stats.norm.cdf(shift + spread * stats.norm.ppf((np.arange(count) + 0.5) / count))
    judgement = judge({"a": ranks}, np.arange(count) < converged)
    assert judgement.verdict == verdict and pd.Series([judgement.summary]).str.contains(words).all()


@pytest.mark.slow
def test_a_closed_form_with_ties_passes_and_the_wrong_weights_fail():
    average = SMALL | {
        "model.kind": "average",
        "model.member": "gp",
        "model.lengthscale_ratios": (0.1, 1, 10),
        "data.n_train": 12,
    }
    assert judged(average, 80).verdict == "passed"
    assert "log_evidence" in judged(average | {"model.weighting": "uniform"}, 80).failures


def test_the_sampler_passes():
    judgement = judged(GP | CHAINS, 40)
    assert judgement.verdict == "passed" and len(judgement.tests) == 8


def no_jacobian(self, theta):
    return self.model.at(theta).log_prior() + self.log_evidence(theta) - sum(theta.values())


def no_log_determinant(self, theta):
    model = self.model.at(theta)
    return model.log_prior() + self.log_evidence(theta) + model.covariance(self.x).logdet() / 2


@pytest.mark.parametrize("broken", [no_jacobian, pytest.param(no_log_determinant, marks=pytest.mark.slow)])
def test_a_sampler_that_is_broken_on_purpose_fails(broken, monkeypatch, request):
    jax.clear_caches()
    request.addfinalizer(jax.clear_caches)
    monkeypatch.setattr(Target, "log_density", broken)
    assert {"lengthscale", "variance"} & set(judged(GP | CHAINS, 40).failures)


def test_chains_that_are_stopped_early_fail():
    early = {
        "data.n_train": 30,
        "data.noise": 0.02,
        "model.width": 6,
        "inference.warmup": 0,
        "inference.draws": 3,
    }
    judgement = judged(SMALL | CHAINS | early, 12)
    assert "log_evidence" in judgement.failures and "too low" in judgement.summary


def test_the_command_plants_at_a_tables_inputs_and_resumes(store, capsys, monkeypatch):
    monkeypatch.chdir(store)
    pd.DataFrame({"x": np.arange(12.0), "y": 1e6 + np.arange(12) % 3}).to_csv("rows.csv", index=False)

    def calibrate(problems, *more):
        flags = "calibrate --data.file rows.csv --model.kind gp --model.learn --workers 0 --problems"
        main([*flags.split(), str(problems), *more])
        return capsys.readouterr().out

    assert calibrate(2).startswith("Undecided.")
    found = json.loads(calibrate(3, "--json"))
    assert (found["skipped"], found["ran"], found["verdict"]) == (2, 1, "undecided")
    assert (Path(found["artifacts"]) / "ranks.png").stat().st_size > 10_000

    row = pd.read_csv(Path(found["artifacts"]) / "ranks.csv").iloc[-1]
    result = fl.load(row.run_id)
    rows = result.dataset
    prediction = result.posterior.predict(rows.probes[:1])
    assert row.f_edge == pytest.approx(
        stats.norm.cdf(rows.truth.f_probes[0], prediction.mean, prediction.sd_f).item()
    )
    assert np.abs(rows.y_train).max() < 5
    assert fl.run(resume=row.run_id).metrics == result.metrics


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": {"seeds.teacher": 1}}, "depend on each other"),
        ({"problems": 1}, "from 2"),
        ({"data": np.sin}, "only in memory"),
        ({"config": {"model.kind": "gp", "data.n_train": 0}, "problems": 2}, "needs training rows"),
    ],
)
def test_a_calibration_that_could_show_nothing_is_refused(options, message, store):
    with pytest.raises(fl.InputError, match=message):
        fl.calibrate(**options, store=store, progress=False)
