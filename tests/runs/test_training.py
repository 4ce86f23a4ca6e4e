"""Whole runs. They share one file so that they share compiled programs."""

import dataclasses
import json
import math
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import fl
from fl.config.files import build_config, config_hash, flag, settings_of, to_toml
from fl.data.dataset import Units
from fl.errors import InputError
from fl.experiment import prepare
from fl.inference import fit, method_class
from fl.models.spec import built
from fl.runs import FORMAT, checkpoints, stored
from fl.runs.store import Store
from fl.runs.tracker import DESCRIPTION, OWN_DESCRIPTION, Tracker

ROOT = Path(__file__).parents[2]
SIGNAL_ON_OPENING = """
import os, re, sys
from fl.cli import main
number, pattern = int(sys.argv[1]), re.compile(sys.argv[2])
def hook(event, args):
    if event == "open" and pattern.search(str(args[0])):
        os.kill(os.getpid(), number)
sys.addaudithook(hook)
main(sys.argv[3:])
"""


def straight(settings):
    """The posterior with no tracking, checkpoint or interruption."""
    return fit(prepare(build_config(settings)).method)


def assert_same(found, expected):
    for field in dataclasses.fields(expected):
        pair = getattr(found, field.name), getattr(expected, field.name)
        if field.name in ("model", "truth"):
            pair = [jax.tree.leaves(vars(each) if field.name == "truth" and each else each) for each in pair]
        np.testing.assert_equal(
            *jax.device_get([vars(v) if field.name.endswith("units") else v for v in pair])
        )


def snapshot(store):
    run = Store(store).find("latest")
    files = (path for path in (store / "mlruns").rglob("*") if path.is_file() and path.name != "lock")
    return run.to_dictionary(), {path: path.stat().st_mtime_ns for path in files}


def interrupt(monkeypatch, action, after):
    """Do something in the first chunk that starts at or past a step."""
    hmc = method_class("hmc")
    advance, pending = hmc.advance, [action]

    def advancing(self, progress, count):
        if progress.step >= after and pending:
            pending.pop()()
        return advance(self, progress, count)

    monkeypatch.setattr(hmc, "advance", advancing)


@pytest.fixture(scope="module")
def finished(empty_store, sampled, tmp_path_factory):
    store = shutil.copytree(empty_store, tmp_path_factory.mktemp("finished") / "store")
    return store, fl.run(sampled, name="first", store=store)


@pytest.fixture
def done(finished, store):
    """The test's store, holding a copy of the finished run."""
    shutil.copytree(finished[0], store, dirs_exist_ok=True)
    return finished[1]


def test_mlflow_holds_the_run(done, store):
    runs = Store(store)
    run = runs.find("first")
    params, tags, metrics = run.data.params, run.data.tags, run.data.metrics
    assert run.info.status == "FINISHED"
    assert (params["model.width"], params["model.noise"], params["inference.method"]) == ("4", "0.1", "hmc")
    assert (tags["converged"], tags["inference.draws"], tags["fl.format"]) == ("false", "12", str(FORMAT))
    assert (tags["version.jax"], tags["fl.data_digest"]) == (jax.__version__, done.dataset.digest())
    assert "Not converged" in tags["warnings"]
    assert f"**Not converged (R-hat {done.metrics['mcmc/rhat_max']:.3f}" in tags[DESCRIPTION].splitlines()[1]
    assert {key: value for key, value in metrics.items() if not key.startswith("trace/")} == done.metrics
    assert all(map(math.isfinite, metrics.values()))
    assert done.metrics["cost/cpu_seconds"] > 0
    curve = sorted(
        (m.step, m.value) for m in runs.client.get_metric_history(done.run_id, "trace/log_evidence")
    )
    assert [step for step, _ in curve] == list(range(1, 25))
    np.testing.assert_allclose([v for _, v in curve[12:]], done.posterior.monitors["log_evidence"].mean(0))
    assert [
        found.info.run_id for found in runs.search(f"tags.`fl.config_hash` = '{config_hash(done.config)}'")
    ]


