"""A sweep's own MLflow run, which holds its tables and figures for `fl report`."""

import dataclasses
import hashlib
import json
import shlex
import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from fl.data.table.spreadsheet import to_csv
from fl.runs import FORMAT
from fl.runs.artifacts import FIGURE_DPI
from fl.runs.provenance import origin
from fl.runs.store import LONGEST_NAME
from fl.runs.tracker import Tracker
from fl.studies.planning.profiles import changes
from fl.studies.planning.spec import SUMMARY
from fl.studies.reporting.descriptions import UNFINISHED, sweep_description
from fl.studies.reporting.wording import caveats
from fl.studies.study import Study

IDENTITY = "fl.sweep"
LEADING = (
    "claim",
    "verdict",
    "case",
    "effect",
    "low",
    "high",
    "expected",
    "replicates",
    "caveats",
    "measure",
)
"""The first columns of verdicts.csv."""


def _write_table(path: Path, frame: pd.DataFrame) -> None:
    columns = [(name, ["" if pd.isna(cell) else str(cell) for cell in frame[name]]) for name in frame.columns]
    path.write_bytes(to_csv(columns))


def _write_figures(folder: Path, study: Study) -> list[dict[str, object]]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    listed = []
    for number, (figure, table, caption) in enumerate(study.figures(), 1):
        figure.savefig(folder / f"{number}.png", dpi=FIGURE_DPI)
        figure.savefig(folder / f"{number}.pdf")
        _write_table(folder / f"{number}.csv", table)
        listed.append(
            {
                "name": f"{folder.name}/{number}",
                "caption": caption,
                "width": round(96 * figure.get_figwidth()),
            }
        )
    return listed


def _verdict_table(verdicts: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.json_normalize([verdict | {"caveats": caveats(verdict)} for verdict in verdicts])
    return table.reindex(columns=list(dict.fromkeys([*LEADING, *table.columns])))


def summary_of(study: Study) -> dict[str, Any]:
    """What the terminal's text, the run's description and the report are written from, less the figures."""
    plan, verdicts = study.plan, [dataclasses.asdict(verdict) for verdict in study.verdicts]
    cells = [{"cell": task.place} | study.records[task.key]._asdict() for task in study.distinct]
    tested = {verdict["claim"] for verdict in verdicts}
    return {
        "format": FORMAT,
        "name": plan.name,
        "profile": plan.profile,
        "flags": " ".join(plan.arguments[1:]),
        "title": f"{plan.name} {plan.fingerprint}" if plan.fingerprint else plan.spec.title,
        **{key: getattr(plan.spec, key) for key in ("question", "notes", "limits")},
        # An answer is about the file's own seeds.
        "answer": plan.spec.answer * (not {"--seed", "--replicates"} & {*plan.arguments}),
        "command": shlex.join(["fl", "sweep", *plan.arguments]) if plan.path else "",
        "changes": changes(plan),
        "left_out": list(dict.fromkeys(h.claim for h in plan.whole.hypotheses if h.claim not in tested)),
        "earlier_rules": "",
        "seeds": plan.design.seeds,
        "counts": study.counts,
        "verdicts": verdicts,
        "rankings": [dataclasses.asdict(standing) for standing in study.rankings],
        "cells": [{name: value for name, value in cell.items() if name != "metrics"} for cell in cells],
    }


def summary_run(study: Study) -> Tracker:
    """The sweep's one run, which is created if it is new. Running a file again finds the same run."""
    plan = study.plan
    identity = hashlib.sha256(plan.identity.encode(errors="replace")).hexdigest()
    study.store.experiment()
    if earlier := next(study.store.tagged(IDENTITY, [identity])):
        return Tracker(study.store, earlier[0])
    words = ["sweep", plan.name * bool(plan.path or plan.spec.title), plan.fingerprint, f"({plan.profile})"]
    name = "".join(filter(str.isprintable, " ".join(filter(None, words))))
    tracker = study.store.start("sweep", name[:LONGEST_NAME], {IDENTITY: identity})
    tracker.describe([UNFINISHED])
    return tracker


def log_summary(study: Study) -> None:
    tracker, summary = summary_run(study), summary_of(study)
    folder = tracker.artifacts
    with tracker.exclusive(), tracker.running():
        _write_table(folder / "cells.csv", study.frame)
        _write_table(folder / "verdicts.csv", _verdict_table(summary["verdicts"]))
        if study.plan.path:
            (folder / "sweep.toml").write_text(study.plan.text, "utf-8")
        summary["figures"] = _write_figures(folder / "figures", study)
        (folder / SUMMARY).write_text(json.dumps(summary, allow_nan=False), "utf-8")
        tracker.log(metrics={f"cells/{name}": count for name, count in study.counts.items()}, tags=origin())
        tracker.describe(sweep_description(summary, tracker.run.info.experiment_id))
    study.run_id, study.artifacts = tracker.run_id, folder
