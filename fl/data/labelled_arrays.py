"""Rows that were given as arrays, with their targets read as classes."""

from dataclasses import replace
from typing import Any

import numpy as np

from fl.data.array_labels import are_labels, read_labels
from fl.data.dataset import Dataset
from fl.data.labels import Labels, class_of
from fl.data.table.classes import classified, one_hot_places
from fl.errors import InputError


def with_text_labels(dataset: Dataset, train: Any, test: Any, labels: Labels | None = None) -> Dataset:
    """The data set with the classes that these two columns name."""
    found = read_labels(train, test)
    return classified(dataset, "y", found.names, found.train, found.test, labels)


def as_classes(dataset: Dataset, labels: Labels) -> Dataset:
    """Its y may be one column of numbers, one-hot columns, or classes already."""
    both = dataset.y_train, dataset.y_test
    if dataset.classes:
        train, test = map(class_of, both)
        return classified(replace(dataset, notes=()), "y", dataset.classes, train, test, labels)
    if dataset.y_train.shape[1] == 1:
        return with_text_labels(dataset, *both, labels)
    train, test = (one_hot_places(y, "the targets") for y in both)
    return classified(dataset, "y", [*map(str, range(both[0].shape[1]))], train, test, labels)


def as_asked(dataset: Dataset, labels: Labels | None) -> Dataset:
    """The rows in the form that is asked for. Labels that are mostly numbers are classes only on request."""
    if labels:
        return as_classes(dataset, labels)
    if dataset.classes and not are_labels(np.array(dataset.classes)[class_of(dataset.y_train)]):
        raise InputError(
            "the targets are not a table of real numbers, since there are words among them; mend those, or "
            "classify them all with a categorical `model.likelihood`"
        )
    return dataset
