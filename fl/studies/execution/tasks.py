"""A design's cells with their configs resolved, which is what finds them in a store."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import jax
import numpy as np

from fl.backend import cache_compilation
from fl.config import Config, resolve_model
from fl.config.adapters.data import dataset_of, source_of
from fl.config.adapters.method import flags_of, method_of
from fl.config.adapters.model import resolved_model
from fl.config.files import settings_of
from fl.config.sources import refuse_reentry
from fl.config.user_code import Code, explained, identity
from fl.errors import InputError
from fl.inference import Problem
from fl.memory import require_memory
from fl.models.spec import built
from fl.runs.user_metrics import metric_functions
from fl.studies.execution.estimate import rough_seconds
from fl.studies.planning.design import Design, Point, described
from fl.studies.planning.spec import CellOptions, Table


class Task(NamedTuple):
    config: Config
    options: CellOptions
    labels: Table
    files: dict[str, str | None]
    """The hashes of its data files. A run on other contents is another cell."""
    seconds: float
    """A rough guess at its time on one core, once its programs are compiled."""
    refusal: str | None = None
    """Why it cannot run."""
    key: str = ""
    """The tag `fl.config_hash` of its run."""
    shape: Hashable = None
    """Equal for cells that share their compiled programs."""
    code: Code | None = None
    """The user's source as it was when the sweep began, which travels with the cell to any worker."""

    @property
    def place(self) -> str:
        return described(self.labels | {"seed": self.config.seed})


@explained()
def _fit(config: Config, code: Code) -> tuple[Config, dict[str, str | None], float]:
    """Resolved as a run would resolve it. A teacher's random rows matter only by their shape."""
    data, files = config.data, {}
    if data.file is not None or data.teacher == "torus":
        dataset = dataset_of(config, code)
        x, y, files = dataset.x_train, dataset.y_train, dataset.source.get("sha256", {})
    else:
        source_of(data, code)
        require_memory(data.n_train * (data.dim + data.tasks), "the teacher's rows", "lower --data.n-train")
        x, y = np.random.default_rng(0).random((data.n_train, data.dim)), np.ones((data.n_train, data.tasks))
    flags, spec = resolved_model(config, code)
    model = built(spec, x.shape[1], config.stream("features"))
    problem = Problem(model, *jax.device_put((x, y, x[:1])))
    method = method_of(config.inference, problem, config.stream("sampler"), code)
    metric_functions(config, code)
    return replace(config, model=flags, inference=flags_of(method)), files, rough_seconds(method)


def _resolved(point: Point, sources: Code) -> Task:
    config = replace(point.config, model=resolve_model(point.config))
    code = sources.named_by(config)
    task = Task(config, point.options, point.labels, {}, 2.0, code=code)
    try:
        if config.metrics and point.options.kind != "fit":
            raise InputError(f"a {point.options.kind} cell has no single result, so it takes no metrics")
        if point.options.kind == "fit":
            config, files, seconds = _fit(config, code)
            task = task._replace(config=config, files=files, seconds=seconds)
        elif point.options.kind == "crossed":
            fitted, _, seconds = _fit(config, code)
            if fitted.inference.method != "exact":
                task = task._replace(seconds=seconds * (point.options.seeds or 0) ** 2)
    except InputError as error:
        task = task._replace(refusal=str(error))
    fixed = (
        (name, value)
        for name, value in settings_of(task.config).items()
        if not isinstance(value, float) and not name.startswith("seed")
    )
    return task._replace(shape=(point.options, *fixed))


def _seeded(task: Task, seed: int) -> Task:
    config = replace(task.config, seed=seed)
    key = identity(config, task.code.digests(config) if task.code and task.code.named else {})
    if task.options.kind != "fit":
        key = hashlib.sha256(json.dumps([key, vars(task.options)], sort_keys=True).encode()).hexdigest()
    return task._replace(config=config, key=key)


def tasks_of(design: Design) -> list[list[Task]]:
    """By point, and then by seed."""
    refuse_reentry()
    cache_compilation()
    sources = Code(may_import=True)
    tasks = (_resolved(point, sources) for point in design.points)
    return [[_seeded(task, seed) for seed in design.seeds] for task in tasks]


def seconds_left(waiting: Sequence[Task], finished: Iterable[tuple[Task, float]], workers: int) -> float:
    """Finished cells of the same shape are the guide, where there are any. Each shape is compiled once."""
    times = defaultdict(list)
    for task, seconds in finished:
        times[task.shape].append(seconds)
    usual = {shape: median(values) for shape, values in times.items()}
    waiting = [task for task in waiting if not task.refusal]
    compiling = {task.shape: 10 if task.config.inference.chains else 2 for task in waiting}
    total = sum(usual.get(task.shape, task.seconds) for task in waiting) + sum(compiling.values())
    return total / max(min(workers, len(waiting)), 1)
