"""A store that the release wrote still opens, predicts, resumes and reports. See `make_store.py`."""

import dataclasses
import json
import runpy
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import fl
import fl.runs  # It turns MLflow's telemetry off, so it comes before MLflow.
from fl.cli.ui import _announce
from fl.config.files import build_config, config_hash, settings_of
from fl.experiment import prepare
from fl.runs.store import Store

HERE = Path(__file__).parent
PROGRAM = runpy.run_path(str(HERE / "program.py"))
HASHES = json.loads((HERE / "hashes.json").read_text("utf-8"))
with tarfile.open(HERE / "format-1.tar.xz") as packed:
    EXPECTED = json.load(packed.extractfile("./expected.json"))
QUICK = ("sampling", "warm-up", "empirical-bayes")
"""The checkpoints that the quick suite resumes. Each of the others compiles one more method."""
ROUNDING = {"rtol": 1e-6, "atol": 1e-6}
"""For numbers that are computed from stored draws, on any processor."""
command = PROGRAM["command"]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    with tarfile.open(HERE / "format-1.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Python has it from 3.11.4.
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def arrays(unpacked):
    with np.load(unpacked / "expected.npz", allow_pickle=False) as file:
        return dict(file)


@pytest.fixture
def client(unpacked, tmp_path, monkeypatch):
    """MLflow's client for a fresh copy of the store, which becomes the working folder."""
    from mlflow import MlflowClient

    monkeypatch.chdir(shutil.copytree(unpacked, tmp_path / "exp [v2]"))
    return MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")


def under(prefix, arrays):
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def features_for(name):
    return PROGRAM["residual"](2, 3) if name == "module" else None


def flat(tree, prefix=""):
    if not isinstance(tree, dict):
        return {prefix: tree}
    return {name: leaf for key in tree for name, leaf in flat(tree[key], f"{prefix}/{key}").items()}


def plain(instance):
    return json.loads(json.dumps(dataclasses.asdict(instance)))


def assert_same(old, new, wording):
    """Numbers may differ by rounding, and any text whose key is not in `wording` may be reworded."""
    now = flat(new)
    for key, value in flat(old).items():
        if isinstance(value, float):
            assert now[key] == pytest.approx(value, rel=1e-5, abs=1e-8), key
        elif key.removeprefix("/") in wording or not isinstance(value, str):
            assert now[key] == value, key


def runs_in(client):
    experiment = client.get_experiment_by_name("fl").experiment_id
    return {run.info.run_id: run for run in client.search_runs([experiment])}


@pytest.mark.parametrize("name", EXPECTED["finished"])
def test_a_run_opens_and_predicts_the_same_numbers(name, client, arrays):
    result, old = fl.load(name, features=features_for(name)), EXPECTED["finished"][name]
    assert (result.run_id, result.metrics) == (old["run_id"], old["metrics"])
    assert list(result.warnings) == old["warnings"]
    assert flat(old["config"]).items() <= flat(plain(result.config)).items()
    assert result.artifacts.is_relative_to(Path.cwd())

    theta = under(f"{name}/theta/", arrays)
    assert result.posterior.theta.keys() == theta.keys()
    for entry, draws in theta.items():
        np.testing.assert_array_equal(result.posterior.theta[entry], draws)

    x = arrays[f"{name}/x"]
    prediction = result.predict(x)
    found = {key: getattr(prediction, key) for key in ("mean", "sd_f", "sd_y")}
    for key, value in (found | {"upper": prediction.quantile(0.975), "gram": result.gram(x)}).items():
        np.testing.assert_allclose(value, arrays[f"{name}/{key}"], err_msg=key, **ROUNDING)


def test_a_table_run_encodes_and_predicts_new_rows_without_its_file(client):
    Path("plants.csv").unlink()
    predictions = command("predict table new.csv")["predictions"]
    for column, values in EXPECTED["predictions"].items():
        np.testing.assert_allclose(predictions[column], values, **ROUNDING)


def test_a_table_run_accepts_its_file_in_a_new_place(client):
    resumed, old = command("train --resume table --data.file plants.csv"), EXPECTED["finished"]["table"]
    assert (resumed["run_id"], resumed["metrics"]) == (old["run_id"], old["metrics"])


def test_a_comparison_gives_the_same_distances(client):
    old, new = EXPECTED["comparison"], command("compare wide narrow rff")
    assert (
        client.get_run(old["run_id"]).data.metrics.keys() <= client.get_run(new["run_id"]).data.metrics.keys()
    )
    for before, now in zip(old["rows"], new["rows"], strict=True):
        assert_same(before, now, wording=("run_id", "name", "method"))


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in EXPECTED["continued"]],
)
def test_a_checkpoint_resumes_and_finishes(name, client, arrays):
    """`wide` and `narrow` had finished, and are extended. The other runs were interrupted."""
    old, before = EXPECTED["continued"][name], runs_in(client)
    (run,) = (run for run in before.values() if run.info.run_name == name)
    assert run.info.status == ("FINISHED" if old["given"] else "KILLED")
    curve = min(key for key in run.data.metrics if key.startswith("trace/"))
    logged = [point.step for point in client.get_metric_history(run.info.run_id, curve)]

    result = fl.run(old["given"], resume=name, progress=False)
    assert result.run_id == run.info.run_id and runs_in(client).keys() == before.keys()
    assert client.get_run(result.run_id).info.status == "FINISHED"
    assert fl.load(name).config == result.config

    # A run that started again would reach the same draws, but it would log its first steps twice.
    steps = [point.step for point in client.get_metric_history(result.run_id, curve)]
    assert sorted(step for step in steps if step <= max(logged)) == sorted(logged)
    assert max(steps) > max(logged)

    kept = under(f"{name}/theta/", arrays)
    for entry, draws in kept.items():
        now = np.asarray(result.posterior.theta[entry])
        earlier = draws.reshape(2, -1, *now.shape[1:])
        np.testing.assert_array_equal(now.reshape(2, -1, *now.shape[1:])[:, : earlier.shape[1]], earlier)

    # What warm-up had decided still holds: the schedule, the rungs and, once it has ended, the step size.
    settled = ["mcmc/draws", "mcmc/effort", "mcmc/rungs", *["mcmc/step_size"] * bool(kept)]
    for key in (key for key in settled if key in old["metrics"]):
        assert result.metrics[key] == pytest.approx(old["metrics"][key], rel=1e-6), key
    if name == "empirical-bayes":
        assert result.metrics["optimiser/loss"] == pytest.approx(old["metrics"]["optimiser/loss"], abs=0.02)

    # New draws differ between processors, so predictions need only agree within their own spread.
    reached = under(f"continued/{name}/", arrays)
    assert (abs(result.predict(reached["x"]).mean - reached["mean"]) < 1.5 * reached["sd_y"]).all()


