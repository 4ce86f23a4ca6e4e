"""`fl.run`: fit, evaluate and record."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mlflow.entities import Run

from fl.config import Config
from fl.config.files import Settings, build_config, config_hash, settings_of, with_absolute_paths
from fl.errors import InputError
from fl.experiment import prepare, prior_key, with_default_kind
from fl.inference import Posterior, checked, run_method
from fl.metrics import evaluate
from fl.metrics.downstream import downstream_metrics
from fl.models.flax_function import Module
from fl.runs import artifacts
from fl.runs.bar import Bar
from fl.runs.checkpoints import Cost
from fl.runs.provenance import origin
from fl.runs.request import CHANGEABLE, Request, budgets_of
from fl.runs.result import Result, result_of
from fl.runs.resume import Job, continuation
from fl.runs.signals import Signals
from fl.runs.signature import Signature
from fl.runs.store import Folder, Store, check_name, fresh_name
from fl.runs.stored import write_dataset, write_posterior
from fl.runs.tracker import Tracker
from fl.runs.watcher import TRACE, Watcher


class _Detail(NamedTuple):
    """How much a run shows and logs beside its results."""

    progress: bool
    figures: bool = True
    curve_points: int = 200


def run(
    config: Config | Mapping[str, Any] | str | os.PathLike | None = None,
    *,
    name: str | None = None,
    store: Folder = None,
    resume: str | None = None,
    progress: bool = True,
    features: Module | None = None,
) -> Result:
    """Fit a model and log the run.

    `config` is a `Config`, a TOML file, or a mapping such as {"model.width": 8}. `resume` continues the run
    with that id or name, or "latest"; `config` may then raise its draws. `progress` reports to a terminal.
    `features` is a Flax module to use as the feature map; give it again to resume or load the run.
    """
    given: Config | Settings
    if isinstance(config, Config):
        given = with_default_kind(config, features)
    else:
        given = with_default_kind(settings_of({} if config is None else config), features)
    runs = Store(store)
    if resume is None:
        check_name(name)
        job = _new_job(given if isinstance(given, Config) else build_config(given), features)
        return _begin(runs, job, name or _default_name(job.request.config), {}, _Detail(progress))
    tracker = Tracker(runs, runs.find(resume))
    if name not in (None, tracker.run.info.run_name):
        raise InputError(
            f"--resume cannot change --name ({tracker.run.info.run_name} in the run); leave it out"
        )
    return _continue(tracker, given, features, _Detail(progress))


def run_in_sweep(
    runs: Store, config: Config, begun: Run | None, name: str, tags: Mapping[str, str], figures: bool
) -> Result:
    """Continue the run that has `begun`, or start one. Long curves take longer to log than to sample."""
    detail = _Detail(progress=False, figures=figures, curve_points=8)
    if begun is None:
        return _begin(runs, _new_job(config, None), name, tags, detail)
    return _continue(Tracker(runs, begun), {}, None, detail)


def _begin(runs: Store, job: Job, name: str, tags: Mapping[str, str], detail: _Detail) -> Result:
    tracker = runs.start("train", name, {**job.request.tags(), **tags})
    with tracker.exclusive():
        return _carry_out(job, tracker, detail)


def _continue(tracker: Tracker, given: Config | Settings, features: Module | None, detail: _Detail) -> Result:
    with tracker.exclusive():
        tracker.refresh()
        remaining = continuation(tracker, given, features)
        return _carry_out(remaining, tracker, detail) if remaining else result_of(tracker, features)


def _new_job(config: Config, features: Module | None) -> Job:
    experiment = prepare(with_absolute_paths(config), None, features)
    dataset, files = experiment.dataset, experiment.dataset.source.get("sha256", {})
    module = None if features is None else Signature.of(experiment.method.problem.model, dataset.probes)
    return Job(
        Request(experiment.config, budgets_of(config), dataset.digest(), files, (), module), experiment
    )


def _default_name(config: Config) -> str:
    data = Path(config.data.file).stem if config.data.file else config.data.teacher
    return fresh_name(config.model.kind, config.inference.method, "".join(filter(str.isprintable, data)))


def _carry_out(job: Job, tracker: Tracker, detail: _Detail) -> Result:
    try:
        with Signals() as signals, tracker.running(), Bar(detail.progress) as bar:
            _open_books(job, tracker)
            bar.tell(job.experiment.dataset.notes)
            bar.say("compiling")
            method = job.experiment.method
            with Watcher(tracker, signals, job.cost, detail.curve_points) as watcher:
                progress = run_method(method, job.progress, [watcher, bar])
                bar.say("checking")
                posterior = checked(method.finish(progress))
            result = _write_result(job, tracker, posterior, watcher.cost, bar, detail.figures)
            _close_books(tracker, result, progress.step)
            return result
    except BaseException as error:
        error.add_note(f"To continue: {_resuming(job.request, tracker)}")
        raise


def _resuming(request: Request, tracker: Tracker) -> str:
    store = [] if tracker.store.root == Path.cwd() else [str(tracker.store.root)]
    if request.module:
        where = "".join(f", store={folder!r}" for folder in store)
        return f"fl.run(resume={tracker.run_id!r}, features=module{where})"
    return shlex.join(["fl", "train", "--resume", tracker.run_id, *(store and ["--store", *store])])


def _open_books(job: Job, tracker: Tracker) -> None:
    """Record what is asked for, and withdraw the verdict on any shorter run."""
    dataset, tags, logged = job.experiment.dataset, job.request.tags(), tracker.run.data.params
    params = {name: value for name, value in job.request.params().items() if name not in logged}
    notes = {"notes": " ".join(dataset.notes)} if dataset.notes else {}
    tracker.log(params=params, tags=tags | notes | origin())
    tracker.delete_tags(["converged", "warnings", *(name for name in CHANGEABLE if name not in tags)])
    artifacts.write_config(tracker.artifacts, job.request.config)
    write_dataset(tracker.artifacts, dataset)


def _write_result(
    job: Job, tracker: Tracker, posterior: Posterior, cost: Cost, bar: Bar, figures: bool
) -> Result:
    config, dataset, folder = job.experiment.config, job.experiment.dataset, tracker.artifacts
    (folder / artifacts.OUTCOME).unlink(missing_ok=True)
    write_posterior(folder, posterior, dataset.y_units)
    bar.say("measuring")
    key, tasks = prior_key(config), job.experiment.downstream
    evaluation = evaluate(posterior, dataset, key)
    downstream, doubts = downstream_metrics(posterior, dataset, tasks, key)
    evaluation = replace(evaluation, metrics=evaluation.metrics | downstream)
    artifacts.write_evaluation(folder, posterior, dataset, evaluation)
    warnings = (*posterior.warnings, *evaluation.warnings, *doubts, *job.request.caveats)
    bar.say("drawing")
    try:
        if figures:
            artifacts.write_figures(folder, posterior, dataset, evaluation, tasks)
    except (ValueError, ArithmeticError) as error:
        warnings += (f"The figures could not be drawn, but the numbers stand: {error}",)
    metrics = evaluation.metrics | {f"cost/{name}": value for name, value in cost._asdict().items()}
    artifacts.write_outcome(folder, config_hash(config), metrics, warnings)
    name = tracker.run.info.run_name
    return Result(tracker.run_id, name, config, dataset, posterior, metrics, warnings, folder)


def _close_books(tracker: Tracker, result: Result, step: int) -> None:
    """A metric's latest value is the one at the highest step, so an extension's replace the earlier ones."""
    earlier = (key for key in tracker.run.data.metrics if not key.startswith(TRACE))
    tracker.delete_metrics(key for key in earlier if key not in result.metrics)
    warnings = {"warnings": " ".join(result.warnings)} if result.warnings else {}
    converged = str(bool(result.posterior.converged)).lower()
    tracker.log(metrics=result.metrics, tags={"converged": converged, **warnings}, step=step)
