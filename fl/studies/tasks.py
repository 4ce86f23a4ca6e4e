"""A design's cells with their configs resolved, which is what finds them in a store."""

import hashlib
import json
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from fl.backend import cache_compilation
from fl.config import Config, resolve_model
from fl.config.files import config_hash, settings_of
from fl.data import load_dataset
from fl.errors import InputError
from fl.inference import Problem, chosen_method
from fl.memory import require_memory
from fl.models import build_model
from fl.studies.design import Design, Point, described
from fl.studies.estimate import rough_seconds
from fl.studies.spec import CellOptions, Table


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

    @property
    def place(self) -> str:
        return described(self.labels | {"seed": self.config.seed})


def _fit(config: Config) -> tuple[Config, dict[str, str | None], float]:
    """Resolved as a run would resolve it. A teacher's random rows matter only by their shape."""
    data, files = config.data, {}
    if data.file is not None or data.teacher == "torus":
        dataset = load_dataset(config)
        x, y, files = dataset.x_train, dataset.y_train, dataset.source.get("sha256", {})
    else:
        require_memory(data.n_train * (data.dim + data.tasks), "the teacher's rows", "lower --data.n-train")
        x, y = np.random.default_rng(0).random((data.n_train, data.dim)), np.ones((data.n_train, data.tasks))
    model = build_model(config.model, x.shape[1], config.stream("features"))
    problem = Problem(model, *jax.device_put((x, y, x[:1])))
    method = chosen_method(problem, config.inference, config.stream("sampler"))
    return replace(config, inference=method.config), files, rough_seconds(method)


def _resolved(point: Point) -> Task:
    config = replace(point.config, model=resolve_model(point.config))
    task = Task(config, point.options, point.labels, {}, 2.0)
    try:
        if point.options.kind == "fit":
            config, files, seconds = _fit(config)
            task = task._replace(config=config, files=files, seconds=seconds)
        elif point.options.kind == "crossed":
            fitted, _, seconds = _fit(config)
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
    key = config_hash(config)
    if task.options.kind != "fit":
        key = hashlib.sha256(json.dumps([key, vars(task.options)], sort_keys=True).encode()).hexdigest()
    return task._replace(config=config, key=key)


def tasks_of(design: Design) -> list[list[Task]]:
    """By point, and then by seed."""
    cache_compilation()
    return [[_seeded(task, seed) for seed in design.seeds] for task in map(_resolved, design.points)]
