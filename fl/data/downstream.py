"""The rows of the downstream tasks: shifted test sets, and new tasks with few rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fl.data.dataset import Dataset, Units
from fl.data.table.options import TableOptions
from fl.data.teacher import Teacher
from fl.errors import InputError
from fl.options import MOST_SHOTS
from fl.seeds import Streams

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


def downstream_tasks(
    source: Teacher | TableOptions,
    dataset: Dataset,
    streams: Streams,
    shifts: Sequence[float] = (),
    shots: Sequence[int] = (),
    target: tuple[str, ...] = (),
) -> Downstream:
    """These rows depend on neither the model nor the method, so runs can be compared in pairs."""
    if isinstance(source, Teacher):
        if target:
            raise InputError("`downstream.target` names a table's columns, so it needs `data.file`")
        if dataset.classes:
            raise InputError(
                "a teacher's downstream tasks are regressions, and this one draws labels; leave out "
                "`downstream.shifts` and `downstream.shots`, and set `data.shift` for shifted test rows"
            )
        if shots and dataset.true_kernel is None:
            raise InputError(
                "new tasks are drawn from a teacher's kernel, and this one has none; "
                "leave out `downstream.shots`"
            )
        # Adding zero turns −0 into 0.
        shifted = {shift + 0.0: _shifted(source, dataset, streams, shift) for shift in sorted(shifts)}
    else:
        if shifts:
            raise InputError(
                "`downstream.shifts` needs a teacher; on a table, hold out a column's largest values with "
                "`data.split='shift'` `data.split_by` COLUMN"
            )
        if shots and not target:
            raise InputError(
                "on a table, `downstream.shots` needs the new task's column in `downstream.target`"
            )
        shifted = {}
    rng = np.random.default_rng(streams("split").spawn(1)[0])
    return Downstream(
        shifted, _few_shot(source, dataset, rng, tuple(sorted(set(shots))), target) if shots else None
    )


def _shifted(teacher: Teacher, dataset: Dataset, streams: Streams, shift: float) -> Dataset:
    return replace(teacher.shifted(shift).load(streams), x_train=dataset.x_train, y_train=dataset.y_train)


def _few_shot(
    source: Teacher | TableOptions,
    dataset: Dataset,
    rng: np.random.Generator,
    shots: tuple[int, ...],
    target: tuple[str, ...],
) -> FewShot:
    if isinstance(source, Teacher):
        pool = source.inputs_at(rng.random((POOL, source.dim)))
        test, observed = dataset.x_test[:MOST_TEST_ROWS], None
    else:
        from fl.data.table.new_tasks import read_new_tasks

        new = read_new_tasks(source, target, dataset)
        if len(new.x_train) < shots[-1]:
            raise InputError(
                f"`downstream.shots` {shots[-1]}: only {len(new.x_train)} training rows have the new target"
            )
        seen, unseen = rng.permutation(len(new.x_train))[:POOL], rng.permutation(len(new.x_test))
        unseen = unseen[:MOST_TEST_ROWS]
        pool, test = new.x_train[seen], new.x_test[unseen]
        observed = Observed(new.y_train[seen], new.y_test[unseen], new.y_units)
    episodes = np.stack([rng.permutation(len(pool)) for _ in range(EPISODES)])
    return FewShot(shots, pool, episodes, test, observed)
