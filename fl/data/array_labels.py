"""The one reader of labels that are given as an array, for `fl.fit` and `fl.run` alike."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from fl.arrays import as_rows
from fl.data.labels import MOST_STRAYS, in_order, seem_identifiers
from fl.data.table.cells import NO_NUMBER, is_number, label, number, tidy
from fl.errors import InputError

MISSING = frozenset({"", "nan", "NaN", "<NA>", "NaT"})
"""What NumPy and pandas write for a missing value when they turn a column into text."""
MOST_FRACTIONS = 10
"""More different fractions than this are measurements, however many words stand among them."""


class Classes(NamedTuple):
    """The classes that some labels name, sorted, by value if they are numbers."""

    names: tuple[str, ...]
    values: tuple
    """The same classes as the user wrote them, or their names if those mix text and numbers."""
    train: Int[np.ndarray, " train"]
    """Each training row's place among them."""
    test: Int[np.ndarray, " test"]


def _plain(value: Any) -> Any:
    """The value as one of Python's own, or None if it is missing."""
    value = value.item() if isinstance(value, np.generic) else value
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return None if value is None or str(value).strip() in MISSING else value


def _column(values: Any) -> list | None:
    """A value for each row, or None unless they are one column."""
    cells: np.ndarray = np.ma.asarray(values, object)
    return [*map(_plain, cells.ravel().tolist())] if cells.ndim and cells.size == len(cells) else None


def are_labels(values: Any, asked: bool = False) -> bool:
    """Whether they are one column of text, and not numbers with stray words among them.

    The words must outnumber the numbers, or if classes are `asked` for, be more than a slip or two.
    """
    if getattr(getattr(values, "dtype", None), "kind", "O") in "biufc":
        return False
    present = [cell for cell in _column(values) or () if cell is not None]
    texts = Counter(cell.strip() for cell in present if isinstance(cell, str))
    words = {text: count for text, count in texts.items() if not is_number(text)}
    if not (numbers := len(present) - sum(words.values())):
        return bool(words)
    told = sum(count for word, count in words.items() if word.lower() not in NO_NUMBER)
    if told <= (min(numbers, MOST_STRAYS) if asked else numbers):
        return False
    amounts = {number(tidy(cell)) or 0.0 for cell in present}
    return sum(amount % 1 > 0 for amount in amounts) <= MOST_FRACTIONS


def _names(values: Any, as_text: bool, what: str) -> tuple[list, list[str]]:
    """Each row's label, as it was given and as the name of a class."""
    if (cells := _column(values)) is None:
        raise InputError(
            f"{what} have the shape {np.ma.asarray(values, object).shape}; give one for each row"
        )
    if missing := [row for row, cell in enumerate(cells) if cell is None]:
        raise InputError(f"{what} have missing values, first in row {missing[0]}; drop those rows")
    if as_text:
        return cells, [label(tidy(cell)) for cell in cells]
    numbers = as_rows(cells, what).ravel() + 0.0  # Adding zero makes 0 of −0.
    return cells, [
        label(int(cell) if isinstance(cell, int) else amount)
        for cell, amount in zip(cells, numbers.tolist(), strict=True)
    ]


def read_labels(train: Any, test: Any = ()) -> Classes:
    """The classes of a column of text or numbers, or an `InputError` if it does not hold classes."""
    as_text = are_labels(train, asked=True)
    cells, seen = _names(train, as_text, "the labels")
    more, unseen = _names(test, as_text, "the test labels")
    if (count := len(set(seen))) < 2:
        raise InputError(f"the labels hold {'only one' if count else 'no'} class; give at least two")
    if seem_identifiers(seen):
        raise InputError(
            f"the targets have {count:,} different values in {len(seen):,} rows, so they are not classes; "
            "give labels that repeat, or numbers and a likelihood for regression"
        )
    names = in_order(seen + unseen)
    first = dict(zip((seen + unseen)[::-1], (cells + more)[::-1], strict=True))
    mixed = len({isinstance(cell, str) for cell in first.values()}) > 1
    places = {name: place for place, name in enumerate(names)}
    rows = (np.array([places[name] for name in each], int) for each in (seen, unseen))
    return Classes(names, names if mixed else tuple(first[name] for name in names), *rows)
