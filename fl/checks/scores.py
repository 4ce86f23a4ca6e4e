"""Checks of a fit's errors: their size, their intervals, and any wave that is left in them."""

import numpy as np
from scipy.special import bdtr, gammainc

from fl.checks.remedies import remedy
from fl.checks.unseen import View
from fl.inference import Posterior
from fl.periodogram import strongest_wave

CHANCE = 0.001
"""A check fails only on what matters, and what a sound fit would show less often than this."""
WORSE, STANDARD_ERRORS = 1.2, 3.0
LEAST_COVERAGE, WIDEST, SLIGHT = 0.85, 2.0, 0.05
WAVE_SHARE = 0.1


def error(posterior: Posterior, view: View) -> str | None:
    """The log of a ratio of mean squares has the standard error of the mean of a²/ā² − b²/b̄²."""
    own = (view.errors**2).mean(1)
    for name, errors in (("a constant", view.constant), ("a linear fit", view.linear)):
        other = (errors**2).mean(1)
        ratio, spread = own.mean() / other.mean(), np.std(own / own.mean() - other / other.mean())
        if WORSE**2 < ratio < np.inf and np.log(ratio) > STANDARD_ERRORS * spread / np.sqrt(view.freedom):
            if name != "a constant" and view.relative(view.errors) < 1e-3:
                continue  # Both are all but exact.
            return (
                f"{view.where}, the RMSE is {ratio**0.5:.3g} times that of {name}. {remedy(posterior, view)}"
            )
    return None


def coverage(posterior: Posterior, view: View) -> str | None:
    share, count = view.coverage, view.freedom
    if not (view.prediction.sd_y > 0).all():
        return None
    if share < LEAST_COVERAGE and bdtr(round(share * count), count, 0.95) < CHANCE:
        return (
            f"{view.where}, the 95% intervals hold only {share:.0%} of the targets. {remedy(posterior, view)}"
        )
    square = np.mean(view.standard**2)
    learned = {hyper.kind for hyper in posterior.model.learned_hypers().values()}
    # Exact targets under a small fixed noise have errors far below it, and nothing is amiss.
    slight = "noise" not in learned and view.relative(view.prediction.sd_y) < SLIGHT
    if (
        view.unseen
        and not slight
        and 0 < square < WIDEST**-2
        and gammainc(count / 2, count * square / 2) < CHANCE
    ):
        return (
            f"{view.where}, the intervals are {square**-0.5:.3g} times as wide as the errors call for. "
            f"{remedy(posterior, view)}"
        )
    return None


def waves(posterior: Posterior, view: View) -> str | None:
    """A fit that takes a fast signal for noise passes the other checks. A wave of share s has the power sN/2.

    Leave-one-out errors are nearly white only where the noise is most of them, so other fits are not judged.
    """
    if np.mean(view.prediction.variances) > 0.25 * np.mean(view.prediction.noises**2):
        return None
    standard = np.nan_to_num(view.standard, posinf=0, neginf=0)
    found = [strongest_wave(column, standard, fewest=2) for column in view.x.T]
    axis = int(np.argmax([wave.power for wave in found]))
    wave = found[axis]
    if wave.chance * len(found) < CHANCE and 2 * wave.power / len(standard) > WAVE_SHARE:
        return (
            f"The fit's errors hold a wave of about {wave.cycles:.0f} cycles along input {axis + 1}, which "
            f"it has taken for noise. {remedy(posterior, view)}"
        )
    return None
