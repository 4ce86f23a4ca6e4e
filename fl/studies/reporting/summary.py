"""A sweep's own MLflow run, which holds its tables and figures for `fl report`."""

import dataclasses
import hashlib
import json
import shlex
import shutil
from pathlib import Path

import pandas as pd

from fl.data.table.spreadsheet import to_csv
from fl.runs import FORMAT
from fl.runs.artifacts import FIGURE_DPI
from fl.runs.provenance import origin
from fl.runs.store import LONGEST_NAME
from fl.runs.tracker import Tracker
from fl.studies.planning.spec import SUMMARY
from fl.studies.study import Study

IDENTITY = "fl.sweep"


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


def summary_run(study: Study) -> Tracker:
    """The sweep's one run, which is created if it is new. Running a file again finds the same run."""
    identity = hashlib.sha256(study.plan.identity.encode(errors="replace")).hexdigest()
    study.store.experiment()
    if earlier := next(study.store.tagged(IDENTITY, [identity])):
        return Tracker(study.store, earlier[0])
    name = "".join(filter(str.isprintable, f"sweep {study.plan.name} ({study.plan.profile})"))
    return study.store.start("sweep", name[:LONGEST_NAME], {IDENTITY: identity})


def log_summary(study: Study) -> None:
    plan, tracker = study.plan, summary_run(study)
    folder, verdicts = tracker.artifacts, [dataclasses.asdict(verdict) for verdict in study.verdicts]
    cells = [{"cell": task.place} | study.records[task.key]._asdict() for task in study.distinct]
    with tracker.exclusive(), tracker.running():
        _write_table(folder / "cells.csv", study.frame)
        _write_table(folder / "verdicts.csv", pd.json_normalize(verdicts))
        if plan.path:
            (folder / "sweep.toml").write_text(plan.text, "utf-8")
        summary = {
            "format": FORMAT,
            "name": plan.name,
            "profile": plan.profile,
            "flags": " ".join(plan.arguments[1:]),
            **{key: getattr(plan.spec, key) for key in ("title", "question", "notes", "limits")},
            # An answer is about the file's own seeds.
            "answer": plan.spec.answer * (not {"--seed", "--replicates"} & {*plan.arguments}),
            "command": shlex.join(["fl", "sweep", *plan.arguments]) if plan.path else "",
            "seeds": plan.design.seeds,
            "counts": study.counts,
            "verdicts": verdicts,
            "rankings": [dataclasses.asdict(standing) for standing in study.rankings],
            "figures": _write_figures(folder / "figures", study),
            "cells": [{name: value for name, value in cell.items() if name != "metrics"} for cell in cells],
        }
        (folder / SUMMARY).write_text(json.dumps(summary, allow_nan=False), "utf-8")
        tracker.log(metrics={f"cells/{name}": count for name, count in study.counts.items()}, tags=origin())
    study.run_id, study.artifacts = tracker.run_id, folder
