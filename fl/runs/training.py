"""`fl.run`: fit, evaluate and record."""

import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mlflow.entities import Run

from fl.config import Config
from fl.config.adapters.method import idle_flags
from fl.config.files import Settings, build_config, config_hash, settings_of, with_absolute_paths
from fl.config.references import CODE, short
from fl.config.sources import refuse_reentry
from fl.config.user_code import HANDED_AS, Code, explained
from fl.config.wording import in_flags
from fl.errors import CodeError, InputError
from fl.experiment import prepare, prior_key, with_default_kind
from fl.inference import Method, Posterior, checked, run_method
from fl.metrics import evaluate
from fl.metrics.downstream import downstream_metrics
from fl.models import ModelSpec
from fl.models.flax_function import FlaxModule
from fl.runs import artifacts, checkpoints
from fl.runs.bar import Bar
from fl.runs.checkpoints import Cost
from fl.runs.objects import Metrics, handed_over
from fl.runs.provenance import origin
from fl.runs.request import CHANGEABLE, FIT_HASH, HASH, Request, budgets_of
from fl.runs.result import Result, result_of
from fl.runs.resume import Job, continuation
from fl.runs.signals import Signals
from fl.runs.signature import Signature, is_own
from fl.runs.store import Folder, Store, check_name, fresh_name
from fl.runs.stored import write_dataset, write_posterior
from fl.runs.tracker import Tracker
from fl.runs.user_metrics import metric_functions, user_metrics
from fl.runs.watcher import TRACE, Watcher


class _Detail(NamedTuple):
    """How much a run shows and logs beside its results."""

    progress: bool
    figures: bool = True
    curve_points: int = 200
    needs_metrics: bool = False
    """Whether the run fails if a metric of the user's own does."""


def run(
    config: Config | Mapping[str, Any] | str | os.PathLike | None = None,
    *,
    name: str | None = None,
    store: Folder = None,
    resume: str | None = None,
    progress: bool = True,
    features: FlaxModule | None = None,
    model: ModelSpec | None = None,
    data: Any = None,
    method: Method | None = None,
    metrics: Metrics | None = None,
    seed: int | None = None,
    import_code: bool = False,
) -> Result:
    """Fit a model, measure it, and log the run to MLflow with its figures and checkpoints.

    Parameters
    ----------
    config
        A `Config`, a TOML file, or a mapping such as `{"model.width": 8}`.
    name
        A name to find the run by.
    store
        The folder of mlflow.db and mlruns/; the working folder unless given.
    resume
        Continue the run with this id or name, or "latest". Its draws may then be raised. fl stores no code,
        so hand back any objects of your own.
    progress
        Report to a terminal.
    features
        A Flax module to use as the feature map.
    model, method
        The objects that `fl.fit` takes, in place of those sections of the config.
    data
        Arrays `(x, y)` or `(x, y, x_test, y_test)`, which are used as they are; a teacher of `fl.data`, or a
        function to be one; or a `TableFile`.
    metrics
        Functions from a `Result` to a number, or to a dict of numbers. Each is logged as `user/NAME`.
    seed
        It seeds every random stream.
    import_code
        When resuming, import the files and modules that the stored run names. That runs them.

    Examples
    --------
    >>> def peak(result):
    ...     return result.predict([0.0]).mean.item()
    >>> x = np.linspace(-2, 2, 20)
    >>> result = fl.run(model=fl.models.GP(noise=0.01), data=(x, np.cos(x)), metrics=[peak], progress=False)
    >>> round(result.metrics["user/peak"], 2)
    1.0
    """
    refuse_reentry()
    given = config if isinstance(config, Config) else settings_of({} if config is None else config)
    given, objects = handed_over(given, metrics, seed, model=model, data=data, inference=method)
    given = with_default_kind(given, features)  # type: ignore[type-var]
    objects |= {} if features is None else {"model.module": features}
    runs = Store(store)
    if resume is None:
        check_name(name)
        asked = given if isinstance(given, Config) else build_config(given)
        job = _new_job(asked, Code.named_in(settings_of(asked), objects))
        return _begin(runs, job, name or _default_name(job.request.config), {}, _Detail(progress))
    tracker = Tracker(runs, runs.find(resume))
    if name not in (None, tracker.run.info.run_name):
        raise InputError(
            f"--resume cannot change --name ({tracker.run.info.run_name} in the run); leave it out"
        )
    return _continue(
        tracker, given, Code.named_in(settings_of(given), objects, import_code), _Detail(progress)
    )


