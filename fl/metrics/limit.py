"""The kernels that are known without drawing any weights: a prior mean, and the limit of infinite width."""

from dataclasses import replace

import jax
import numpy as np

from fl.inference import Posterior
from fl.kernels import Kernel
from fl.metrics.grams import without_rows
from fl.models import Model
from fl.models.hidden import kernel_hypers, limit_cost

WORK = 2000
"""A limit is computed at this many values of the hyperparameters, over its cost."""


@jax.jit
def prior_mean_kernel(model: Model) -> Kernel | None:
    """The model's own answer, compiled."""
    return model.prior_mean_kernel()


def hyper_quadrature(posterior: Posterior) -> Posterior:
    """The draws of a network's hyperparameters, without its weights; few enough to compute each limit.

    The draws are sorted by their lengthscale, or else their smoothness, and cut into groups if there are
    many. Each keeps its mean of what a kernel is nearly linear in: 1/l² for a lengthscale, and otherwise the
    value.
    """
    model, kernels = posterior.model, without_rows(posterior)
    hypers = kernel_hypers(model)
    shaping = [name for kind in ("lengthscale", "smoothness") for name in hypers if hypers[name].kind == kind]
    groups = [np.flatnonzero(posterior.weights)]
    if shaping:
        place = posterior.theta[shaping[0]].reshape(len(posterior), -1).mean(1)[groups[0]]
        groups = np.array_split(groups[0][np.argsort(place)], min(WORK // limit_cost(model), len(place)))

    def node(name: str, group: np.ndarray) -> np.ndarray | float:
        power = -2 if hypers[name].kind == "lengthscale" else 1
        return (
            np.log(np.average(np.exp(power * posterior.theta[name][group]), 0, posterior.weights[group]))
            / power
        )

    theta = {name: np.array([node(name, group) for group in groups]) for name in hypers}
    weights = np.array([posterior.weights[group].sum() for group in groups])
    return replace(kernels, theta=theta, weights=weights, chains=0, independent=False, monitors={})