def test_the_artifacts_hold_the_result(done):
    folder = done.artifacts
    gram, monitors = np.load(folder / "gram.npz"), np.load(folder / "monitors.npz")
    layers = {"layers", "layers_sd", "layers_prior", "layers_limit"}
    assert set(gram) == {"x", "mean", "sd", "prior", "true"} | layers
    np.testing.assert_array_equal(gram["layers"][-1], gram["mean"])
    np.testing.assert_allclose(gram["mean"], done.gram(gram["x"]), atol=1e-12)
    np.testing.assert_allclose(
        monitors["gram_row"].mean((0, 1)), gram["mean"][len(gram["x"]) // 2], atol=1e-12
    )
    assert monitors["f"].shape == (2, 12, len(gram["x"]))
    table, prediction = pd.read_csv(folder / "predictions.csv"), done.predict(done.dataset.x_test)
    assert list(table) == ["mean", "sd_f", "sd_y"]
    np.testing.assert_allclose(table, np.hstack([prediction.mean, prediction.sd_f, prediction.sd_y]))
    assert {"fit.png", "gram.png", "traces.png"} <= {path.name for path in (folder / "figures").iterdir()}
    assert (folder / "gram.png").exists()


def test_config_toml_reproduces_the_run(done, sampled):
    settings = settings_of(done.artifacts / "config.toml")
    assert build_config(settings) == prepare(build_config(settings)).config == done.config
    assert_same(straight(settings), done.posterior)
    assert_same(straight(sampled), done.posterior)


def test_load_brings_everything_back(done, store):
    loaded = fl.load("first", store=store)
    assert (loaded.config, loaded.metrics, loaded.warnings) == (done.config, done.metrics, done.warnings)
    assert_same(loaded.posterior, done.posterior)
    assert_same(loaded.dataset, done.dataset)


def test_load_needs_neither_the_file_nor_the_random_stream(train, store, table, monkeypatch):
    result = train({"model.kind": "rff", "model.width": 4, "model.learn": (), "data.file": table})
    rows = pd.read_csv(table)
    table.unlink()
    other = np.random.SeedSequence(99)
    monkeypatch.setattr(
        "fl.config.adapters.model.built", lambda spec, dim, _, rows: built(spec, dim, other, rows)
    )
    loaded = fl.load("latest", store=store)
    assert_same(loaded.posterior, result.posterior)
    assert_same(loaded.dataset, result.dataset)
    assert {"data.file", "data.teacher"} & set(Store(store).find("latest").data.params) == {"data.file"}
    written = pd.read_csv(result.artifacts / "predictions.csv")
    held_out = rows.iloc[written["line"] - 2]
    np.testing.assert_allclose(loaded.predict(held_out[["speed", "depth"]]).mean[:, 0], written["mean"])
    assert np.abs(written["mean"] - held_out["speed"].to_numpy()).mean() == pytest.approx(
        result.metrics["y/rmse"]
    )
    for bad in (np.ones((2, 2)), [np.nan], ["text"], rows[["speed"]]):
        with pytest.raises(InputError):
            loaded.predict(bad)


def test_monitors_hold_f_in_the_users_units(done, tmp_path):
    stored.write_posterior(tmp_path, done.posterior, Units(np.array([100.0]), np.array([3.0])))
    np.testing.assert_allclose(
        np.load(tmp_path / "monitors.npz")["f"], 100 + 3 * done.posterior.monitors["f"]
    )
    assert_same(stored.read_posterior(tmp_path, done.posterior.model), done.posterior)


@pytest.mark.slow
def test_signals_at_the_worst_moments_change_no_draw(done, store, sampled):
    def killed(number, pattern, *args):
        command = [sys.executable, "-c", SIGNAL_ON_OPENING, str(number), pattern, "train", *args]
        return subprocess.run([*command, "--store", store], cwd=ROOT, capture_output=True, text=True)

    resume = "--resume", "victim"
    flags = [word for name, value in sampled.items() for word in (flag(name), str(value))]
    assert killed(9, r"artifacts/config\.toml", *flags, "--name", "victim").returncode == -9
    assert killed(9, r"checkpoints/2.*index", *resume).returncode == -9
    with pytest.raises(InputError, match="RUNNING, not finished"):
        fl.load("victim", store=store)
    stopped = killed(15, r"checkpoints/2.*index", *resume)
    run = Store(store).find("victim")
    assert (stopped.returncode, run.info.status) == (143, "KILLED")
    assert stopped.stderr == f"Stopped. To continue: fl train --resume {run.info.run_id} --store {store}\n"
    assert killed(9, r"posterior\.npz", *resume).returncode == -9
    last = killed(9, "no such file", *resume, "--json")
    assert json.loads(last.stdout)["run_id"] == run.info.run_id
    assert all(line.startswith("warning: ") for line in last.stderr.splitlines()[len(done.dataset.notes) :])
    assert_same(fl.load("victim", store=store).posterior, done.posterior)
    assert "failure" not in Store(store).find("victim").data.tags


@pytest.mark.parametrize("after", [1, 12])
def test_ctrl_c_loses_only_the_chunk_in_hand(after, train, done, store, sampled, monkeypatch):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupt(monkeypatch, lambda: signal.raise_signal(signal.SIGINT), after)
    with pytest.raises(KeyboardInterrupt):
        train(sampled, name="stopped")
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    run = Store(store).find("stopped")
    assert (run.info.status, run.data.tags["failure"]) == ("KILLED", "Interrupted: SIGINT")
    result = train(resume="stopped")
    assert result.run_id == run.info.run_id
    assert_same(result.posterior, done.posterior)
    curve = Store(store).client.get_metric_history(result.run_id, "trace/log_evidence")
    assert sorted(point.step for point in curve) == list(range(1, 25))


def test_a_failure_is_recorded_with_its_cause(train, store, sampled, monkeypatch):
    interrupt(monkeypatch, lambda: 1 / 0, after=0)
    with pytest.raises(ZeroDivisionError):
        train(sampled)
    run = Store(store).find("latest")
    assert (run.info.status, run.data.tags["failure"]) == ("FAILED", "ZeroDivisionError: division by zero")
    assert f"fl train --resume {run.info.run_id}" in run.data.tags[DESCRIPTION]


def test_more_draws_extend_a_run_and_replace_all_that_is_stale(train, done, store, sampled, monkeypatch):
    Tracker(Store(store), Store(store).find("first")).log(metrics={"stale": 1}, tags={"warnings": "stale"})
    expected = train(sampled | {"inference.draws": 18})
    steps, hmc = [], method_class("hmc")
    sample = hmc.sample
    monkeypatch.setattr(hmc, "sample", lambda self, at, count: steps.append(count) or sample(self, at, count))
    result = train({"inference.draws": 18}, resume="first")
    assert (result.run_id, sum(steps)) == (done.run_id, 6)
    assert_same(result.posterior, expected.posterior)
    ours, theirs = (Store(store).find(each.run_id).data for each in (result, expected))
    own = dict.fromkeys(["mlflow.runName", DESCRIPTION, OWN_DESCRIPTION])
    assert ours.tags | own == theirs.tags | own
    assert ours.tags[DESCRIPTION].splitlines()[1:3] == theirs.tags[DESCRIPTION].splitlines()[1:3]
    costs = {"cost/cpu_seconds": 0, "cost/wall_seconds": 0}
    assert ours.metrics | costs == theirs.metrics | costs
    for name in ("config.toml", "predictions.csv"):
        assert (result.artifacts / name).read_text() == (expected.artifacts / name).read_text()
    assert_same(fl.load("first", store=store).posterior, expected.posterior)


def test_cost_is_summed_over_resumes(train, done, store):
    folder = Tracker(Store(store), Store(store).find("first")).checkpoints
    progress, _ = checkpoints.restore(folder, prepare(done.config).method)
    checkpoints.save(folder, progress, checkpoints.Cost(1e6, 2e6))
    metrics = train({"inference.draws": 18}, resume="first").metrics
    assert 1e6 < metrics["cost/cpu_seconds"] < 2e6 < metrics["cost/wall_seconds"]


def test_a_target_ess_extends_a_run_as_it_would_a_straight_one(train, done, sampled):
    for most in (15, 19):
        budgets = {"inference.target_ess": 10**6, "inference.max_draws": most}
        result = train(budgets, resume="first")
        assert result.posterior.monitors["log_evidence"].shape == (2, most)
    assert_same(result.posterior, straight(sampled | budgets))


def test_resuming_a_finished_run_changes_nothing(train, done, store, sampled):
    before = snapshot(store)
    for config in (None, sampled, build_config(sampled), done.config):
        assert train(config, resume="first").metrics == done.metrics
    assert snapshot(store) == before


@pytest.mark.parametrize(("name", "kept"), [("posterior.npz", 0.5), ("result.json", 0.5), ("dataset.npz", 0)])
def test_resuming_rebuilds_a_truncated_file_from_the_checkpoint(name, kept, train, done, store, monkeypatch):
    tracker = Tracker(Store(store), Store(store).find("first"))
    tracker.log(metrics={"user/later": 1})
    whole = (tracker.artifacts / name).read_bytes()
    (tracker.artifacts / name).write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(InputError, match=f"{name}: it is damaged .* fl train --resume {done.run_id}"):
        fl.load("first", store=store)
    interrupt(monkeypatch, lambda: pytest.fail("It sampled again."), after=0)
    train(resume="first")
    loaded, costs = fl.load("first", store=store), {"cost/cpu_seconds": 0, "cost/wall_seconds": 0}
    assert_same(loaded.posterior, done.posterior)
    assert (loaded.metrics | costs, loaded.warnings) == (done.metrics | costs, done.warnings)
    assert "user/later" in Store(store).find("first").data.metrics


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.width": 5}, r"--model.width \(4 in the run, now 5\)"),
        ({"model.kind": "gp", "inference.draws": 30}, "--model.kind"),
        ({"data.noise": 0.2}, "--data.noise"),
        ({"seed": 1}, "--seed"),
        ({"inference.chains": 3}, "--inference.chains"),
        ({"inference.warmup": 13}, "--inference.warmup"),
        ({"inference.draws": 11}, "already has 12 draws"),
        (fl.Config(), "--model.width"),
    ],
)
def test_a_refused_resume_leaves_the_run_untouched(change, message, train, done, store):
    before = snapshot(store)
    with pytest.raises(InputError, match=message):
        train(change, resume="first")
    assert snapshot(store) == before


