"""A table's target as classes: which there are, which rows are kept, and whether they can be learned."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from fl.data.dataset import MAX_PROBES, Dataset
from fl.data.labels import Labels, labelled
from fl.data.subsets import Places, at_most
from fl.data.table.cells import label, tidy
from fl.data.table.wording import listed, shown
from fl.errors import InputError, nearest


def wanted(classes: Sequence[str], asked: Sequence[str] | None) -> Bool[np.ndarray, " classes"]:
    """Which of the classes `data.classes` names; all of them if it is not given."""
    names = [label(tidy(each)) for each in asked or classes]
    for name in (name for name in names if name not in classes):
        guess = nearest(name, classes) or f"; the classes are {listed(classes)}"
        raise InputError(f"`data.classes` names {shown(name)}, which no row has{guess}")
    return np.array([each in names for each in classes])


def one_hot_places(y: Float[np.ndarray, "rows classes"], what: str) -> Places:
    if not (np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()):
        raise InputError(
            f"{what} are not one-hot, with a single 1 among zeros in each row; to classify, give one column "
            "of labels as the target"
        )
    return y.argmax(axis=1)


def classified(
    dataset: Dataset, name: str, classes: Sequence[str], train: Places, test: Places, labels: Labels | None
) -> Dataset:
    """The data set with the classes that its rows have as its target, and with probes sorted by class."""
    seen, counts = np.unique(train, return_counts=True)
    names = [classes[place] for place in seen]
    if len(unseen := np.setdiff1d(test, seen)):
        raise InputError(
            f"no training row has the class {listed(shown(classes[place]) for place in unseen)} of "
            f"{shown(name)}, which the test rows have, so it cannot be learned; hold out other rows, or keep "
            "only some classes with `data.classes`"
        )
    if len(seen) < 2:
        raise InputError(
            f"the target {shown(name)} has only one class, {shown(names[0])}, so there is nothing to tell "
            "apart; give rows of at least two classes, or name another `data.target`"
        )
    if labels == "bernoulli" and len(seen) > 2:
        raise InputError(
            f"Bernoulli labels have two classes, and the target {shown(name)} has {len(seen)} "
            f"({listed(names, 8)}); use a categorical `model.likelihood`, or keep two with `data.classes`"
        )
    sizes = listed(f"{listed([each])} ({count})" for each, count in zip(names, counts, strict=True))
    notes = [f"Classifying {shown(name)} into {len(seen)} classes, with these training rows: {sizes}."]
    if lone := [each for each, count in zip(names, counts, strict=True) if count == 1]:
        notes.append(f"Classes with a single training row, which may be misspelt: {listed(lone)}.")
    dataset = replace(dataset, notes=(*dataset.notes, *notes), source=dataset.source | {"target": name})
    if len(test) and dataset.x_test.shape[1] > 1:
        # The probes depend on nothing but the test rows, so that all runs on those can be compared.
        rows = at_most(MAX_PROBES, test, np.random.default_rng(0))
        rows = rows[np.argsort(test[rows], kind="stable")]
        dataset = replace(dataset, probes=dataset.x_test[rows], probe_rows=rows)
    return labelled(dataset, name, names, np.searchsorted(seen, train), np.searchsorted(seen, test), labels)