def test_a_sweep_finds_its_cells_and_runs_none_again(client):
    old, before = EXPECTED["sweep"], runs_in(client)
    study = fl.sweep("widths.toml", progress=False)
    assert (study.counts["ran"], study.counts["skipped"]) == (0, len(old["cells"]))
    assert runs_in(client).keys() - before.keys() <= {study.run_id}
    for cell, now in zip(old["cells"], study.frame.to_dict("records"), strict=True):
        assert {key: now[key] for key in cell} == cell
    (verdict,) = study.verdicts
    assert_same(old["verdicts"][0], plain(verdict), wording=("claim", "verdict"))


@pytest.mark.parametrize("page", ["page.html", "page.md"])
def test_the_stored_sweep_is_reported(page, client):
    (study,) = command(f"report --output {page}")["studies"]
    assert (study["name"], study["run_id"]) == ("widths", EXPECTED["sweep"]["run_id"])
    assert "More features have less error." in Path(page).read_text("utf-8")


def test_stored_runs_gain_their_pages_and_lose_nothing(client, capsys):
    wide, comparison = EXPECTED["finished"]["wide"]["run_id"], EXPECTED["comparison"]["run_id"]
    client.set_tag(wide, "mlflow.note.content", "Keep *this* one.")
    store = Store()
    store.experiment()
    before, files = (
        runs_in(client),
        {path: path.read_bytes() for path in Path("mlruns").rglob("*.*") if path.is_file()},
    )
    _announce(store, "address", "{}")
    assert capsys.readouterr().out.endswith("&viewStateShareKey=fl\n")
    assert store.undescribed("train", "compare", "sweep") == []

    after = runs_in(client)
    notes = {run_id: run.data.tags.pop("mlflow.note.content", None) for run_id, run in after.items()}
    del before[wide].data.tags["mlflow.note.content"]
    assert after.keys() == before.keys() and all(path.read_bytes() == files[path] for path in files)
    for old, new in ((before[run_id], after[run_id]) for run_id in before):
        assert (old.info, old.data.params, old.data.metrics) == (new.info, new.data.params, new.data.metrics)
        assert old.data.tags.items() <= new.data.tags.items()
        assert new.info.status == "FINISHED" or "It has not finished" in notes[new.info.run_id]
    for old in EXPECTED["finished"].values():
        assert f"{old['metrics']['y/log_lik']:#.3g}" in notes[old["run_id"]]
        assert len(after[old["run_id"]].inputs.dataset_inputs) == 1
        assert "gram.png" in {entry.path for entry in client.list_artifacts(old["run_id"])}
    sweep, cells = EXPECTED["sweep"]["run_id"], EXPECTED["sweep"]["cells"]
    assert "More features have less error." in notes[sweep]
    assert {after[cell["run_id"]].data.tags["mlflow.parentRunId"] for cell in cells} == {sweep}
    assert notes[wide].startswith("Keep *this* one.\n\nModel bnn")
    assert f"[wide](#/experiments/1/runs/{wide}?" in notes[comparison]
    assert f"| {EXPECTED['comparison']['rows'][1]['gram_kl']:.3g}&emsp; |" in notes[comparison]


def options_of(name):
    entry = HASHES[name]
    # A recipe may be improved, so the release's own copy of it stands in.
    preset = HERE / "table-gp.toml" if entry.get("preset") == "table-gp" else entry.get("preset")
    return (settings_of(preset) if preset else {}) | entry["options"]


@pytest.mark.parametrize("name", HASHES)
def test_a_config_has_the_hash_that_the_release_gave(name):
    # A new run on a table with no model now has other defaults, and one option asks for the release's.
    general = {"model.table_defaults": False} if name == "table" else {}
    experiment = prepare(build_config(options_of(name) | general), features=features_for(name))
    assert config_hash(experiment.config) == HASHES[name]["hash"]


def test_a_sweep_looks_for_its_cells_under_those_hashes(client):
    """Sweeps resolve configs without fitting them. An empty finished run stands in for each cell."""
    experiment = client.get_experiment_by_name("fl").experiment_id
    for name in (name for name in HASHES if name != "module"):
        tags = {"fl.kind": "cell", "fl.format": "1", "fl.config_hash": HASHES[name]["hash"]}
        run_id = client.create_run(experiment, tags=tags).info.run_id
        client.set_terminated(run_id)
        assert fl.load_sweep({"base": options_of(name)}).frame["run_id"].tolist() == [run_id], name
