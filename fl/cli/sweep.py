"""`fl sweep`."""

import contextlib
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from fl.cli.output import print_json
from fl.cli.parsing import Shared, parse
from fl.runs.interpreter import importing
from fl.studies.planning.design import described
from fl.studies.planning.plan import plan
from fl.studies.planning.spec import FULL
from fl.studies.reporting.wording import duration, terminal_text

if TYPE_CHECKING:
    from fl.studies.study import Study

Number = Annotated[int | None, tyro.conf.arg(metavar="N", help_behavior_hint="")]


@dataclass(frozen=True, kw_only=True)
class Sweep(Shared):
    """Run the cells of a sweep file that have not finished, then draw its figures and give its verdicts."""

    file: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="FILE.toml")]
    """A sweep file, or the name of one of fl's studies, such as kernel-recovery."""
    profile: Annotated[str, tyro.conf.arg(metavar="NAME")] = FULL
    """One of the file's profiles, such as quick."""
    workers: Number = None
    """Processes in a local cluster: one per core and 2 GB, or one per GPU. With 0, none is started."""
    scheduler: Annotated[str | None, tyro.conf.arg(metavar="ADDRESS", help_behavior_hint="")] = None
    """Run on an existing Dask cluster."""
    seed: Number = None
    """The first replicate's seed, in place of the file's."""
    replicates: Number = None
    """How many seeds, in place of the file's number."""
    dry_run: tyro.conf.FlagCreatePairsOff[bool] = False
    """Count the cells and estimate their time. Nothing is run or written."""
    run_figures: tyro.conf.FlagCreatePairsOff[bool] = False
    """Also draw each cell's own figures, which takes a few seconds a cell."""
    refresh: tyro.conf.FlagCreatePairsOff[bool] = False
    """Compute again the cells that a version of fl with other results made. Their present runs are kept."""


def forecast(study: "Study", workers: int, refresh: bool = True) -> tuple[dict[str, Any], str]:
    from fl.studies.sweep import time_left, waiting

    counts, left, seconds = study.counts, waiting(study, refresh), time_left(study, workers, refresh)
    counts["skipped"] = counts["total"] - len(left)
    refusals = {described(task.labels): task.refusal for task in left if task.refusal}
    lines = [
        f"{study.plan.name}: {counts['total']:,} cells, {counts['skipped']:,} finished, {len(left):,} to run."
        + f" Roughly {duration(seconds)} on {workers} worker{'s' * (workers != 1)}." * bool(left),
        *(f"will fail at {cell}: {cause}" for cell, cause in refusals.items()),
    ]
    return counts | {"failed": 0, "pending": len(left), "estimated_seconds": round(seconds)}, "\n".join(lines)


def _outcome(study: "Study") -> tuple[dict[str, Any], str]:
    from fl.studies.reporting.summary import summary_of

    summary = summary_of(study)
    failures = [
        {"cell": task.labels | {"seed": task.config.seed}, "run_id": record.run_id, "cause": record.failure}
        for task in study.having("failed")
        for record in [study.records[task.key]]
    ]
    lines = [terminal_text(summary), "", f"Tables and figures: {study.artifacts}"]
    lines.append("`fl report` puts them on one page.")
    own = {
        "run_id": study.run_id,
        "artifacts": str(study.artifacts),
        "failures": failures,
        "verdicts": summary["verdicts"],
    }
    return study.counts | own, "\n".join(lines)


def main(args: list[str]) -> None:
    options = parse(Sweep, args, "fl sweep")
    planned = plan(options.file, options.profile, options.seed, options.replicates)
    with contextlib.redirect_stdout(sys.stderr):
        with importing():
            from fl.studies.sweep import carry_out, check_workers, opened, outdated_notice, usual_workers

        check_workers(options.workers, options.scheduler)
        study = opened(planned, options.store)
        workers = usual_workers(study, options.refresh) if options.workers is None else options.workers
        if options.dry_run:
            content, text = forecast(study, 1 if options.scheduler else max(workers, 1), options.refresh)
        else:
            carry_out(
                study,
                options.store,
                workers,
                options.scheduler,
                options.run_figures,
                show=True,
                refresh=options.refresh,
            )
            content, text = _outcome(study)
    print_json(content) if options.json else print(text, flush=True)
    # The text after a run has its own warning.
    if content["outdated"] and not options.refresh and (options.json or options.dry_run):
        print("\n" + outdated_notice(study, "--refresh"), file=sys.stderr)
    if content["failed"]:
        raise SystemExit(1)