def test_a_data_file_may_move_but_not_change(train, store, table):
    first = train({"model.kind": "rff", "model.width": 4, "model.learn": (), "data.file": table})
    Store(store).client.set_terminated(first.run_id, "KILLED")
    text = table.read_text()
    table.write_text(text.replace("1037", "1038"))
    with pytest.raises(InputError, match=f"--data.file {table} have changed"):
        train(resume="latest")
    table.with_name("moved.csv").write_text(text)
    assert_same(
        train({"data.file": table.with_name("moved.csv")}, resume="latest").posterior, first.posterior
    )


def test_other_libraries_give_a_lasting_warning_and_a_newer_format_a_refusal(train, closed_form, store):
    run_id, client = train(closed_form).run_id, Store(store).client
    client.set_tag(run_id, "version.jax", "0.0.1")
    for _ in range(2):
        client.set_terminated(run_id, "KILLED")
        assert sum(f"jax {jax.__version__} (it was 0.0.1)" in w for w in train(resume=run_id).warnings) == 1
    client.set_tag(run_id, "fl.format", FORMAT + 1)
    for attempt in (lambda: train(resume=run_id), lambda: fl.load(run_id, store=store)):
        with pytest.raises(InputError, match="upgrade fl"):
            attempt()


def test_a_running_run_cannot_be_resumed(train, store, sampled, monkeypatch):
    def second():
        with pytest.raises(InputError, match="running in another process"):
            train(resume="latest")
        raise TimeoutError

    interrupt(monkeypatch, second, after=0)
    with pytest.raises(TimeoutError):
        train(sampled)


