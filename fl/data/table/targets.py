"""What a table's target columns hold: numbers, perhaps with gaps and known errors, or classes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from fl.data.subsets import Places
from fl.data.table.classes import one_hot_places
from fl.data.table.encoding import Encoded
from fl.data.table.wording import listed
from fl.errors import InputError


@dataclass(frozen=True)
class Observations:
    """A file's rows, whose columns are the inputs, then the targets, then the targets' errors."""

    rows: Encoded
    inputs: int
    targets: int
    """Counts of the file's columns."""

    def _part(self, start: int, stop: int | None) -> Float[np.ndarray, "rows columns"]:
        return np.hstack(list(self.rows.blocks.values())[start:stop])

    @cached_property
    def x(self) -> Float[np.ndarray, "rows dim"]:
        return self._part(0, self.inputs)

    @cached_property
    def errors(self) -> Float[np.ndarray, "rows tasks"] | None:
        """One column may serve all the targets."""
        if len(self.rows.blocks) == (start := self.inputs + self.targets):
            return None
        errors, y = self._part(start, None), self._part(self.inputs, start)
        for row, task in np.argwhere((errors <= 0) & ~np.isnan(y))[:1]:
            table, place = self.rows.table, list(self.rows.blocks)[start + task % errors.shape[1]]
            raise InputError(
                f"{table.at(row, place)} is not positive, so it is no standard deviation for `data.errors`; "
                f"mend it, name it in `data.missing`, or {table.skipping(row)}"
            )
        return np.broadcast_to(errors, y.shape)

    @cached_property
    def y(self) -> Float[np.ndarray, "rows tasks"]:
        """NaN where a value, or its error, is missing."""
        y = self._part(self.inputs, self.inputs + self.targets)
        return y if self.errors is None else np.where(np.isnan(self.errors), np.nan, y)

    def usable(self, whole: bool) -> Bool[np.ndarray, " rows"]:
        """The rows with all their inputs, and with some target, or with all if they must be `whole`."""
        gaps = np.isnan(self.y)
        return ~np.isnan(self.x).any(axis=1) & ~(gaps.any(axis=1) if whole else gaps.all(axis=1))

    def places(self, rows: np.ndarray) -> Places:
        """The classes of these rows."""
        if self.targets == 1:
            return self.y[rows, 0].astype(int)
        names = [column.name for column in self.rows.columns.values()][self.inputs :]
        return one_hot_places(self.y[rows], f"the targets {listed(names, 8)} of {self.rows.table.path}")
