"""What kind of thing a column holds, and how it becomes numbers."""

import shlex
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from fl.data.table import cells
from fl.data.table.cells import Cell, label
from fl.data.table.grid import Table
from fl.data.table.options import ReadingOptions
from fl.data.table.wording import listed, shown
from fl.errors import InputError
from fl.memory import require_memory


@dataclass(frozen=True)
class Column:
    """All that is needed to encode the same column of another file."""

    name: str
    kind: Literal["number", "date", "category"] = "number"
    date_format: str | None = None
    levels: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "Column":
        return cls(entry["name"], entry["kind"], entry["date_format"], tuple(entry["levels"]))

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "levels": list(self.levels)}

    @property
    def indicated(self) -> tuple[str, ...]:
        """The levels that get a column of zeros and ones. Of two, the second says it all."""
        return self.levels[1:] if len(self.levels) == 2 else self.levels

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(f"{self.name}={level}" for level in self.indicated) or (self.name,)

    def __str__(self) -> str:
        if self.kind == "date":
            return f"{listed([self.name])} (dates as {self.date_format}, in years)"
        return listed([self.name]) + (f" (categories {listed(self.levels, 8)})" if self.levels else "")


class Reader:
    """Turns the columns of one table into numbers, with NaN where a value is missing."""

    def __init__(self, table: Table, options: ReadingOptions, used: Sequence[int]) -> None:
        self.table, self.options = table, options
        self.decimal = options.decimal or cells.decimal_mark(c for i in used for c in table.columns[i])

    def number(self, cell: Cell) -> float | None:
        return cells.number(cell, self.decimal, grouped=self.options.decimal is not None)

    def present(self, place: int, markers: frozenset[str] = cells.NO_NUMBER) -> dict[int, Cell]:
        """The cells that are not missing, by row."""
        words = {"", *markers, *(str(cells.tidy(text)).lower() for text in self.options.missing)}
        codes = {cells.number(text) for text in self.options.missing} - {None}
        return {
            row: cell
            for row, cell in enumerate(self.table.columns[place])
            if str(cell).lower() not in words and not (codes and self.number(cell) in codes)
        }

    def encode(self, place: int, column: Column) -> Float[np.ndarray, "rows features"]:
        """A category that the column does not know is missing too."""
        if column.kind == "category":
            return self._indicators(place, column)
        present = self.present(place)
        read: Callable[[Cell], float | None] = self.number
        if column.kind == "date":
            form = self.date_format(place, column.date_format)
            read = lambda cell: cells.year(cell, form)  # noqa: E731
        values = np.full((len(self.table), 1), np.nan)
        for row, cell in present.items():
            if not cells.is_usable(value := read(cell)):
                raise self.not_a_number(row, place)
            values[row] = value
        return values

    def date_format(self, place: int, known: str | None = None) -> str:
        """The user's format or the `known` one if it fits, else the only usual one that does."""
        present = self.present(place)
        dates = list(dict.fromkeys(present.values()))
        given = [form for form in (self.options.date_format, known) if form is not None]
        forms = cells.fitting(dates, given)[:1] or cells.fitting(
            dates, cells.DATE_FORMATS + cells.DIGIT_FORMATS
        )
        if len(forms) == 1:
            return forms[0]
        if forms:
            row = next(
                row for row, c in present.items() if cells.year(c, forms[0]) != cells.year(c, forms[1])
            )
            choices = " or ".join(f"`data.date_format` {shlex.quote(form)}" for form in forms)
            raise InputError(f"{self.table.at(row, place)} could be either of two dates; say {choices}")
        sample = dates[:: max(len(dates) // 20, 1)]
        best = max((*given, *cells.DATE_FORMATS), key=lambda f: sum(bool(cells.year(c, f)) for c in sample))
        row = next(row for row, cell in present.items() if cells.year(cell, best) is None)
        raise InputError(
            f"{self.table.at(row, place)} is not a date in a known format; give the format, as in "
            f"`data.date_format` %d/%m/%y, or {self.table.skipping(row)}"
        )

    def not_a_number(self, row: int, place: int) -> InputError:
        table, cell = self.table, self.table.columns[place][row]
        where = table.at(row, place)
        if self.number(cell) is None and cells.is_number(cell):
            return InputError(
                f"{where} depends on which mark is the decimal one; say `data.decimal` . or `data.decimal` ,"
            )
        remedies = [
            f"count it as missing with `data.missing` {shlex.quote(listed([cell]))}",
            table.skipping(row),
        ]
        if row == 0 and not any(table.header):
            remedies.insert(0, "read the line as names with `data.header='names'`")
        fault = "is not a number" if self.number(cell) is None else "is too large"
        return InputError(f"{where} {fault}; mend it, {', '.join(remedies[:-1])}, or {remedies[-1]}")

    def _indicators(self, place: int, column: Column) -> Float[np.ndarray, "rows features"]:
        what = f"the {len(column.levels)} categories of {shown(column.name)}"
        require_memory(4 * len(self.table) * len(column.levels), what, "leave it out of `data.inputs`")
        spellings = {likeness(level): level for level in column.levels}
        known = {level: level for level in column.levels}
        values = np.full((len(self.table), len(column.indicated)), np.nan)
        indicated = np.array(column.indicated, dtype=object)
        for row, cell in self.present(place, frozenset()).items():
            level = known.get(label(cell))
            if level is None and len(spellings) == len(known) and label(cell).lower() not in cells.MISSING:
                level = spellings.get(likeness(label(cell)))
            if level is not None:
                values[row] = indicated == np.array(level, dtype=object)
        return values


def likeness(level: str) -> str:
    """What two spellings of one label have in common."""
    visible = "".join(filter(str.isprintable, level))
    return unicodedata.normalize("NFKC", visible).casefold().rstrip(".")
