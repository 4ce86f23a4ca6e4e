"""Which runs a sweep takes as its cells, when they are outdated, and where MLflow lists them."""

import html
import json
import socket
import threading

import jax.numpy as jnp
import numpy as np
import pytest

import fl
from fl.cli import main
from fl.config.files import build_config, config_hash, settings_of
from fl.experiment import prepare
from fl.runs import checkpoints
from fl.runs.provenance import RESULTS_TAG, RESULTS_VERSION
from fl.runs.store import Store
from fl.runs.tracker import DESCRIPTION
from fl.studies import sweep
from fl.studies.execution import cells, changes, progress
from fl.studies.execution.changes import Change
from fl.studies.execution.listing import PARENT
from fl.studies.reporting import summary

ROWS = {"data.n_train": 9, "data.n_test": 5}
GP, RFF = ROWS | {"model.kind": "gp"}, ROWS | {"model.kind": "rff", "model.width": 4}
BOTH = {"title": "both", "arms": {"GP": GP, "RFF": RFF}}
MODULES = """
from flax import linen
class Attention(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.MultiHeadDotProductAttention(2, qkv_features=4)(x[:, :, None])
class Filters(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Conv(2, (3,))(x[:, :, None])
def dense():
    return linen.Dense(3)
"""


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    monkeypatch.setattr(summary, "_write_figures", lambda *_: [])
    monkeypatch.setattr("fl.runs.artifacts.write_figures", lambda *_, **__: None)


def run_of(store, run_id):
    return Store(store).client.get_run(run_id)


def as_released(store, *run_ids):
    """The release logged no version of results, no parent and no description."""
    for run_id in run_ids:
        for tag in {RESULTS_TAG, PARENT, DESCRIPTION} & run_of(store, run_id).data.tags.keys():
            Store(store).client.delete_tag(run_id, tag)


@pytest.fixture
def gp_changed(monkeypatch):
    change = Change(RESULTS_VERSION, "GPs differ", lambda cell: cell.config.model.kind == "gp")
    monkeypatch.setattr(changes, "CHANGES", (change,))


def test_only_affected_cells_are_outdated_and_a_refresh_keeps_their_runs(store, gp_changed, tmp_path, capsys):
    by_hand = fl.run(GP, store=store).run_id
    first = fl.sweep(BOTH, store=store, replicates=2)
    assert first.frame["outdated"].isna().all() and first.ran == 3
    old = first.frame["run_id"].tolist()
    as_released(store, *old)
    with pytest.warns(UserWarning, match=r"made 2 of the 4 cells(.|\n)*GPs differ(.|\n)*refresh=True"):
        stale = fl.sweep(BOTH, store=store, replicates=2)
    assert (stale.ran, stale.frame["outdated"].fillna("").tolist()) == (0, ["GPs differ"] * 2 + [""] * 2)

    file = tmp_path / "gp.toml"
    file.write_text('[base]\nmodel.kind = "gp"\ndata = { n_train = 9, n_test = 5 }')
    for flags, pending in ([], 0), (["--refresh"], 1):
        main(["sweep", str(file), "--store", str(store), "--dry-run", "--json", *flags])
        out, err = capsys.readouterr()
        assert (json.loads(out)["pending"], json.loads(out)["outdated"]) == (pending, 1)
        assert ("with --refresh" in err) == (not flags)

    fresh = fl.sweep(BOTH, store=store, replicates=2, refresh=True)
    new = fresh.frame["run_id"].tolist()
    assert fresh.ran == 2 and fresh.frame["outdated"].isna().all()
    assert new[2:] == old[2:] and not {*new[:2]} & {*old}
    assert [run_of(store, run_id).data.tags[sweep.REPLACED] for run_id in old[:2]] == new[:2]
    assert fl.load(by_hand, store=store).metrics["f/error"] == stale.frame["f/error"][0]
    assert fl.sweep(BOTH, store=store, replicates=2, refresh=True).frame["run_id"].tolist() == new


