"""`fl.calibrate`: fit many planted problems, and judge the method by the ranks of the planted values."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fl.config import Config
from fl.config.files import Settings, build_config, flag, settings_of
from fl.config.references import short
from fl.config.table_defaults import has_table_defaults
from fl.errors import InputError
from fl.inference import Method
from fl.metrics.planted import RANK
from fl.models import ModelSpec
from fl.plots.ranks import rank_figure
from fl.runs import FORMAT, artifacts
from fl.runs.objects import handed_over
from fl.runs.store import Folder, check_name
from fl.studies.analysis.ranks import Judgement, judge
from fl.studies.analysis.uniformity import Uniformity
from fl.studies.execution.cluster import Scheduler
from fl.studies.planning.plan import plan
from fl.studies.study import Study
from fl.studies.sweep import check_workers, opened, run_cells

PROBLEMS = 50


@dataclass(frozen=True)
class Calibration:
    """What `fl.calibrate` found.

    Examples
    --------
    >>> found = fl.calibrate({"model.kind": "gp", "data.n_train": 5}, problems=3, progress=False)
    >>> found.verdict, list(found.ranks.columns)
    ('undecided', ['seed', 'run_id', 'converged', 'f_edge', 'f_middle'])
    """

    verdict: str
    """`passed`, `failed` or `undecided`."""
    summary: str
    """The verdict in sentences, with its reason."""
    tests: list[Uniformity] = field(repr=False)
    """For each quantity, the `shift` and `spread` of its ranks' normal scores, and a `p_value`."""
    failures: list[str]
    """The quantities whose ranks are not uniform."""
    ranks: pd.DataFrame = field(repr=False)
    """A row for each problem that was fitted."""
    study: Study = field(repr=False)
    """The fits, as the cells of a sweep."""
    run_id: str
    artifacts: Path
    """The folder of `ranks.png`, `ranks.csv` and `calibration.json`."""


def planted_study(settings: Settings, problems: int, store: Folder) -> Study:
    """A sweep of one point, whose replicates are the problems."""
    for name in (name for name in ("seeds.teacher", "seeds.sampler") if settings.get(name) is not None):
        raise InputError(f"{flag(name)} would make the problems depend on each other; use --seed")
    if not 2 <= problems <= 100_000:
        raise InputError(f"--problems {problems}: should be from 2 to 100,000")
    base = {name: value for name, value in settings.items() if value is not None} | {"data.planted": True}
    # It judges the model that `fl train` would fit, and a sweep must ask for a table's defaults.
    config = build_config(base)
    base |= {"model.table_defaults": True} if has_table_defaults(config.model, config.data.file) else {}
    return opened(plan({"title": "calibration", "base": base, "replicates": problems}), store)


def _ranks(study: Study) -> pd.DataFrame:
    fitted = study.frame.query("status == 'finished'")
    names = {column: column.removeprefix(RANK) for column in sorted(fitted) if column.startswith(RANK)}
    return fitted[["seed", "run_id", "converged", *names]].rename(columns=names).reset_index(drop=True)


def _log(study: Study, table: pd.DataFrame, name: str | None) -> tuple[Judgement, str, Path]:
    config, converged = study.distinct[0].config, table["converged"].to_numpy(bool)
    ranks = {quantity: table[quantity].to_numpy(float) for quantity in table.columns[3:]}
    judgement = judge(ranks, converged, len(study.distinct) - len(table))
    fit = f"{short(config.model.kind)} by {short(config.inference.method)}"
    tracker = study.store.start(
        "calibration", name, {"verdict": judgement.verdict, "mlflow.note.content": judgement.summary}
    )
    with tracker.running():
        folder, tests = tracker.artifacts, [test._asdict() for test in judgement.tests]
        artifacts.write_config(folder, config)
        table.to_csv(folder / "ranks.csv", index=False)
        content = {"format": FORMAT, **judgement._asdict(), "tests": tests}
        (folder / "calibration.json").write_text(json.dumps(content, indent=2), "utf-8")
        if ranks:
            title = f"{fit}, on {len(table)} planted problems: {judgement.verdict}"
            rank_figure(ranks, converged, judgement.failures, title).savefig(folder / "ranks.png")
        numbers = {
            f"{key}/{test['quantity']}": test[key] for test in tests for key in ("shift", "spread", "p_value")
        }
        params = {"model.kind": config.model.kind, "inference.method": config.inference.method}
        tracker.log(
            params | {"problems": len(study.distinct)}, numbers | {"converged": float(np.sum(converged))}
        )
    return judgement, tracker.run_id, folder


def judged(study: Study, name: str | None = None) -> Calibration:
    """Log the verdict on the problems that have been fitted."""
    if not study.having("finished"):
        raise InputError(
            f"no planted problem could be fitted: {study.records[study.distinct[0].key].failure}"
        )
    table = _ranks(study)
    judgement, run_id, folder = _log(study, table, name)
    return Calibration(*judgement, table, study, run_id, folder)


def calibrate(
    config: Config | Mapping[str, Any] | str | os.PathLike | None = None,
    *,
    model: ModelSpec | None = None,
    data: Any = None,
    method: Method | None = None,
    problems: int = PROBLEMS,
    name: str | None = None,
    store: Folder = None,
    workers: int = 0,
    scheduler: Scheduler = None,
    progress: bool = True,
) -> Calibration:
    """Check that a method gives the model's posterior, on problems whose right answer is known.

    Each problem draws θ* from the prior and y given θ*, at the data's inputs. The rank of any function of θ*
    among a correct method's draws is then uniform. Those that the store holds are not fitted again.

    Parameters
    ----------
    config, model, data, method
        As in `fl.run`. Objects of your own must be named in the config, as file.py:name.
    problems
        How many to plant. Their seeds count up from the config's.
    name
        A name for the calibration's own run.
    store, workers, scheduler, progress
        As in `fl.sweep`.

    Examples
    --------
    >>> model, data = fl.models.GP(learn="variance"), fl.data.GPTeacher(n_train=3)
    >>> method = fl.inference.MAP(starts=1)
    >>> found = fl.calibrate(model=model, data=data, method=method, problems=8, progress=False)
    >>> found.verdict  # A point estimate is no posterior.
    'failed'
    """
    check_name(name)
    check_workers(workers, scheduler)
    given = config if isinstance(config, Config) else settings_of({} if config is None else config)
    given, objects = handed_over(given, model=model, data=data, inference=method)
    if objects:
        raise InputError(
            f"{flag(next(iter(objects)))} is only in memory, so the store could not tell its fits from "
            "others; name a table, or your object as file.py:name"
        )
    study = planted_study(settings_of(given), problems, store)
    run_cells(study, store, workers, scheduler, False, progress)
    return judged(study, name)
