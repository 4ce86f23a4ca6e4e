"""Rows and values that read well and are probably not what they seem."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fl.data.table.grid import Table
from fl.data.table.wording import counted, listed, shown
from fl.errors import InputError

SUMMARY = re.compile(r"((grand|sub)[ -]?)?(totals?|sum|mean|average):?", re.IGNORECASE)
MISSING_CODES = (-9999.0, -999.9, -999.0, -99.99, -99.9, -99.0, -9.99, 999.0, 9999.0, 99999.0)

Values = Float[np.ndarray, "rows columns"]


def refuse_totals(table: Table, numbers: Values, categorical: Sequence[str]) -> None:
    """Refuse a last row that is labelled as a summary, or whose numbers are the sums of their columns."""
    labelled = any(
        SUMMARY.fullmatch(str(cells[-1])) and cells.count(cells[-1]) == 1
        for place, cells in enumerate(table.columns)
        if table.name(place) not in categorical
    )
    sums = np.nansum(numbers[:-1], axis=0)
    # A column with one nonzero value above its last is its own sum whenever that value repeats.
    telling = np.count_nonzero(np.nan_to_num(numbers[:-1]), axis=0) > 2
    matches = np.isclose(numbers[-1], sums, rtol=1e-6, atol=0) & (sums != 0) & telling
    if labelled or (matches.sum() >= 2 and matches[-1]):
        raise InputError(
            f"{table.path}, line {table.lines[-1]}: the last row looks like totals, not a case; "
            f"{table.skipping(-1)}, or move it up if it is a case"
        )


def suspicions(train: Values, test: Values, names: Sequence[str]) -> list[str]:
    """Notes on the rows, whose columns are the inputs and then the targets."""
    notes = []
    for name, values in zip(names, np.vstack([train, test]).T, strict=True):
        values = values[~np.isnan(values)]
        for code in np.intersect1d([values.min(), values.max()], MISSING_CODES):
            rest = values[values != code]
            if len(rest) and np.abs(rest - code).min() > np.ptp(rest):
                notes.append(
                    f"{shown(name)} is {code:g} in {counted(len(values) - len(rest), 'row')}, far from its "
                    f"other values; if that means missing, say `data.missing` {code:g}."
                )
    spreads = np.nanmax(train, axis=0) - np.nanmin(train, axis=0)
    if constant := [name for name, spread in zip(names, spreads, strict=True) if spread == 0]:
        notes.append(f"Constant over the training rows: {listed(constant)}.")
    lone = [name for name, v in zip(names, train.T, strict=True) if "=" in name and v.sum() == v.max() == 1]
    if lone:
        notes.append(f"Categories with a single training row, which may be misspelt: {listed(lone)}.")
    seen = {row.tobytes() for row in train}
    if copies := sum(row.tobytes() in seen for row in test):
        notes.append(f"Test rows that repeat a training row, and so flatter the test scores: {copies}.")
    return notes
