"""What a sweep's run and the report say, on made-up cells."""

import csv
import json
import re
from pathlib import Path

import pytest

import fl
from fl.runs.links import remember_port
from fl.runs.store import Store
from fl.runs.tracker import DESCRIPTION, LONGEST_VALUE
from fl.studies.analysis.results import Record
from fl.studies.planning.files import studies
from fl.studies.planning.plan import plan
from fl.studies.planning.profiles import changes
from fl.studies.reporting import summary
from fl.studies.reporting.report import report
from fl.studies.reporting.wording import terminal_text, warnings

BASE = {"model.kind": "gp", "data.n_train": 5}
CLAIM = {
    "claim": "*Short* is worse.",
    "metric": "f/error",
    "contrast": {"arm": ["a", "b"]},
    "expect": "above",
}
SWEEP = {
    "base": BASE,
    "arms": {"a": {"model.lengthscale": 0.1}, "b": {}},
    "replicates": 10,
    "hypotheses": [CLAIM],
    "rankings": [{"when": "Always", "metric": "f/error"}],
}


@pytest.fixture
def made_up(store, monkeypatch):
    monkeypatch.setattr(summary, "_write_figures", lambda *_: [])

    def of(source, profile="full", **first):
        """`first` changes the first cell's record."""
        study = fl.load_sweep(source, store=store, profile=profile)
        for number, task in enumerate(study.distinct):
            metrics = {"f/error": 1 / (1 + number), "oracle/f/error": 1, "hyper/lengthscale": 1 + number}
            record = Record("finished", f"{number:032x}", True, 1.0, None, metrics)
            study.records[task.key] = record if number else record._replace(**first)
        summary.log_summary(study)
        return study

    return of


def description(store, run_id):
    return Store(store).client.get_run(run_id).data.tags[DESCRIPTION]


def test_untitled_mappings_are_separate_studies_and_a_titled_one_is_brought_up_to_date(made_up, store):
    other = SWEEP | {"base": BASE | {"data.noise": 0.3}}
    first, second, again = (made_up(source).run_id for source in (SWEEP, other, SWEEP))
    assert first == again != second
    assert len({study["heading"] for study in report(store=store).studies}) == 2
    assert made_up(SWEEP | {"title": "t"}).run_id == made_up(other | {"title": "t"}).run_id
    assert plan({"title": "mismatch"}).identity != plan("mismatch").identity


def test_the_terminal_the_description_and_the_report_give_the_same_warnings(made_up, store):
    study = made_up(SWEEP | {"title": "[t](u)"}, converged=False, outdated="its prior has changed")
    said = warnings(summary.summary_of(study))
    assert said[:2] == [
        "1 of 20 cells did not converge.",
        "1 of 1 verdict cannot be given, since cells did not converge.",
    ]
    assert "its prior has changed" in said[2]
    note, page = description(store, study.run_id), report(store=store).path.read_text("utf-8")
    for text in terminal_text(summary.summary_of(study)), "".join(note.splitlines()[:2]), page:
        assert all(warning in text for warning in said)
    assert note.startswith("**&#91;t&#93;(u).** Verdicts: 0 supported, 0 refuted, 1 undecided.")
    assert f"/runs/{0:032x}?workflowType=machine_learning)" in note and "*Short*" not in note
    assert "Outdated cells (1)" in page and "It mixes 1 outdated cell with current ones" in page
    header, row = csv.reader((study.artifacts / "verdicts.csv").read_text("utf-8-sig").splitlines())
    assert (header[:2], row[:2]) == (["claim", "verdict"], [CLAIM["claim"], "undecided"])


def test_a_long_description_ends_at_a_whole_claim(made_up, store):
    claims = [CLAIM | {"claim": f"Claim {number}."} for number in range(80)]
    note = description(store, made_up(SWEEP | {"hypotheses": claims}).run_id)
    assert LONGEST_VALUE / 2 < len(note) <= LONGEST_VALUE
    assert note.endswith("\n\nThe rest is in verdicts.csv, under Artifacts.")


def test_reports_share_one_run_and_link_to_where_the_store_is_served(made_up, store):
    study, first = made_up(SWEEP), report(store=store)
    remember_port(Store(store), 5071)
    second = report(store=store)
    assert [run.info.run_id for run in Store(store).search(kind="report")] == [first.run_id]
    links = re.findall(r'href="(http[^"]*)"', second.path.read_text("utf-8"))
    form = (
        r"http://127\.0\.0\.1:5071/#/experiments/\d+/runs/\w{32}(/artifacts)?\?workflowType=machine_learning"
    )
    assert len(links) == 21 and all(re.fullmatch(form, link) for link in links)
    assert f"/runs/{study.run_id}?workflowType=machine_learning)" in description(store, second.run_id)


def test_a_quick_report_describes_the_cells_that_ran(made_up, store):
    made_up("mismatch", "quick")
    page = report(store=store).path.read_text("utf-8")
    assert "100 rows" not in page
    assert (
        "it has 2 replicates, not 12; it has 4 settings, not 18; data.n_train is 20 in place of 100" in page
    )
    assert "teacher is only rough, short-long. It leaves out 1 claim." in page
    assert "<li>On a smoother teacher, the learned lengthscale is longer" in page


def test_a_profile_keeps_the_notes_only_if_it_keeps_the_design():
    source = SWEEP | {
        "notes": "n",
        "profiles": {"more": {"replicates": 30}, "own": {"arms": {"a": {}, "b": {}}}},
    }
    more, own = plan(source, "more"), plan(source, "own")
    assert (more.spec.notes, changes(more)) == ("n", ["it has 30 replicates, not 10"])
    assert (own.spec.notes, changes(own)) == ("", ["it defines its own arms"])


@pytest.mark.parametrize("name", studies())
def test_a_claim_can_be_read_without_the_one_before_it(name):
    leaning = re.compile(r"(\(\d\) )?(It|Its|They|That|There a|So|Nor|And|Yet|Both|When it)\b")
    assert [each.claim for each in plan(name).spec.hypotheses if leaning.match(each.claim)] == []


def test_an_earlier_summary_opens_says_its_rules_and_loses_its_unconverged_verdicts(made_up, store):
    path = made_up(SWEEP, converged=False).artifacts / "study.json"
    new = {"earlier_rules", "changes", "left_out", "withheld", "outdated", "outdated_because"}
    old = json.loads(path.read_bytes(), object_hook=lambda d: {k: d[k] for k in d.keys() - new})
    old["verdicts"][0] |= {"verdict": "supported", "note": ""}
    path.write_text(json.dumps(old))
    for name in "page.html", "page.md":
        written = report(store=store, output=Path(store) / name)
        assert "An earlier version of fl made these intervals." in written.path.read_text("utf-8")
        assert written.studies[0]["verdicts"][0]["verdict"] == "undecided"
