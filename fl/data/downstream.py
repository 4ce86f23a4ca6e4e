"""The rows of the downstream tasks: shifted test sets, and new tasks with few rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fl.config import Config
from fl.config.downstream import MOST_SHOTS
from fl.data.dataset import Dataset, Units
from fl.data.teacher import inputs_at, load_teacher
from fl.errors import InputError

POOL = 2 * MOST_SHOTS
EPISODES = 64
MOST_TEST_ROWS = 512


class Observed(NamedTuple):
    """A table's new targets, in the model's units."""

    pool: Float[np.ndarray, "pool tasks"]
    test: Float[np.ndarray, "test tasks"]
    units: Units


@dataclass(frozen=True)
class FewShot:
    shots: tuple[int, ...]
    pool: Float[np.ndarray, "pool dim"]
    episodes: Int[np.ndarray, "episodes pool"]
    """Orders of the pool. An episode of n shots sees the first n rows of one."""
    test: Float[np.ndarray, "test dim"]
    observed: Observed | None
    """None with a teacher, whose kernel says all there is to know of its new tasks."""


@dataclass(frozen=True)
class Downstream:
    shifted: dict[float, Dataset]
    """The run's training rows with other test rows, by shift."""
    few_shot: FewShot | None

    def __bool__(self) -> bool:
        return bool(self.shifted or self.few_shot)


def load_downstream(config: Config, dataset: Dataset) -> Downstream:
    """No `--model` or `--inference` option changes these rows, so runs can be compared in pairs."""
    options = config.downstream
    if options.shifts and config.data.file is not None:
        raise InputError(
            "--downstream.shifts needs a teacher; on a table, hold out a column's largest values with "
            "--data.split shift --data.split-by COLUMN"
        )
    if options.shifts and config.data.teacher == "torus":
        raise InputError("the torus has no outside to shift to; leave out --downstream.shifts")
    if options.target and config.data.file is None:
        raise InputError("--downstream.target names a table's columns, so it needs --data.file")
    if options.shots and config.data.file is not None and not options.target:
        raise InputError("on a table, --downstream.shots needs the new task's column in --downstream.target")
    # Adding zero turns −0 into 0.
    shifted = {shift + 0.0: _shifted(config, dataset, shift) for shift in sorted(options.shifts or ())}
    return Downstream(shifted, _few_shot(config, dataset) if options.shots else None)


def _shifted(config: Config, dataset: Dataset, shift: float) -> Dataset:
    other = load_teacher(replace(config, data=replace(config.data, shift=shift, n_train=0)))
    return replace(other, x_train=dataset.x_train, y_train=dataset.y_train)


def _few_shot(config: Config, dataset: Dataset) -> FewShot:
    shots, data = tuple(sorted(set(config.downstream.shots or ()))), config.data
    rng = np.random.default_rng(config.stream("split").spawn(1)[0])
    if data.file is None:
        unit = rng.random((POOL, data.dim))
        pool = unit if data.teacher == "torus" else inputs_at(data, unit)
        test, observed = dataset.x_test[:MOST_TEST_ROWS], None
    else:
        from fl.data.table.new_tasks import read_new_tasks

        new = read_new_tasks(config, dataset)
        if len(new.x_train) < shots[-1]:
            raise InputError(
                f"--downstream.shots {shots[-1]}: only {len(new.x_train)} training rows have the new target"
            )
        seen, unseen = rng.permutation(len(new.x_train))[:POOL], rng.permutation(len(new.x_test))
        unseen = unseen[:MOST_TEST_ROWS]
        pool, test = new.x_train[seen], new.x_test[unseen]
        observed = Observed(new.y_train[seen], new.y_test[unseen], new.y_units)
    episodes = np.stack([rng.permutation(len(pool)) for _ in range(EPISODES)])
    return FewShot(shots, pool, episodes, test, observed)
