"""Give a built model its likelihood, once the training rows are known."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fl.errors import InputError
from fl.likelihoods import Additive, Bernoulli, Categorical, Gaussian, Likelihood, likelihood_of
from fl.models.base import Model
from fl.models.latent import Hyper
from fl.models.observation import Observation


class Rows(NamedTuple):
    """What a likelihood needs to know of the training rows."""

    x: np.ndarray
    y: np.ndarray
    errors: np.ndarray | None = None
    classes: tuple = ()

    @classmethod
    def none(cls, dim: int, spec: Any) -> "Rows":
        tasks = 2 if isinstance(likelihood_of(spec.likelihood), Categorical) else 1
        return cls(np.zeros((0, dim)), np.zeros((0, tasks)))


def observing(model: Model, spec: Any, rows: Rows) -> Model:
    """The model under the spec's likelihood. With one Gaussian noise on complete targets, it is unchanged."""
    likelihood, (x, y, errors, classes) = likelihood_of(spec.likelihood), rows
    if type(likelihood) is Gaussian and not likelihood.given() and errors is None and not np.isnan(y).any():
        return model
    if model.conditions_itself():
        raise InputError(
            f"{type(model).__name__} has its own way to condition on y, so it takes only one Gaussian "
            "noise, on complete targets with no known errors; use another model for anything else"
        )
    for name in {"noise", *(hyper.kind for hyper in model.hypers())} & {*likelihood.option_names()}:
        raise InputError(
            f"the model has a {name} too, so give that of {type(likelihood).__name__} another name"
        )
    _check(likelihood, spec, y, errors)
    if isinstance(likelihood, Bernoulli | Categorical) and not classes:
        classes = tuple(range(2 if isinstance(likelihood, Bernoulli) else y.shape[1]))
    model.likelihood = Observation(likelihood, spec, x, y, errors, classes)
    if not likelihood.has_noise:
        model.noise = Hyper("noise", 1.0)
    elif model.likelihood.noises is not None:
        model.noise = Hyper("noise", spec.noise)
    if model.likelihood.runs_own_code:
        _check_own(model, x, y)
    return model


def _check(likelihood: Likelihood, spec: Any, y: np.ndarray, errors: np.ndarray | None) -> None:
    name = type(likelihood).__name__
    likelihood.check_targets(y)
    if not likelihood.has_noise:
        if errors is not None:
            raise InputError(f"known errors add to the noise, which the likelihood {name} does not have")
        if "noise" in spec.learn:
            raise InputError(f"`model.learn` noise: the likelihood {name} has no noise to learn")
    elif spec.noise == 0:
        varies = isinstance(likelihood, Additive) and likelihood.noise_varies_with
        if varies or errors is None or not (errors > 0).all():
            raise InputError(
                "Student's noise, a noise that varies, missing targets and known errors of 0 each need "
                "`model.noise` above 0"
            )


def _check_own(model: Model, x: np.ndarray, y: np.ndarray) -> None:
    """A density that is summed, or broadcast, would silently count rows too often."""
    assert model.likelihood is not None
    name, f = model.likelihood.kind.__name__, jnp.zeros(y.shape)
    likelihood = model.likelihood.of_training_rows(model.noise(), jnp.asarray(x))
    if (shape := np.shape(likelihood.log_prob(f, f))) not in (y.shape, (len(y), 1)):
        raise InputError(f"{name}.log_prob returns the shape {shape} for y and f of the shape {y.shape}")
    if model.likelihood.has_gaps and shape != y.shape:
        raise InputError(f"{name} takes a row's targets together, so none may be missing")
    if (shape := np.shape(likelihood.sample(jax.random.key(0), f))) != y.shape:
        raise InputError(f"{name}.sample returns the shape {shape} for an f of the shape {y.shape}")
    at_zero = np.asarray(model.log_likelihood(jnp.asarray(x), jnp.asarray(y), f))
    if len(bad := np.flatnonzero(~np.isfinite(at_zero).all(1))):
        raise InputError(
            f"{name}.log_prob is not finite at f = 0 for the target in row {bad[0]}; it must allow every "
            "real f, so put any link inside it"
        )
