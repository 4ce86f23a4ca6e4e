"""Data read from a user's table."""

from dataclasses import fields
from typing import Annotated, Any, Literal, Self

import pydantic

from fl.options import Count, Natural, section

BUNDLED = "sklearn:"
"""What starts the name of a table that comes with scikit-learn."""


@section
class ReadingOptions:
    """What settles a file that could be read in more than one way."""

    separator: Literal[",", ";", "|", "tab", "space"] | None = None
    """What stands between the fields of a text file; found from the file unless given."""
    header: Literal["auto", "names", "row-names", "ignore", "none"] = "auto"
    """The first row holds `names`; names for all but a column of `row-names`; names to `ignore`; or data
    (`none`). Columns without names are called 1, 2, …"""
    skip_lines: tuple[Count, ...] = ()
    """Lines of the file to leave out, such as units or totals, counted from 1."""
    sheet: str | None = None
    """The sheet of a workbook that has several tables."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Once it is given, the other mark or a space may group thousands."""
    date_format: str | None = None
    """How dates are written, such as %d/%m/%Y; `none` reads the likes of 19580329 as numbers."""
    missing: tuple[str, ...] = ()
    """More ways in which a missing value is written, such as -999."""


@section
class SplitOptions:
    split: Literal["random", "group", "time", "shift"] = "random"
    """Hold out random rows, whole groups, the latest rows, or (`shift`) a column's largest values."""
    split_by: str | None = None
    """The column of groups, times or values. Without one, time is the order of the file."""
    test_fraction: Annotated[float, pydantic.Field(gt=0, lt=1)] | None = None
    """The share of the rows, groups or times to hold out; a tenth unless given."""
    folds: Annotated[int, pydantic.Field(ge=2)] | None = None
    """Cut the rows or groups into this many folds, and hold one out."""
    fold: Natural = 0
    """The fold to hold out, counted from 0."""


@section
class ColumnOptions:
    file: str | None = None
    """A table to fit, instead of a teacher: delimited text, xlsx, Parquet or NPZ; IDX images; or a name such
    as sklearn:diabetes."""
    test_file: str | None = None
    """A table of test rows. Without one, a seeded tenth of the file is held out."""
    target: tuple[str, ...] = ()
    """The column or columns to predict, by name or number; the last unless named."""
    inputs: tuple[str, ...] = ()
    """The columns to predict from; all the others unless named."""
    ignore: tuple[str, ...] = ()
    """Columns that are neither inputs nor targets."""
    categorical: tuple[str, ...] = ()
    """Inputs to read as categories, whatever they look like."""
    errors: tuple[str, ...] | None = None
    """The column of known noise sds for each target, or one for them all."""
    classes: tuple[str, ...] | None = None
    """Classify the target, and keep only the rows of these classes."""
    max_train: Count | None = None
    """Keep a seeded subset of this many training rows, with each class in proportion."""
    max_test: Count | None = None
    """The same for the test rows."""
    standardize: bool = True
    """Give the table's columns mean 0 and sd 1 over the training rows."""


@section
class TableOptions(ReadingOptions, SplitOptions, ColumnOptions):
    @pydantic.field_validator("errors", "classes", mode="before")
    @classmethod
    def _as_names(cls, names: Any) -> Any:
        """A class may be given as a number, and an empty list is an option left out."""
        return tuple(map(str, names)) or None if isinstance(names, list | tuple) else names

    @pydantic.model_validator(mode="after")
    def _table_options_take_effect(self) -> Self:
        self.check()
        return self

    def check(self) -> None:
        """Raise a ValueError if the options do not go together."""
        given = [flag for flag in self._given(TableOptions) if flag != "`data.standardize`"]
        if self.file is None and given:
            raise ValueError(f"{given[0]} describes a table, so it needs `data.file`")
        if self.test_file is not None and (splits := self._given(SplitOptions)):
            raise ValueError(f"`data.test_file` already gives the test rows; drop it or {splits[0]}")
        if self.split in ("group", "shift") and self.split_by is None:
            what = "groups" if self.split == "group" else "values"
            raise ValueError(f"`data.split` {self.split} needs the column of {what} in `data.split_by`")
        if self.ignore and self.inputs:
            raise ValueError("`data.inputs` already says which columns are used; drop it or `data.ignore`")
        if self.split == "random" and self.split_by is not None:
            raise ValueError("`data.split_by` needs `data.split='group'`, time or shift")
        if self.folds is not None and self.split == "time":
            raise ValueError(
                "folds would train on the future; with `data.split='time'` use `data.test_fraction`"
            )
        if self.folds is not None and self.split == "shift":
            raise ValueError("random folds have no shift; with `data.split='shift'` use `data.test_fraction`")
        if self.folds is not None and self.test_fraction is not None:
            raise ValueError("`data.folds` already sets the share of test rows; drop `data.test_fraction`")
        if self.fold >= (self.folds or 1):
            raise ValueError(f"`data.fold` counts from 0, so fold {self.fold} needs `data.folds` above that")

    def _given(self, options: type) -> list[str]:
        changed = (entry.name for entry in fields(options) if getattr(self, entry.name) != entry.default)
        return [f"`data.{name}`" for name in changed]
