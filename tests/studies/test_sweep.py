"""Sweeps in this process, from the command line to the report."""

import csv
import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import fl
from fl.cli import main
from fl.inference.collapsed.hmc import HMC
from fl.runs import artifacts
from fl.runs.store import Store
from fl.studies.planning.files import studies
from fl.studies.reporting import summary

BASE = {"model.kind": "rff", "model.width": 4, "data.n_train": 9, "data.n_test": 5}
FILE = """
title = "<script>alert(1)</script> | [a](b)"
[base]
model = {{ kind = "rff", width = 4 }}
data = {{ n_train = 9, n_test = 5 }}
[arms]
"=1+1 $\\\\x$" = {{}}
{more}
[grid]
"model.lengthscale" = [0.5, 1]
seed = {seeds}
[[hypotheses]]
claim = "<b>less</b>"
metric = "f/error"
slope = "model.lengthscale"
expect = "below"
"""


@pytest.fixture
def command(store, capsys):
    def call(*args, status=0):
        try:
            main([*map(str, args), "--store", str(store), "--json"])
        except SystemExit as stop:
            assert stop.code == status
        else:
            assert status == 0
        out, err = capsys.readouterr()
        return json.loads(out) if out else err

    return call


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(summary, "_write_figures", lambda *_: [])
    monkeypatch.setattr(artifacts, "write_figures", lambda *_: None)


def counts(outcome):
    return [outcome[name] for name in ("total", "ran", "skipped", "failed")]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_a_file_runs_once_then_only_what_was_added_and_a_failure_spares_the_rest(
    command, store, tmp_path, capsys
):
    file = tmp_path / "mine.toml"
    file.write_text(FILE.format(seeds=[0], more=""))
    forecast = command("sweep", file, "--dry-run")
    assert (forecast["total"], forecast["pending"]) == (2, 2) and forecast["estimated_seconds"] > 0
    assert not list(Store(store).search())
    assert counts(command("sweep", file, "--workers", 0)) == [2, 2, 0, 0]

    broken = 'refused = { inference.method = "vi", model.kind = "average" }\nsingular = { model.noise = 0 }'
    file.write_text(FILE.format(seeds=[0, 1], more=broken))
    outcome = command("sweep", file, "--workers", 0, status=1)
    assert counts(outcome) == [12, 2, 2, 8]
    for failure in outcome["failures"]:
        run = Store(store).client.get_run(failure["run_id"])
        assert (run.info.status, run.data.tags["failure"]) == ("FAILED", failure["cause"])
        assert ("singular" if failure["cell"]["arm"] == "singular" else "cannot fit") in failure["cause"]
    assert [len(list(Store(store).search(kind=kind))) for kind in ("train", "cell", "sweep")] == [4, 8, 1]

    folder = Path(outcome["artifacts"])
    assert (folder / "figures" / "1.pdf").read_bytes().startswith(b"%PDF")
    cells, curve = (list(csv.DictReader((folder / name).open())) for name in ("cells.csv", "figures/1.csv"))
    assert cells[0]["arm"] == curve[0]["arm"] == "'=1+1 $\\x$"
    assert float(curve[0]["mean"]) == pytest.approx(np.prod([float(c["f/error"]) for c in cells[:2]]) ** 0.5)

    written = command("report")
    page = Page(written["report"])
    assert "<script>alert(1)</script>" in page.text and "<b>less</b>" in page.text and "singular" in page.text
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    assert {attrs["src"][:14] for tag, attrs in page.tags if tag == "img"} == {"data:image/png"}
    links = " ".join(attrs["href"] for tag, attrs in page.tags if tag == "a")
    assert all(f"/runs/{cell['run_id']}" in links for cell in cells)
    assert [file.path for file in Store(store).client.list_artifacts(written["run_id"])] == ["report.html"]
    command("report", "mine", "--output", tmp_path / "found.md")
    assert r"## \<script\>alert(1)\</script\> \| [a\](b)" in (tmp_path / "found.md").read_text("utf-8")
    assert (tmp_path / "found" / "mine-1.png").exists()
    before = (tmp_path / "found.md").read_text("utf-8")
    main(["report", "mine", "--output", str(tmp_path / "found.md"), "--store", str(tmp_path / "empty")])
    assert (tmp_path / "found.md").read_text("utf-8") == before
    capsys.readouterr()
    assert "did you mean mine?" in command("report", "mien", status=2)


