"""Class labels as the targets of a data set."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from fl.data.dataset import Dataset, Units

Labels = Literal["bernoulli", "categorical"]
"""The two forms of y: one column of zeros and ones, or one-hot."""
MOST_STRAYS = 2
"""So few words among numbers are slips, and not classes."""


def seem_identifiers(values: Collection[Hashable]) -> bool:
    return len(set(values)) == len(values) > 3 or len(set(values)) > max(len(values) / 2, 10)


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Each name once. Numbers are sorted by value, so that 10 follows 9."""
    distinct = sorted(set(names))
    try:
        return tuple(sorted(distinct, key=float))
    except ValueError:
        return tuple(distinct)


def class_of(y: Float[np.ndarray, "rows columns"]) -> Int[np.ndarray, " rows"]:
    """Each row's place among the classes."""
    return y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0].astype(int)


def labelled(
    dataset: Dataset,
    name: str,
    classes: Sequence[str],
    train: Int[np.ndarray, " train"],
    test: Int[np.ndarray, " test"],
    labels: Labels | None,
) -> Dataset:
    """The data set with these places among the classes as its target, which is called `name`."""
    first = int(len(classes) == 2 and labels != "categorical")
    y_train, y_test = (
        (places[:, None] == np.arange(first, len(classes))).astype(float) for places in (train, test)
    )
    return replace(
        dataset,
        y_train=y_train,
        y_test=y_test,
        y_units=Units.identity(y_train.shape[1]),
        targets=tuple(f"{name}={each}" for each in classes[first:]),
        classes=tuple(classes),
    )
