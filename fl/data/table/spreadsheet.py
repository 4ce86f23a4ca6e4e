"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Mapping, Sequence

import numpy as np

from fl.data.table.cells import Cell, is_number, label


def as_text(cell: Cell) -> str:
    """The cell, behind an apostrophe if a spreadsheet would run it as a formula."""
    text = cell if isinstance(cell, str) else label(cell)
    formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if formula and not is_number(text) else text


def by_target(statistics: Mapping[str, np.ndarray], targets: Sequence[str]) -> dict[str, np.ndarray]:
    """Columns from (rows, targets) arrays: `mean` and so on, or with several targets `mean:NAME` for each.

    No header begins with a user's text, which a spreadsheet might take for a formula.
    """
    return {
        name if len(targets) == 1 else f"{name}:{target}": values[:, task]
        for task, target in enumerate(targets)
        for name, values in statistics.items()
    }


def to_csv(columns: Sequence[tuple[str, Sequence[Cell]]]) -> bytes:
    text = io.StringIO()
    rows = zip(*([name, *cells] for name, cells in columns), strict=True)
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue().encode()