@pytest.mark.filterwarnings("ignore:Another version")
@pytest.mark.slow
def test_a_refresh_that_fails_leaves_the_old_cell_in_use(store, gp_changed, monkeypatch):
    (old,) = fl.sweep({"base": GP}, store=store).frame["run_id"]
    as_released(store, old)
    monkeypatch.setattr(cells, "run_in_sweep", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in fl.sweep({"base": GP}, store=store, refresh=True).frame["failure"][0]
    (cell,) = fl.load_sweep({"base": GP}, store=store).records.values()
    assert (cell.status, cell.run_id, cell.outdated) == ("finished", old, "GPs differ")


def test_no_cell_goes_on_from_an_outdated_checkpoint(store, gp_changed, tmp_path, monkeypatch):
    (old,) = fl.sweep({"base": GP}, store=store).frame["run_id"]
    as_released(store, old)
    Store(store).client.set_terminated(old, "KILLED")
    (tmp_path / "mine.py").write_text("def one(result):\n    return 1.0\n")
    monkeypatch.setattr(checkpoints, "restore", lambda *_: pytest.fail("it read the old checkpoint"))
    for base in GP | {"metrics": f"{tmp_path / 'mine.py'}:one"}, GP:
        study = fl.sweep({"base": base}, store=store)
        assert study.ran == 1 and study.frame["run_id"][0] != old


def test_a_later_version_s_cell_is_outdated_and_the_table_ends_at_this_version():
    assert "later version" in changes.why_outdated({RESULTS_TAG: str(RESULTS_VERSION + 1)}, {})
    assert max(change.version for change in changes.CHANGES) == RESULTS_VERSION


@pytest.mark.parametrize(
    ("tags", "outdated"), [({"converged": "false"}, True), ({"converged": "true"}, False), ({}, False)]
)
def test_better_mixing_outdates_only_chains_that_ended_unconverged(tags, outdated):
    mixing = {change.phrase: change.version for change in changes.CHANGES if change.spares_converged}
    assert bool(changes.why_outdated(tags, mixing)) == outdated


def test_each_change_marks_its_own_kind_of_cell(store, tmp_path):
    (tmp_path / "nets.py").write_text(MODULES)
    net = {"model.width": 4, "data.n_train": 101}
    attention = ROWS | {"model.module": f"{tmp_path / 'nets.py'}:Attention()"}
    expected = [
        (net, "hmc"),
        (net | {"data.n_train": 100}, None),
        (net | {"data.n_train": 51, "data.tasks": 2}, "hmc"),
        (net | {"cell.kind": "crossed"}, "hmc"),
        (net | {"cell.kind": "prior"}, None),
        (net | {"inference.method": "map"}, None),
        (net | {"model.kind": "rff", "model.learn": "noise"}, None),
        (GP | {"model.learn": "noise", "inference.method": "empirical-bayes"}, "empirical Bayes"),
        (GP | {"model.learn": "noise", "inference": {"method": "map", "starts": 2}}, "optimisers"),
        (GP | {"model.learn": "noise", "inference": {"method": "map", "starts": 1}}, None),
        (attention, "the prior variance"),
        (attention | {"cell.kind": "prior"}, "the prior variance"),
        (ROWS | {"model.module": f"{tmp_path / 'nets.py'}:dense"}, None),
        (ROWS | {"model.module": f"{tmp_path / 'nets.py'}:Filters()", "data.dim": 4}, None),
    ]
    arms = {f"arm{number}": settings for number, (settings, _) in enumerate(expected)}
    for (task,), (settings, start) in zip(
        fl.load_sweep({"arms": arms}, store=store).tasks, expected, strict=True
    ):
        reason = changes.why_outdated({}, task.changes)
        assert task.refusal is None and (reason.startswith(start) if start else reason is None), settings


def test_a_gp_is_fitted_once_for_all_widths_and_a_run_with_one_of_them_is_found(store):
    by_hand = fl.run(GP | {"model.width": 8, "inference.draws": 7}, store=store).run_id
    grid = {"model.width": [4, 8], "inference.draws": [7, 9], "seed": [0, 1]}
    study = fl.sweep({"base": ROWS, "arms": {"GP": {"model.kind": "gp"}}, "grid": grid}, store=store)
    assert (study.counts["total"], study.ran, len(study.frame)) == (2, 1, 8)
    assert set(study.frame.query("seed == 0")["run_id"]) == {by_hand}
    assert fl.load_sweep({"base": GP | {"seed": 1}}, store=store).counts["skipped"] == 1


@pytest.mark.parametrize(
    ("base", "option", "is_used"),
    [
        ({"model.kind": "gp"}, "model.weight_scale", False),
        ({"model.kind": "gp", "model.kernel": "network"}, "model.weight_scale", True),
        ({"model.kind": "gp", "model.kernel": "network"}, "model.bias_scale", False),
        ({"model.kind": "rff", "model.activation": "relu"}, "model.bias_scale", True),
        ({"model.kind": "rff"}, "model.bias_scale", False),
        ({"model.kind": "mkl"}, "model.width", False),
        ({"model.kind": "mixture"}, "model.width", True),
        ({"model.kind": "gp"}, "model.noise_prior.width", False),
        ({"model.kind": "gp", "model.learn": "noise"}, "model.noise_prior.width", True),
    ],
)
def test_cells_are_merged_exactly_if_their_models_are_the_same(base, option, is_used, store):
    study = fl.load_sweep({"base": ROWS | base, "grid": {option: [2, 3]}}, store=store)
    assert study.counts["total"] == 1 + is_used
    x, seen = jnp.array([[0.0], [0.3]]), set()
    for value in 2, 3:
        model = prepare(build_config(settings_of(ROWS | base | {option: value}))).method.problem.model
        seen.add((float(model.gram(x, x)[0, 1]), float(model.log_prior())))
    assert len(seen) == 1 + is_used


def test_a_released_cell_is_found_with_a_precision_that_its_method_ignored(store):
    source = {"base": ROWS | {"model.width": 4, "inference": {"method": "sghmc", "precision": "float32"}}}
    (task,) = fl.load_sweep(source, store=store).distinct
    released = build_config(settings_of(task.config) | {"inference.precision": "float32"})
    assert task.config.inference.precision is None and task.aliases == (config_hash(released),)


def test_a_table_that_is_rewritten_during_a_sweep_is_named(store, tmp_path):
    table, rng = tmp_path / "table.csv", np.random.default_rng(0)
    np.savetxt(table, rng.normal(size=(10, 2)), delimiter=",", header="x,y", comments="")
    source = {"base": {"model": {"kind": "rff", "width": 4, "learn": []}, "data.file": str(table)}}
    study = fl.load_sweep(source, store=store)
    table.write_text(table.read_text() + "1,2\n")
    sweep.carry_out(study, store, 0, None, False, False)
    assert study.frame["failure"][0].startswith(f"{table} has changed since the sweep began")
    assert not list(Store(store).search())
    assert fl.sweep(source, store=store).ran == 1


@pytest.mark.parametrize("through_the_environment", [False, True])
def test_a_worker_on_another_machine_will_not_write_to_sqlite(through_the_environment, store):
    (task,) = fl.load_sweep({"base": GP}, store=store).distinct
    server = f"sqlite:///{store / 'mlflow.db'}" if through_the_environment else None
    place = cells.Place("mine", str(store), server, host=f"not-{socket.gethostname()}")
    with pytest.raises(OSError, match=r"SQLite file .* start a tracking server"):
        cells.run_cell(task, place)
    assert not list(Store(store).search())


def test_a_cell_is_listed_under_the_first_sweep_to_use_it_and_a_fit_by_hand_under_none(store):
    def parents(study):
        return [run_of(store, run_id).data.tags.get(PARENT) for run_id in study.frame["run_id"]]

    fl.run(GP, store=store)
    prior = {"cell.kind": "prior", "cell.draws": 2}
    source = BOTH | {"arms": BOTH["arms"] | {"[a](b) `c`": RFF | prior}}
    first = fl.sweep(source, store=store)
    assert parents(first) == [None, first.run_id, first.run_id]
    other = {"title": "other", "base": RFF, "replicates": 2}
    second = fl.sweep(other, store=store)
    assert parents(second) == [first.run_id, second.run_id]

    _, fit, cell = first.frame["run_id"]
    assert run_of(store, fit).info.run_name.startswith("s0-RFF-both-")
    described = run_of(store, cell).data.tags[DESCRIPTION]
    assert f"/runs/{first.run_id}?workflowType=" in described and "[a](b)" not in described
    assert "at arm [a](b) `c`, seed 0." in html.unescape(described)

    as_released(store, fit, cell)
    assert parents(fl.sweep(source, store=store)) == [None, first.run_id, first.run_id]
    assert run_of(store, cell).data.tags[DESCRIPTION] == described
    Store(store).client.delete_run(first.run_id)
    assert parents(fl.sweep(other, store=store)) == [second.run_id] * 2


def test_an_interrupted_sweep_s_run_does_not_seem_to_go_on(store, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(sweep, "run_cell", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fl.sweep({"base": GP}, store=store)
    assert [run.info.status for run in Store(store).search(kind="sweep")] == ["KILLED"]


def test_a_log_gets_plain_lines_while_a_cell_runs(monkeypatch, capsys):
    written, line = threading.Event(), progress.Progress.line
    monkeypatch.setattr(progress, "SHORTEST_PAUSE", 0.01)
    monkeypatch.setattr(progress.Progress, "line", lambda self, _: (line(self, 600), written.set())[0])
    shown = progress.Progress("mine", 10, 3, show=True)
    shown.ran, shown.failed = 2, 1
    with shown:
        assert written.wait(60)
    expected = "mine: 5 of 10 cells finished, 1 failed, after 10 min; roughly 20 min left."
    assert set(capsys.readouterr().err.splitlines()) == {expected}


def test_the_workers_keep_within_the_limits_of_memory_and_cores(monkeypatch):
    monkeypatch.setattr("dask.system.cpu_count", lambda: 8)
    monkeypatch.setattr(sweep, "memory_limit", lambda: 7e9)
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    assert (fl.backend.cores(), sweep.most_workers()) == (8, 3)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert (fl.backend.cores(), sweep.most_workers()) == (2, 2)


def test_no_workers_are_started_for_a_sweep_that_is_known_to_be_brief(store):
    def workers(base, replicates=2):
        return sweep.usual_workers(fl.load_sweep({"base": base}, store=store, replicates=replicates))

    assert workers(RFF) == 0
    assert workers(RFF, 200) == workers(RFF | {"cell.kind": "crossed"}) == sweep.most_workers()


def test_a_resumed_run_keeps_the_version_that_began_it(store, gp_changed):
    old = fl.run(GP, store=store).run_id
    as_released(store, old)
    Store(store).client.set_terminated(old, "KILLED")
    fl.run(resume=old, store=store)
    with pytest.warns(UserWarning, match="GPs differ"):
        fl.load_sweep({"base": GP}, store=store)
