"""Arrays as users give them."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from fl.errors import InputError


def as_rows(values: ArrayLike, what: str, columns: int | None = None) -> Float[np.ndarray, "rows columns"]:
    """Finite numbers with a row for each observation. A flat list is one column."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        rows: np.ndarray = np.ma.filled(np.ma.asarray(values, float), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} are not a table of real numbers: {error}") from error
    rows = np.asarray(rows.reshape(-1, 1) if rows.ndim < 2 and columns in (None, 1) else rows)
    if rows.ndim != 2 or rows.shape[1] != (columns or rows.shape[1] or 1):
        raise InputError(f"{what} have shape {rows.shape}; give (rows, {columns or 'columns'})")
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(1))):
        raise InputError(
            f"{what} have missing or infinite values, first in row {bad[0]}; drop or fill those rows"
        )
    return rows


def as_pairs(x: ArrayLike, y: ArrayLike, which: str = "the") -> tuple[np.ndarray, np.ndarray]:
    """Inputs (rows, dim) and their targets (rows, tasks)."""
    inputs, targets = as_rows(x, f"{which} inputs"), as_rows(y, f"{which} targets")
    if len(inputs) != len(targets):
        raise InputError(f"{which} inputs have {len(inputs)} rows, but {which} targets have {len(targets)}")
    return inputs, targets
