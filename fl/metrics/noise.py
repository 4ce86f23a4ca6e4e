"""One noise sd for any likelihood: the σ under which Grams are compared."""

import numpy as np
from jaxtyping import Array, Float

from fl.data.dataset import Dataset
from fl.inference import Draw, Posterior
from fl.likelihoods import Bernoulli, Categorical
from fl.metrics.grams import without_rows

MOST_DRAWS, MOST_ROWS = 200, 2000


def _variances(draw: Draw, x: Array) -> Array:
    assert draw.model.likelihood is not None
    return draw.model.likelihood.sds(draw.model.noise(), x) ** 2


def _row_variances(posterior: Posterior, dataset: Dataset) -> Float[np.ndarray, "rows #tasks"]:
    """The posterior mean of σ² at evenly spaced training rows, without their known errors."""
    x = dataset.x_train if len(dataset.x_train) else dataset.probes
    return without_rows(posterior).thin(MOST_DRAWS).expect(_variances, x[:: -(-len(x) // MOST_ROWS)])


def noise_of(posterior: Posterior, dataset: Dataset) -> float:
    """The teacher's noise sd, or else the root of the posterior's mean variance, with any known errors.

    Labels have none. Where the classes are equally likely, a label has the Fisher information of a Gaussian
    observation of variance 4, or of variance C for each of C logits, so those stand in. Any other likelihood
    without a noise has 1.
    """
    likelihood, truth, tasks = posterior.model.likelihood, dataset.truth, dataset.y_train.shape[1]
    if dataset.classes or (likelihood and likelihood.kind in (Bernoulli, Categorical)):
        several = likelihood is not None and likelihood.kind is Bernoulli
        return 2.0 if tasks == 1 or several else tasks**0.5
    noisy = likelihood is None or likelihood.kind.has_noise
    if truth and (noisy or truth.noise):
        return truth.noise
    if likelihood is None:
        noises = without_rows(posterior).hyperparameters()[posterior.model.noise.name]
        return float(np.sqrt(posterior.weights @ noises**2))
    if not noisy:
        return 1.0
    errors = dataset.errors_train
    known = 0.0 if errors is None else np.mean(errors[~np.isnan(dataset.y_train)] ** 2)
    return float(np.sqrt(_row_variances(posterior, dataset).mean() + known))


def noise_range(posterior: Posterior, dataset: Dataset) -> dict[str, float]:
    """The least and the most of a noise that varies with the input, in the model's units."""
    if posterior.model.likelihood is None or posterior.model.likelihood.profile is None:
        return {}
    sds = np.sqrt(_row_variances(posterior, dataset))
    return {"noise/min": float(sds.min()), "noise/max": float(sds.max())}