def test_cells_are_found_by_their_resolved_config_and_measured_again_without_refitting(store, undrawn):
    alone = fl.run(BASE | {"seed": 1}, store=store)
    spelt_out = {"model.lengthscale": 0.5, "model.noise": 0.1, "inference.method": "exact"}
    study = fl.sweep({"base": BASE, "replicates": 2, "arms": {"bare": {}, "spelt": spelt_out}}, store=store)
    assert counts(study.counts) == [2, 1, 1, 0]
    assert study.frame.query("seed == 1")["run_id"].tolist() == [alone.run_id] * 2
    assert study.frame["f/error"][1] == alone.metrics["f/error"]

    study.measure("trace", lambda result: np.trace(result.gram([0.0, 1.0])))
    again = fl.load_sweep({"base": BASE, "replicates": 2}, store=store).frame
    assert again["user/trace"][1] == pytest.approx(np.trace(alone.gram([0.0, 1.0])))


def test_a_changed_table_is_a_new_cell(store, undrawn, tmp_path):
    table, rng = tmp_path / "table.csv", np.random.default_rng(0)
    source = {"base": {"model": {"kind": "rff", "width": 4, "learn": []}, "data.file": str(table)}}
    ran = []
    for changed in True, False, True:
        if changed:
            np.savetxt(table, rng.normal(size=(10, 2)), delimiter=",", header="x,y", comments="")
        ran.append(fl.sweep(source, store=store).ran)
    assert ran == [1, 0, 1]


def test_an_interrupted_cell_goes_on_from_its_checkpoint(store, undrawn, monkeypatch):
    inference = {"chains": 2, "warmup": 12, "draws": 12}
    source = {"base": BASE | {"model.learn": "variance", "inference": inference}}
    sample, starts = HMC.sample, []

    def watched(self, progress, count):
        starts.append(progress.step)
        if starts.count(12) == 1 and progress.step == 12:
            raise KeyboardInterrupt
        return sample(self, progress, count)

    monkeypatch.setattr(HMC, "sample", watched)
    with pytest.raises(KeyboardInterrupt):
        fl.sweep(source, store=store)
    assert fl.load_sweep(source, store=store).frame["status"].tolist() == ["pending"]
    study = fl.sweep(source, store=store)
    assert (starts.count(0), len(list(Store(store).search())), study.counts["unconverged"]) == (1, 1, 1)
    assert (
        study.frame["mcmc/log_evidence"][0]
        == fl.run(source["base"], store=store).metrics["mcmc/log_evidence"]
    )


def test_a_worker_turns_telemetry_off_before_it_loads_mlflow():
    code = (
        "import os, sys\n"
        "class Watch:\n"
        "    def find_spec(self, name, *_):\n"
        "        if name == 'mlflow': os._exit(0 if os.environ.get('MLFLOW_DISABLE_TELEMETRY') else 1)\n"
        "del os.environ['MLFLOW_DISABLE_TELEMETRY']\n"
        "sys.meta_path.insert(0, Watch())\n"
        "import fl.studies.execution.cells\n"
        "sys.exit(1)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0


IN_CI = {"model-average", "prior-kernel", "eb-vs-kf", "learning-curves"}
"""Between them, these have every kind of cell, hypothesis and figure."""


@pytest.mark.parametrize(
    "name", [n if n in IN_CI else pytest.param(n, marks=pytest.mark.slow) for n in studies()]
)
def test_a_quick_study_gives_a_number_for_each_of_its_claims(name, command):
    outcome = command("sweep", name, "--profile", "quick", "--workers", 0)
    assert outcome["ran"] == outcome["total"] and outcome["verdicts"]
    assert [
        v["claim"] for v in outcome["verdicts"] if v["replicates"] < 2 or v["verdict"] != "undecided"
    ] == []
    assert list(Path(outcome["artifacts"]).glob("figures/*.pdf"))
