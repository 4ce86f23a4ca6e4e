"""A file's cells, before and after its header is found."""

import difflib
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fl.data.table.cells import Cell
from fl.data.table.wording import listed, shown
from fl.errors import InputError


class Row(NamedTuple):
    line: int
    cells: list[Cell]
    quoted: bool = False
    """The line starts with a quotation mark."""

    @property
    def filled(self) -> int:
        return sum(cell != "" for cell in self.cells)


@dataclass(frozen=True)
class Grid:
    """The rows that hold anything."""

    rows: list[Row]
    comments: list[Row] = field(default_factory=list)
    blanks: list[Row] = field(default_factory=list)
    names: list[str] | None = None
    """Where the format itself names the columns."""
    arrays: dict[str, list[int]] = field(default_factory=dict)
    """The columns of each array of an NPZ file."""
    notes: tuple[str, ...] = ()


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
    arrays: dict[str, list[int]]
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

    @cached_property
    def _names(self) -> dict[int, str]:
        return {column: self.name(column) for column in self.present}

    def find(self, name: str, wanted_by: str, by_number: bool = False) -> int:
        """The column of this name, in any letter case if none has it exactly."""
        names = self._names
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
