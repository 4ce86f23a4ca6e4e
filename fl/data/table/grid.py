"""A file's cells, before and after its header is found."""

import difflib
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fl.data.table.cells import Cell
from fl.data.table.wording import listed, shown
from fl.errors import InputError

SAMPLE = 300
"""The rows from which a file's separator and header are found."""


class Row(NamedTuple):
    line: int
    cells: list[Cell]
    comment: bool = False

    @property
    def filled(self) -> int:
        return sum(cell != "" for cell in self.cells)


class Grid(NamedTuple):
    rows: list[Row]
    names: list[str] | None = None
    """Where the format itself names the columns."""
    arrays: Mapping[str, list[int]] = {}
    """The columns of each array of an NPZ file."""
    notes: tuple[str, ...] = ()
    separator: str = ""


def usual_width(rows: list[Row]) -> int:
    return statistics.mode(len(row.cells) for row in reversed(rows)) if rows else 0


@dataclass(frozen=True)
class Table:
    path: str
    sha256: str
    header: list[str]
    """Each column's name in the file, or ""."""
    columns: list[list[Cell]]
    lines: list[int]
    """Each row's line in the file, from 1."""
    blanks: list[int]
    """The lines of rows whose cells are all empty."""
    arrays: Mapping[str, list[int]]
    notes: tuple[str, ...]
    skippable: bool = True
    """`data.skip_lines` applies to this file."""

    def __len__(self) -> int:
        return len(self.lines)

    def name(self, column: int) -> str:
        return self.header[column] or str(column + 1)

    @cached_property
    def present(self) -> list[int]:
        """The columns that have a name or a value."""
        return [i for i, cells in enumerate(self.columns) if self.header[i] or any(c != "" for c in cells)]

    def find(self, name: str, wanted_by: str, by_number: bool = False) -> int:
        """The column of this name, in any letter case if none has it exactly."""
        names = {column: self.name(column) for column in self.present}
        found = [column for column, own in names.items() if own == name]
        found = found or [column for column, own in names.items() if own.casefold() == name.casefold()]
        if len(found) > 1:
            raise InputError(
                f"{self.path} has {len(found)} columns named {shown(name)}; rename them, "
                "or number all columns with `data.header='ignore'`"
            )
        found = found or [column for column in names if by_number and name == str(column + 1)]
        if not found:
            close = difflib.get_close_matches(name, names.values(), n=1)
            raise InputError(
                f"{self.path} has no column {shown(name)} for {wanted_by}"
                + (f" (did you mean {shown(close[0])}?)" if close else "")
                + f"; its columns are {listed(names.values())}"
                + ("" if any(self.header) else ", as it has no header (see `data.header`)")
            )
        return found[0]

    def at(self, row: int, column: int) -> str:
        """The start of a message about one cell."""
        cell, name = shown(self.columns[column][row]), shown(self.name(column))
        return f"{self.path}, line {self.lines[row]}: {cell} in column {name}"

    def skipping(self, row: int) -> str:
        return skipping(self.lines[row], self.skippable)


def skipping(line: int, skippable: bool) -> str:
    return f"leave the line out with `data.skip_lines` {line}" if skippable else "delete the line"