SIZES = {"model.width": 4, "data.n_train": 9, "data.n_test": 5}
CHAINS = {"inference.chains": 2, "inference.warmup": 6, "inference.draws": 6}
STEPS = {"inference.steps": 20}
LEARNED = {"model.kind": "gp", "model.learn": ["lengthscale"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        {"model.kind": "average", "data.tasks": 2, "data.teacher": "matern"},
        {"model.kind": "gp", "model.kernel": "rbf+linear", "data.n_train": 0},
        {"inference.method": "hmc", "inference.rungs": 2, **LEARNED, **CHAINS},
        {"inference.method": "nuts", **CHAINS},
        {"inference.method": "sgld", "inference.cycle_steps": 4, **CHAINS},
        {"inference.method": "sghmc", "inference.cycle_steps": 4, **CHAINS},
        {"inference.method": "smc", "inference.particles": 8, "inference.chains": 2, **LEARNED},
        *({"inference.method": name, **STEPS} for name in ("map", "ensemble", "vi", "laplace")),
        *({"inference.method": name, **LEARNED, **STEPS} for name in ("empirical-bayes", "kernel-flow")),
    ],
    ids=lambda case: case.get("inference.method") or case["model.kind"],
)
def test_every_method_survives_its_checkpoints_and_files(case, tmp_path):
    experiment = prepare(build_config(SIZES | case))
    config, folders = experiment.config, []

    def save(chunk):
        if chunk.reviewed or not folders:
            folders.append(tmp_path / str(len(folders)))
            checkpoints.save(folders[-1], chunk.progress, checkpoints.Cost())

    expected = fit(experiment.method, callbacks=[save])
    again = prepare(build_config(settings_of(tomllib.loads(to_toml(config)))))
    assert again.config == config
    for folder in folders[:3]:
        assert_same(fit(again.method, checkpoints.restore(folder, again.method)[0]), expected)
    stored.write_dataset(tmp_path, experiment.dataset)
    stored.write_posterior(tmp_path, expected, experiment.dataset.y_units)
    assert_same(stored.read_dataset(tmp_path, config), experiment.dataset)
    assert_same(stored.read_posterior(tmp_path, again.method.problem.model), expected)
    if "inference.draws" in case:
        longer = prepare(build_config(settings_of(config) | {"inference.draws": 12})).method
        extended = fit(longer, checkpoints.restore(folders[-1], longer)[0])
        assert_same(extended, straight(SIZES | case | {"inference.draws": 12}))
