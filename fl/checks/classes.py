"""Checks of a classifier: its log-loss beside those of two simple fits, and its confidence."""

import warnings

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from fl.checks.remedies import other_kernel
from fl.checks.scores import CHANCE, STANDARD_ERRORS, WORSE
from fl.checks.unseen import MOST_ROWS, READOUT_DRAWS, RIDGE_ROWS, TEST_DRAWS, spread
from fl.data.labels import class_of
from fl.inference import Posterior
from fl.inference.classified import Chances, Classified

LEAST_EXCESS = 0.05
"""A log-loss that is worse by fewer nats does not matter."""
WIDEST_GAP = 0.1
"""Between the mean probability of the likeliest class and the accuracy."""
SHARED = 2.0
"""A sound fit's own error moves a mean over test rows as the noise of N/SHARED labels would."""
STRENGTHS, ITERATIONS, FOLD = (0.01, 0.1, 1.0, 10.0), 50, 4
LOGISTIC_FLOATS = 500_000
"""Logistic regression sees at most so many inputs in all."""


def base_rates(labels: Int[np.ndarray, " rows"], classes: int) -> Float[np.ndarray, " classes"]:
    return (np.bincount(labels, minlength=classes) + 0.5) / (len(labels) + 0.5 * classes)


def logistic(x: np.ndarray, labels: Int[np.ndarray, " rows"], classes: int, at: np.ndarray) -> Chances:
    """On standardised inputs, at the penalty that does best on every fourth row of each class."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    centre, scale = x.mean(0), np.where(np.ptp(x, axis=0) > 0, x.std(0), 1)
    x, at = (x - centre) / scale, (at - centre) / scale

    def chances(strength: float, rows: np.ndarray, points: np.ndarray) -> Chances:
        found = np.tile(base_rates(labels[rows], classes), (len(points), 1))
        if np.ptp(labels[rows]):
            fitted = LogisticRegression(C=strength, max_iter=ITERATIONS).fit(x[rows], labels[rows])
            # One row's worth stays with the base rates, so that no class is impossible.
            found /= len(rows) + 1
            found[:, fitted.classes_] += fitted.predict_proba(points) * len(rows) / (len(rows) + 1)
        return found

    order = np.argsort(labels, kind="stable")
    held, rest = order[1::FOLD], np.delete(order, slice(1, None, FOLD))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        best = min(STRENGTHS, key=lambda c: Classified(chances(c, rest, x[held]), labels[held]).losses.mean())
        return chances(best, order, at)


def _remedy(posterior: Posterior) -> str:
    return other_kernel(posterior) if posterior.converged else "Mend the fit's convergence first."


def loss(own: Classified, others: dict[str, Chances], count: float) -> str | None:
    """`count` is how many of the cases may be taken as independent."""
    for name, chances in others.items():
        losses = Classified(chances, own.observed).losses
        ours, theirs, error = own.losses.mean(), losses.mean(), np.std(own.losses - losses) / count**0.5
        if ours - theirs > max((WORSE - 1) * theirs, LEAST_EXCESS, STANDARD_ERRORS * error):
            return f"the log-loss is {ours:.3g}, and that of {name} is {theirs:.3g}."
    return None


def confidence(own: Classified, count: float) -> str | None:
    """If the probabilities are right, each case is correct with the probability of its likeliest class."""
    claimed, accuracy = own.confidence.mean(), own.correct.mean()
    # One more case of doubt keeps a single error among sure predictions from counting.
    variance = (np.mean(own.confidence * (1 - own.confidence)) + 1 / count) / count
    if abs(claimed - accuracy) > max(WIDEST_GAP, -ndtri(CHANCE / 2) * variance**0.5):
        return (
            f"the likeliest class is given {claimed:.0%} on average and is right in {accuracy:.0%} of the "
            f"rows, so the probabilities are too {'sure' if claimed > accuracy else 'cautious'}."
        )
    return None


def independent(test_rows: int, training_rows: int) -> float:
    return 1 / (1 / test_rows + SHARED / training_rows)


def check_classes(
    posterior: Posterior, x_test: np.ndarray | None, y_test: np.ndarray | None
) -> tuple[dict[str, float], list[str]]:
    """Without test rows, a fit must at least match the base rates on its training rows."""
    assert posterior.model.likelihood is not None
    x, y, classes = np.asarray(posterior.x), np.asarray(posterior.y), len(posterior.model.likelihood.classes)
    at, observed = (x, y) if x_test is None or y_test is None else (x_test, y_test)
    rows, tested = spread(len(at), MOST_ROWS), x_test is not None
    prediction = posterior.thin(TEST_DRAWS if tested else READOUT_DRAWS).predict(at[rows])
    own = Classified.of(prediction, observed[rows], classes)
    if own is None or len(own.observed) != len(rows) or np.isnan(y).any():
        return {}, []
    labels = class_of(y)
    others = {"the base rates": np.tile(base_rates(labels, classes), (len(rows), 1))}
    if not tested:
        failed = loss(own, others, len(rows))
        return {}, [f"On its own training rows, {failed} {_remedy(posterior)}"] if failed else []
    train = spread(len(x), int(np.clip(LOGISTIC_FLOATS // x.shape[1], MOST_ROWS, RIDGE_ROWS)))
    others["logistic regression"] = logistic(x[train], labels[train], classes, at[rows])
    names = "check/base_rate_log_loss", "check/logistic_log_loss"
    losses = (float(Classified(chances, own.observed).losses.mean()) for chances in others.values())
    count = independent(len(rows), len(x))
    failures = filter(None, (loss(own, others, count), confidence(own, count)))
    return dict(zip(names, losses, strict=True)), [
        f"On the test rows, {each} {_remedy(posterior)}" for each in failures
    ]
