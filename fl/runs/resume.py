"""Work out how a stored run goes on. Whatever is refused here leaves the run as it was."""

from dataclasses import replace
from typing import NamedTuple

from fl.config import Config
from fl.config.files import PATHS, Settings, flag, settings_of, with_absolute_paths
from fl.errors import InputError
from fl.experiment import Experiment, prepare
from fl.inference import Method, Progress
from fl.inference.sampler import Sampler
from fl.models.flax_function import Module
from fl.runs import checkpoints
from fl.runs.checkpoints import Cost
from fl.runs.provenance import numerics
from fl.runs.request import Request, budgets_of
from fl.runs.stored import DATASET, read_dataset
from fl.runs.tracker import Tracker


class Job(NamedTuple):
    """What is to be computed, and from where."""

    request: Request
    experiment: Experiment
    progress: Progress | None = None
    cost: Cost = Cost()


def continuation(tracker: Tracker, given: Config | Settings, features: Module | None) -> Job | None:
    """None if the run has finished and nothing more is asked of it."""
    old, finished = Request.of(tracker.run), tracker.run.info.status == "FINISHED"
    config, asked = old.amended(given)
    if old.module:
        old.module.require_given(features)
    experiment = _on_same_data(prepare(with_absolute_paths(config), None, features), old, tracker, features)
    config, method = experiment.config, experiment.method
    if old.module:
        old.module.require_same(method.problem.model, experiment.dataset.probes)
    old.refuse_changes(config, extendable=isinstance(method, Sampler))
    if finished and (budgets_of(config), config.downstream) == (
        budgets_of(old.config),
        old.config.downstream,
    ):
        return None
    caveats = tuple(dict.fromkeys((*old.caveats, *_changes_of_numerics(tracker.run.data.tags))))
    request = replace(old, config=config, asked=asked, digest=experiment.dataset.digest(), caveats=caveats)
    if saved := checkpoints.restore(tracker.checkpoints, method):
        return Job(request, experiment, _replanned(method, saved[0]), saved[1])
    if finished and (config.inference.draws or 0) < (old.config.inference.draws or 0):
        raise InputError(f"this run already has {old.config.inference.draws} draws; it cannot be shortened")
    return Job(request, experiment)


def _on_same_data(
    experiment: Experiment, request: Request, tracker: Tracker, features: Module | None
) -> Experiment:
    config = experiment.config
    if experiment.dataset.digest() == request.digest:
        return experiment
    if config.data.file is None:
        # Other libraries may round a teacher's draw differently, so the run keeps the rows it began with.
        stored = (tracker.artifacts / DATASET).exists()
        return prepare(config, read_dataset(tracker.artifacts, config), features) if stored else experiment
    settings, hashes = settings_of(config), experiment.dataset.source["sha256"]
    keys = {name: name.removeprefix("data.") for name in PATHS}
    changed = [name for name, key in keys.items() if hashes.get(key) != request.files.get(key)] or PATHS[:1]
    files = " and ".join(f"{flag(name)} {settings[name]}" for name in changed)
    raise InputError(
        f"the rows of {files} have changed since the run began; restore them, or start a new run"
    )


def _changes_of_numerics(tags: dict[str, str]) -> list[str]:
    changes = [
        f"{key.removeprefix('version.')} {now} (it was {tags[key]})"
        for key, now in numerics().items()
        if tags.get(key, now) != now
    ]
    outcome = "so its draws may differ from those of an undisturbed run"
    return [f"The run was resumed with {', '.join(changes)}, {outcome}."] if changes else []


def _replanned(method: Method, progress: Progress) -> Progress:
    """The progress that a straight run with the method's budgets would have at this step.

    Draws do not depend on the budgets, but where they are reviewed does, so the reviews are taken again.
    """
    if not isinstance(method, Sampler) or progress.step <= (warm := int(progress.marks["warmup_end"])):
        return progress
    replay = replace(progress, step=warm, marks=progress.marks | {"draws": 0})
    while replay.step < (stop := method.plan(replay).stop) <= progress.step:
        earlier = {name: values[:, : stop - warm] for name, values in progress.records.items()}
        replay = method.review(replace(replay, step=stop, chunks=[earlier]))
    progress = replace(progress, marks=replay.marks)
    method.plan(progress)  # It refuses a run that is already past its end.
    return progress
