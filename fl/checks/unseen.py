"""A fit's errors on rows that it has not seen, beside those of a constant and of ridge regression."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fl.inference import Draw, Posterior, Prediction
from fl.inference.optimise.blocks import neighbours
from fl.inference.optimise.objective import weight_names
from fl.models import Offer

PerRow = Float[np.ndarray, "rows tasks"]
MOST_ROWS, RIDGE_ROWS, PATCHES = 1000, 4000, 8
DRAWS, MEMBERS, READOUT_DRAWS, TEST_DRAWS = 4, 16, 50, 100
ROWS_PER_ERROR = 4
"""A fit's errors have about one degree of freedom for so many training rows."""
PENALTIES = np.logspace(-8, 4, 25)
"""Of ridge regression on standardised inputs, per row."""


class View(NamedTuple):
    where: str
    """It begins a sentence."""
    x: Float[np.ndarray, "rows dim"]
    prediction: Prediction
    y: PerRow
    constant: PerRow
    linear: PerRow
    """With `constant`, the errors of the two simple fits."""
    freedom: int
    """How many of the errors may be taken as independent."""
    unseen: bool = True
    """False if weights were fitted to these rows, so that the fit looks better than it is."""
    prior_variance: float = np.nan
    """The mean prior variance of f at these rows."""

    @property
    def errors(self) -> PerRow:
        return self.y - self.prediction.mean

    @property
    def coverage(self) -> float:
        return float(np.mean(np.abs(self.prediction.cdf(self.y) - 0.5) <= 0.475))

    def relative(self, errors: PerRow) -> float:
        """Their root mean square, over that of the constant's."""
        return float(np.sqrt(np.mean(errors**2) / np.mean(self.constant**2)))


def ridge(x: np.ndarray, y: PerRow, at: np.ndarray) -> tuple[PerRow, np.ndarray]:
    """Its leave-one-out errors at the penalty that makes them least, and its predictions at `at`."""
    centre, scale, rows = x.mean(0), np.where(np.ptp(x, axis=0) > 0, x.std(0), 1), len(x)
    left, values, right = np.linalg.svd((x - centre) / scale, full_matrices=False)
    along = left.T @ (y - y.mean(0))

    def errors(penalty: float) -> PerRow:
        kept = values**2 / (values**2 + rows * penalty)
        return (y - y.mean(0) - left @ (kept[:, None] * along)) / (1 - 1 / rows - left**2 @ kept)[:, None]

    penalty = min(PENALTIES, key=lambda each: np.nan_to_num(np.mean(errors(each) ** 2), nan=np.inf))
    slopes = right.T @ ((values / (values**2 + rows * penalty))[:, None] * along)
    return errors(penalty), y.mean(0) + (at - centre) / scale @ slopes


def held_out(posterior: Posterior, x_test: np.ndarray, y_test: PerRow) -> View:
    """The part of the errors that is the fit's own, and not noise, is shared by neighbouring test rows."""
    train, test = _spread(np.shape(posterior.x)[0], RIDGE_ROWS), _spread(len(x_test), MOST_ROWS)
    x, y, at, y_test = (
        np.asarray(posterior.x)[train],
        np.asarray(posterior.y)[train],
        x_test[test],
        y_test[test],
    )
    prediction = posterior.thin(TEST_DRAWS).predict(at)
    shared = np.mean(np.nan_to_num(prediction.sd_f**2 / prediction.sd_y**2, nan=1) ** 2)
    count = 1 / (1 / len(at) + shared * ROWS_PER_ERROR / np.shape(posterior.x)[0])
    simple = y_test - y.mean(0), y_test - ridge(x, y, at)[1]
    return View("On the test rows", at, prediction, y_test, *simple, max(round(count), 1))


def _spread(rows: int, most: int) -> np.ndarray:
    return np.linspace(0, rows - 1, min(rows, most)).astype(int)


def _patches(x: np.ndarray) -> np.ndarray:
    """Blocks of neighbours from all over the table, which keep its density as a random subset would not."""
    if len(x) <= MOST_ROWS:
        return np.arange(len(x))
    count = -(-len(x) * PATCHES // MOST_ROWS)
    return neighbours(x, count)[_spread(count, PATCHES)].ravel()


def _leave_one_out(draw: Draw) -> tuple[Array, ...]:
    """With P = C⁻¹, row i given the others has the mean y − (Py)ᵢ/Pᵢᵢ and the variance 1/Pᵢᵢ.

    The errors have the correlations Rᵢⱼ = Pᵢⱼ/√(PᵢᵢPⱼⱼ), so their mean square has N²/ΣR² degrees of freedom.
    """
    precision = draw.model.covariance(draw.x).solve(jnp.eye(len(draw.x)))
    variances, prior = 1 / jnp.diagonal(precision), draw.model.variances(draw.x).mean()
    freedom = len(draw.x) ** 2 / (variances @ precision**2 @ variances)
    return draw.y - variances[:, None] * (precision @ draw.y), variances, draw.model.noise(), prior, freedom


def left_out(posterior: Posterior) -> View | None:
    """Each of at most 1,000 training rows is predicted from the rest of them, with θ as it was fitted."""
    if posterior.model.needs_every_row:
        return None
    rows = _patches(np.asarray(posterior.x))
    x, y = np.asarray(posterior.x)[rows], np.asarray(posterior.y)[rows]
    simple = (y - y.mean(0)) * len(y) / (len(y) - 1), ridge(x, y, x[:0])[0]
    if posterior.readout is not None:  # A fitted readout cannot forget a row.
        prediction = posterior.thin(READOUT_DRAWS).predict(x)
        return View("On its own training rows", x, prediction, y, *simple, len(x), unseen=False)
    few = posterior.thin(DRAWS if posterior.chains or posterior.independent else MEMBERS)
    draws = Posterior(few.model, x, y, few.theta, few.weights)
    means, variances, noises, prior, freedom = draws.each(_leave_one_out)
    tasks, of_f = np.ones(y.shape[1]), np.maximum(variances - noises[:, None] ** 2, 0)
    prediction = Prediction(few.weights, means, of_f[:, :, None] * tasks, noises[:, None] * tasks)
    unseen = Offer.ENUMERABLE in few.model.offers() or not weight_names(few.model)
    count = max(round(float(few.weights @ np.nan_to_num(freedom))), 1)
    where = "With each training row left out in turn"
    return View(where, x, prediction, y, *simple, count, unseen, float(few.weights @ prior))