def run_in_sweep(
    runs: Store,
    config: Config,
    begun: Run | None,
    name: str,
    tags: Mapping[str, str],
    figures: bool,
    code: Code | None = None,
) -> Result:
    """Continue the run that has `begun`, or start one. Long curves take longer to log than to sample."""
    detail = _Detail(progress=False, figures=figures, curve_points=8, needs_metrics=True)
    settings = settings_of(config)
    code = code or Code.named_in(settings)
    if begun is None:
        return _begin(runs, _with_earlier_fit(runs, _new_job(config, code)), name, tags, detail)
    return _continue(Tracker(runs, begun), {option: settings[option] for option in CODE}, code, detail)


def _with_earlier_fit(runs: Store, job: Job) -> Job:
    """A cell that differs from another in its metrics alone starts from that one's checkpoint."""
    if not job.request.config.metrics:
        return job
    for earlier in (
        run for tag in (FIT_HASH, HASH) for run in next(runs.tagged(tag, [job.request.fit_hash]))
    ):
        same = (
            earlier.data.tags.get("fl.data_digest") == job.request.digest and earlier.info.status != "RUNNING"
        )
        if saved := same and checkpoints.restore(Tracker(runs, earlier).checkpoints, job.experiment.method):
            return job._replace(progress=saved[0], cost=saved[1])
    return job


def _begin(runs: Store, job: Job, name: str, tags: Mapping[str, str], detail: _Detail) -> Result:
    functions = metric_functions(job.request.config, job.code)
    tracker = runs.start("train", name, {**job.request.tags(), **tags})
    with tracker.exclusive():
        return _carry_out(job, functions, tracker, detail)


def _continue(tracker: Tracker, given: Config | Settings, code: Code, detail: _Detail) -> Result:
    with tracker.exclusive():
        tracker.refresh()
        with explained():
            job = continuation(tracker, given, code)
        if job is None:
            return result_of(tracker, code, Request.of(tracker.run).moved_to(settings_of(given)))
        return _carry_out(job, metric_functions(job.request.config, code), tracker, detail)


@explained()
def _new_job(config: Config, code: Code) -> Job:
    experiment = prepare(with_absolute_paths(config), code=code)
    resolved, dataset, model = experiment.config, experiment.dataset, experiment.method.problem.model
    signature = Signature.of(model, dataset.probes) if is_own(resolved.model) else None
    files = dataset.source.get("sha256", {})
    request = Request(
        resolved, budgets_of(config), dataset.digest(), files, (), signature, code.digests(resolved)
    )
    return Job(request, experiment, code)


def _default_name(config: Config) -> str:
    data = Path(config.data.file).stem.strip("<>") if config.data.file else short(config.data.teacher)
    return fresh_name(
        short(config.model.kind), short(config.inference.method), "".join(filter(str.isprintable, data))
    )


def _carry_out(job: Job, functions: Mapping[str, Callable], tracker: Tracker, detail: _Detail) -> Result:
    try:
        with Signals() as signals, tracker.running(), explained(), Bar(detail.progress) as bar:
            _open_books(job, tracker)
            bar.tell(job.experiment.dataset.notes)
            bar.say("compiling")
            method = job.experiment.method
            with Watcher(tracker, signals, job.cost, detail.curve_points) as watcher:
                progress = run_method(method, job.progress, [watcher, bar])
                bar.say("checking")
                posterior = checked(method.finish(progress))
            result = _measured(job, tracker, posterior, watcher.cost, bar, detail.figures)
            own, failures = user_metrics(result, functions)
            if failures and detail.needs_metrics:
                raise CodeError(" ".join(failures))
            result = replace(result, metrics=result.metrics | own, warnings=(*result.warnings, *failures))
            _close_books(tracker, result, progress.step)
            return result
    except BaseException as error:
        error.add_note(f"To continue: {_resuming(job, tracker)}")
        raise


