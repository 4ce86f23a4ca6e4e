"""Rows that were given as arrays, with their targets read as classes."""

from dataclasses import replace
from typing import Any

import numpy as np

from fl.data.dataset import Dataset
from fl.data.labels import Labels, class_of, in_order
from fl.data.table.cells import is_number, label, tidy
from fl.data.table.classes import classified, one_hot_places
from fl.data.table.roles import seem_identifiers
from fl.errors import InputError


def is_text(y: Any) -> bool:
    """Whether these are labels, and not numbers with a stray word among them."""
    values = np.asarray(y, object)
    if not values.ndim or values.size != len(values):
        return False
    return 2 * sum(isinstance(each, str) and not is_number(each) for each in values.ravel()) > values.size


def with_text_labels(dataset: Dataset, train: Any, test: Any, labels: Labels | None = None) -> Dataset:
    """The data set with the classes that these two lists name."""
    texts = [[label(tidy(value)) for value in np.asarray(each, object).ravel()] for each in (train, test)]
    if "" in (everything := texts[0] + texts[1]):
        raise InputError("some of the labels are missing; drop those rows")
    if seem_identifiers(texts[0]):
        raise InputError(
            f"the targets have {len(set(texts[0]))} different values in {len(texts[0])} rows, so they are "
            "not classes; give labels that repeat, or numbers and a likelihood for regression"
        )
    places = {name: place for place, name in enumerate(in_order(everything))}
    seen, unseen = (np.array([places[text] for text in each], int) for each in texts)
    return classified(dataset, "y", [*places], seen, unseen, labels)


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
