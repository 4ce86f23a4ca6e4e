"""Checks that the noise and the lengthscale have not run to the ends of their useful ranges."""

import numpy as np

from fl.checks.remedies import remedy
from fl.checks.unseen import View
from fl.inference import Posterior

LEAST_NOISE, LEAST_EXPLAINED = 0.01, 0.02


def noise(posterior: Posterior, view: View) -> str | None:
    ratio = np.mean(view.prediction.noises) / np.sqrt(np.median(view.errors**2))
    if posterior.model.noise.learned and view.unseen and ratio < LEAST_NOISE:
        return (
            f"The learned noise is {ratio:.0e} of the typical leave-one-out error, so intervals beside a "
            "training row have almost no width. Unless the targets are exact, set `model.noise` and leave "
            f"it out of `model.learn`. {remedy(posterior, view)}"
        )
    return None


def reach(posterior: Posterior, view: View) -> str | None:
    """The kernel has most of the variance, and yet knowing the other rows removes none of it."""
    left, noises = np.mean(view.prediction.variances), np.mean(view.prediction.noises**2)
    if view.prior_variance > noises and left > (1 - LEAST_EXPLAINED) * view.prior_variance:
        return (
            "The lengthscale is so short that no training row says anything about another, so the kernel "
            f"acts as noise. {remedy(posterior, view)}"
        )
    return None
