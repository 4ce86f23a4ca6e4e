"""Planted problems, whose right answer is known at any size (Cook, Gelman and Rubin 2006; Talts et al. 2018).

Draw θ* and f* from the model's prior, and y from them. Then (θ*, f*) is one exact draw from the posterior
given y. So the rank of any function of it among a correct method's draws is uniform.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy.special import ndtr

from fl.data.dataset import Dataset, Truth, Units
from fl.errors import InputError, NumericalError
from fl.inference import Draw, Posterior
from fl.inference.guards import CAUSE
from fl.metrics.montecarlo import is_sample
from fl.models import Model

PLANTED = "planted"
"""The entry of a data set's `source` that holds the planted values."""
RANK = "planted/rank/"
RANKED_DRAWS = 1000
MOST_ENTRIES = 4
"""Of a vector of hyperparameters. Each quantity that is tested costs the others some power."""


def _places(probes: int) -> dict[str, int]:
    return {"f_middle": probes // 2, "f_edge": 0}


def _quantities(draw: Draw, probes: Array) -> dict[str, Array]:
    """Functions of θ and y that ignore the order of units."""
    model, middle = draw.model, len(probes) // 2
    gram = model.gram(probes[middle : middle + 1], probes)[0]
    found = {
        "log_evidence": draw.log_evidence(),
        "log_prior": model.log_prior(),
        "gram_diagonal": gram[middle],
        "gram_entry": gram[3 * middle // 4],
    }
    for hyper in model.learned_hypers().values():
        values = hyper().ravel()[:MOST_ENTRIES]
        found |= {hyper.name + f"_{entry}" * (len(values) > 1): value for entry, value in enumerate(values)}
    return found


@jax.jit
def _drawn(model: Model, key: PRNGKeyArray, x: Array, y_like: Array, at: Array, probes: Array) -> tuple:
    theta_key, y_key, f_key = jax.random.split(key, 3)
    model = model.at(model.draw_theta(theta_key))
    if model.likelihood is None:
        y, readout = model.covariance(x).sample(y_key, y_like.shape[1]), None
    else:
        basis, (readout_key, y_key) = model.basis(x), jax.random.split(y_key)
        readout = jax.random.normal(readout_key, (basis.shape[1], y_like.shape[1]))
        y = model.likelihood.of_training_rows(model.noise(), x).sample(y_key, basis @ readout)
        y = jnp.where(jnp.isnan(y_like), jnp.nan, y)
    draw = Draw(model, readout, x, y, jnp.zeros((), int))
    return y, draw.f(f_key, at), model, _quantities(draw, probes)


def _observed(model: Model, key: PRNGKeyArray, dataset: Dataset, f: np.ndarray) -> np.ndarray:
    """The test rows' targets."""
    if model.likelihood is None:
        return f + float(model.noise()) * np.asarray(jax.random.normal(key, f.shape))
    likelihood = model.likelihood.of_new_rows(model.noise(), jnp.asarray(dataset.x_test))
    if dataset.errors_test is not None:
        likelihood = likelihood.at(noise=jnp.hypot(likelihood.noise, dataset.errors_test))
    return np.asarray(likelihood.sample(key, jnp.asarray(f)), float)


def plant(model: Model, dataset: Dataset, key: PRNGKeyArray) -> Dataset:
    """The same inputs, with targets that are drawn from the model's own prior."""
    if not len(dataset.x_train):
        raise InputError("a planted problem needs training rows; raise `data.n_train`")
    key, noise_key = jax.random.split(key)
    at = np.vstack([dataset.x_test, dataset.probes])
    *drawn, model, values = _drawn(model, key, dataset.x_train, dataset.y_train, at, dataset.probes)
    (y, f), values = jax.device_get((drawn, values))
    if not all(np.isfinite(each).all() for each in (y[~np.isnan(dataset.y_train)], f, *values.values())):
        raise NumericalError(f"the planted targets are not finite: {CAUSE}, or narrow the priors")
    f_test, f_probes = np.split(f, [len(dataset.x_test)])
    values |= {name: f_probes[place, 0] for name, place in _places(len(f_probes)).items()}
    source = {name: value for name, value in dataset.source.items() if name != "covariance_error"}
    notes = () if dataset.truth else dataset.notes
    return replace(
        dataset,
        y_train=y,
        y_test=_observed(model, noise_key, dataset, f_test),
        y_units=Units.identity(y.shape[1]),
        subspace=None,
        truth=Truth(
            None,
            float(model.noise()),
            f_test,
            f_probes,
            "gaussian" if model.likelihood is None else "planted",
        ),
        notes=(*notes, "The targets are planted: they are drawn from the model's own prior."),
        source=source | {PLANTED: {name: float(value) for name, value in values.items()}},
    )


def _rank(below: float, tied: float, draws: int | None, uniform: float) -> float:
    """Among L random draws, the planted value has L + 1 places. Ties are broken at random."""
    own = 1 / draws if draws else 0.0
    return float((below + uniform * (tied + own)) / (1 + own))


def planted_metrics(posterior: Posterior, dataset: Dataset, key: PRNGKeyArray) -> dict[str, float]:
    """The rank of each planted value, from 0 to 1. A quantity that cannot vary has none."""
    if (planted := dataset.source.get(PLANTED)) is None:
        return {}
    kept = posterior.thin(RANKED_DRAWS) if is_sample(posterior) else posterior
    weights, draws = kept.weights, len(kept) if is_sample(posterior) else None
    uniforms = iter(np.asarray(jax.random.uniform(jax.random.fold_in(key, 1), (len(planted),))))
    metrics = {"planted/log_evidence": planted["log_evidence"]}
    for name, values in kept.each(_quantities, dataset.probes).items():
        tied = np.isclose(values, planted[name], rtol=1e-8, atol=1e-12)
        if not tied.all():
            below = weights @ ((values < planted[name]) & ~tied)
            metrics[RANK + name] = _rank(below, weights @ tied, draws, next(uniforms))
    places = _places(len(dataset.probes))
    prediction = kept.predict(dataset.probes[list(places.values())])
    for point, name in enumerate(places):
        means, sds = prediction.means[:, point, 0], prediction.variances[:, point, 0] ** 0.5
        if sds.any() or not np.allclose(means, planted[name], rtol=1e-6):
            # Given θ, f is normal, unless the method has drawn the readout too.
            below = prediction.weights @ ndtr((planted[name] - means) / np.maximum(sds, 1e-150))
            metrics[RANK + name] = _rank(below, 0.0, None if sds.any() else draws, next(uniforms))
    return metrics
