"""A check for a few wild values, which pull a Gaussian fit towards them and inflate its noise."""

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.special import ndtri

from fl.checks.unseen import DRAWS, View
from fl.inference import Posterior

SUSPECT = 4.0
"""Rows are examined only if an error is so many robust sds."""
FAR, GAP, SHARE = 6.0, 1.5, 0.25
"""A wild error is FAR times the others' root mean square, and GAP times their largest. The wild ones
together have this SHARE of the squared errors."""
SURPRISING, SLIGHT = 3.0, 0.1
"""The largest is so many of the fit's own sds, and none is under this share of the targets' sd."""
NEIGHBOURS, APART = 3, 0.5
"""A wild target is this share of its error from the targets of the rows that best predict it."""
ALONE, INSIDE = 4.0, 2.0
"""Its z-score is ALONE times theirs. Its predictive variance is under INSIDE times the median, so that it is
no extrapolation."""
ROWS_PER_WILD, MOST_WILD, MOST_TASKS, MOST_NAMED = 10, 40, 8, 6


def wild_rows(
    covariance: Float[np.ndarray, "rows rows"], y: Float[np.ndarray, " rows"]
) -> Int[np.ndarray, " wild"]:
    """Remove the row with the largest leave-one-out z-score, again and again, as in Rosner's test (1983).

    So a wild row neither hides another nor incriminates its neighbours. With P = C⁻¹, rows S given all others
    have the errors P_SS⁻¹(Py)_S and the covariance P_SS⁻¹, and removing a row is a step of Cholesky's method.
    """
    precision = cho_solve(cho_factor(covariance), np.eye(len(y)))
    weighted, diagonal, kept = precision @ y, np.diagonal(precision).copy(), np.ones(len(y), bool)
    steps, left, found = np.zeros((0, len(y))), weighted.copy(), np.zeros(0, int)
    scores = np.abs(left) / np.sqrt(diagonal)
    for _ in range(min(len(y) // ROWS_PER_WILD, MOST_WILD)):
        row = np.flatnonzero(kept)[scores.argmax()]
        step = (precision[row] - steps[:, row] @ steps) / np.sqrt(diagonal[row])
        left -= step * left[row] / np.sqrt(diagonal[row])
        steps, diagonal, kept[row] = np.vstack([steps, step]), diagonal - step**2, False
        scores, out = np.abs(left[kept]) / np.sqrt(diagonal[kept]), np.flatnonzero(~kept)
        given_rest = np.linalg.inv(precision[np.ix_(out, out)])
        errors = given_rest @ weighted[out]
        own = np.abs(errors) / np.sqrt(np.diagonal(given_rest))
        far = own.min() > max(FAR * np.sqrt(np.mean(scores**2)), GAP * scores.max())
        matters = own.max() > SURPRISING and np.abs(errors).min() > SLIGHT * y[kept].std()
        if far and matters and own @ own > SHARE * (own @ own + scores @ scores):
            # At a step or a peak that the kernel cannot follow, neighbours agree with a row, or err too.
            nearest = np.argsort(given_rest @ precision[np.ix_(out, kept)], axis=1)[:, :NEIGHBOURS]
            apart = np.abs(y[out, None] - y[kept][nearest]).min(1) > APART * np.abs(errors)
            alone = own > ALONE * scores[nearest].max(1)
            inside = np.diagonal(given_rest) < INSIDE * np.median(1 / diagonal[kept])
            found = out if 2 * (apart & alone & inside).sum() >= len(out) else found
    return found


def _suspect_tasks(view: View) -> list[int]:
    """Targets of two values are labels, of which a rare one is no outlier."""
    standard = np.abs(view.standard)
    worst = standard.max(0) / (np.median(standard, axis=0) / ndtri(0.75))
    tasks = (task for task in np.argsort(-worst)[:MOST_TASKS] if worst[task] > SUSPECT)
    return [task for task in tasks if len(np.unique(view.y[:, task])) > 2]


def values(posterior: Posterior, view: View) -> str | None:
    """`view` is of training rows, under Gaussian noise."""
    if view.rows is None or not (tasks := _suspect_tasks(view)):
        return None
    gram = posterior.thin(DRAWS).gram(view.x) if view.gram is None else view.gram
    gram = gram + float(posterior.model.output_bias)
    variances = view.prediction.sd_y**2 - view.prediction.sd_f**2
    try:
        found = [wild_rows(gram + np.diag(variances[:, task]), view.y[:, task]) for task in tasks]
    except (LinAlgError, ValueError):
        return None
    if not len(rows := view.rows[np.unique(np.concatenate(found))]):
        return None
    named = ", ".join(map(str, np.sort(rows)[:MOST_NAMED])) + ", …" * (len(rows) > MOST_NAMED)
    what = (
        f"{len(rows)} training rows have wild targets"
        if rows[1:].size
        else "A training row has a wild target"
    )
    return (
        f"{what}, over {FAR:.0f} times as far from the fit as is typical of the rest (counted from 0: "
        f"{named}). Gaussian noise lets such values pull the whole fit. Correct any mistakes, or use "
        "`model.likelihood='student-t'`."
    )
