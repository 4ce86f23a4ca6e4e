"""Checks for rows that occur twice, which a model counts as separate measurements."""

import numpy as np

from fl.copies import distinct_rows

WORRYING_SHARE = 0.02


def in_training(x: np.ndarray, y: np.ndarray) -> str | None:
    copies = len(x) - len(distinct_rows(x, y))
    if copies < WORRYING_SHARE * len(x):
        return None
    return (
        f"{copies:,} of the {len(x):,} training rows repeat another exactly, target included. Each counts as "
        "a new measurement, which makes the noise and the intervals too small. If they are copies, remove "
        "them."
    )


def in_test(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, y_test: np.ndarray) -> str | None:
    if len(distinct_rows(np.vstack([x, x_test]), np.vstack([y, y_test]))) == len(x) + len(x_test):
        return None
    seen = {row.tobytes() for row in np.hstack([x, y])}
    copies = sum(row.tobytes() in seen for row in np.hstack([x_test, y_test]))
    if copies < WORRYING_SHARE * len(x_test):
        return None
    return (
        f"{copies:,} of the {len(x_test):,} test rows are also training rows, which flatters the test "
        "scores. If they are copies, remove them before the rows are split."
    )