def _resuming(job: Job, tracker: Tracker) -> str:
    store = [] if tracker.store.root == Path.cwd() else [str(tracker.store.root)]
    handed = [option for option in job.code.objects if option != "data.file"]
    if handed:
        words = (
            "features=module"
            if option == "model.module"
            else f"{HANDED_AS.get(option.partition('.')[0], 'metrics')}=…"
            for option in handed
        )
        more = [
            *dict.fromkeys(words),
            *["import_code=True"] * bool(job.request.code),
            *(f"store={f!r}" for f in store),
        ]
        return f"fl.run(resume={tracker.run_id!r}, {', '.join(more)})"
    code = ["--import-code"] * bool(job.request.code)
    return shlex.join(["fl", "train", "--resume", tracker.run_id, *code, *(store and ["--store", *store])])


def _open_books(job: Job, tracker: Tracker) -> None:
    """Record what is asked for, and withdraw the verdict on any shorter run."""
    dataset, tags, logged = job.experiment.dataset, job.request.tags(), tracker.run.data.params
    params = {name: value for name, value in job.request.params().items() if name not in logged}
    notes = {"notes": " ".join(dataset.notes)} if dataset.notes else {}
    tracker.log(params=params, tags=tags | notes | origin())
    tracker.delete_tags(["converged", "warnings", *(name for name in CHANGEABLE if name not in tags)])
    artifacts.write_config(tracker.artifacts, job.request.config)
    write_dataset(tracker.artifacts, dataset)


def _measured(
    job: Job, tracker: Tracker, posterior: Posterior, cost: Cost, bar: Bar, figures: bool
) -> Result:
    config, dataset, folder = job.experiment.config, job.experiment.dataset, tracker.artifacts
    (folder / artifacts.OUTCOME).unlink(missing_ok=True)
    write_posterior(folder, posterior, dataset.y_units)
    bar.say("measuring")
    key, tasks = prior_key(config), job.experiment.downstream
    evaluation = evaluate(posterior, dataset, key)
    downstream, notes = downstream_metrics(posterior, dataset, tasks, key)
    evaluation = replace(evaluation, metrics=evaluation.metrics | downstream)
    artifacts.write_evaluation(folder, posterior, dataset, evaluation)
    warnings = (*map(in_flags, posterior.warnings), *idle_flags(job.experiment.method))
    warnings += (*evaluation.warnings, *notes, *job.request.caveats)
    bar.say("drawing")
    try:
        if figures:
            artifacts.write_figures(folder, posterior, dataset, evaluation, tasks)
    except (ValueError, ArithmeticError) as error:
        warnings += (f"The figures could not be drawn, but the numbers stand: {error}",)
    metrics = evaluation.metrics | {f"cost/{name}": value for name, value in cost._asdict().items()}
    name = tracker.run.info.run_name
    return Result(tracker.run_id, name, config, dataset, posterior, metrics, warnings, folder, job.code)


def _close_books(tracker: Tracker, result: Result, step: int) -> None:
    """A metric's latest value is the one at the highest step, so an extension's replace the earlier ones."""
    artifacts.write_outcome(result.artifacts, config_hash(result.config), result.metrics, result.warnings)
    earlier = (key for key in tracker.run.data.metrics if not key.startswith(TRACE))
    tracker.delete_metrics(key for key in earlier if key not in result.metrics)
    warnings = {"warnings": " ".join(result.warnings)} if result.warnings else {}
    converged = str(bool(result.posterior.converged)).lower()
    tracker.log(metrics=result.metrics, tags={"converged": converged, **warnings}, step=step)
