"""Arrays as users give them."""

from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from fl.errors import InputError


def column_names(values: object) -> tuple[str, ...]:
    """Those of a DataFrame, if they are all text and all differ."""
    names = tuple(getattr(values, "columns", ()))
    return names if all(isinstance(name, str) for name in names) and len(set(names)) == len(names) else ()


def by_name(values: Any, names: tuple[str, ...]) -> Any:
    """A DataFrame's columns in this order. Anything without names is left as it is."""
    if not (names and (given := column_names(values))):
        return values
    if absent := [name for name in names if name not in given]:
        raise InputError(f"the frame has no column {absent[0]}; give {', '.join(names)}")
    return values[list(names)]


def as_rows(
    values: ArrayLike, what: str, columns: int | None = None, gaps: bool = False
) -> Float[np.ndarray, "rows columns"]:
    """Finite numbers with a row for each observation. A flat list is one column.

    With `gaps`, some of a row's values may be NaN, but not all.
    """
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        rows: np.ndarray = np.ma.filled(np.ma.asarray(values, float), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} are not a table of real numbers: {error}") from error
    rows = np.asarray(rows.reshape(-1, 1) if rows.ndim < 2 and columns in (None, 1) else rows)
    if rows.ndim != 2 or rows.shape[1] != (columns or rows.shape[1] or 1):
        raise InputError(f"{what} have shape {rows.shape}; give (rows, {columns or 'columns'})")
    sound = np.isfinite(rows).any(1) & ~np.isinf(rows).any(1) if gaps else np.isfinite(rows).all(1)
    if len(bad := np.flatnonzero(~sound)):
        raise InputError(
            f"{what} have missing or infinite values, first in row {bad[0]}; drop or fill those rows"
        )
    return rows


def as_pairs(x: ArrayLike, y: ArrayLike, which: str = "the") -> tuple[np.ndarray, np.ndarray]:
    """Inputs (rows, dim) and their targets (rows, tasks)."""
    inputs, targets = as_rows(x, f"{which} inputs"), as_rows(y, f"{which} targets", gaps=True)
    if len(inputs) != len(targets):
        raise InputError(f"{which} inputs have {len(inputs)} rows, but {which} targets have {len(targets)}")
    return inputs, targets


def as_errors(errors: ArrayLike, y: np.ndarray) -> np.ndarray:
    """The known error sd of each target, from one for each target, for each row, or for all."""
    try:
        sds = np.asarray(errors, float)
        sds = np.where(np.isnan(y), 1, np.broadcast_to(sds[:, None] if sds.ndim == 1 else sds, y.shape))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the errors must be an sd for each row, or for each of {y.shape} targets"
        ) from error
    if len(bad := np.flatnonzero(~(np.isfinite(sds) & (sds >= 0)).all(1))):
        raise InputError(f"the errors are sds, so they cannot be negative or missing, as in row {bad[0]}")
    return sds
