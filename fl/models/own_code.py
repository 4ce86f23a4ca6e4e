"""Checks on a model in which the user's code takes part. Without them, its faults would be silent."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from fl.errors import InputError
from fl.kernels.function import require_covariance
from fl.kernels.tracing import program_hash
from fl.models.base import Model, Theta

CHECKED_ROWS = 256


def has_own_code(model: Model) -> bool:
    def is_own(part: nnx.Module) -> bool:
        return getattr(part, "runs_own_code", False) or not type(part).__module__.startswith(("fl.", "flax."))

    return any(is_own(part) for _, part in nnx.iter_modules(model))


def hash_of(model: Model, dim: int) -> str:
    """Of all that the model computes. It also refuses a Gram of the wrong shape."""
    name = type(model).__name__

    def computed(model: Model, x: Array, z: Array) -> tuple[Array, ...]:
        if np.shape(gram := model.gram(x, z)) != (len(x), len(z)):
            raise InputError(
                f"{name}.gram returns the shape {np.shape(gram)} for {len(x)} rows and {len(z)} points"
            )
        if model.likelihood is None:
            return gram, model.log_prior()
        likelihood, f = (
            model.likelihood.of_new_rows(model.noise(), x),
            gram[:, :1] * jnp.ones((1, model.likelihood.tasks)),
        )
        return gram, model.log_prior(), likelihood.log_prob(f, f), likelihood.sample(jax.random.key(0), f)

    return program_hash(computed, "a kernel or a model", model, np.zeros((2, dim)), np.zeros((3, dim)))


def require_unchanged(model: Model, dim: int) -> None:
    if model.program and hash_of(model, dim) != model.program:
        raise InputError(
            "a variable that the model's code reads has changed since the fit; restore it, or make it an "
            "argument, as in `lambda a, b, rate=rate: …`, and fit again"
        )


def _typical(model: Model) -> Theta:
    """The given hyperparameters, and prior weights: those that a model is built with may all be zero."""
    hypers = {name: hyper.value for name, hyper in model.learned_hypers().items()}
    return model.draw_theta(jax.random.key(0)) | hypers


@jax.jit
def _grams(model: Model, x: Array) -> tuple[Array, Array]:
    model = model.at(_typical(model))
    return model.gram(x, x), model.gram(x[:1], x[-2:])


@jax.jit
def _has_gradient(model: Model, x: Array) -> Array:
    theta = _typical(model)
    moving = {name: value for name, value in theta.items() if name not in model.choices()}
    slopes = jax.grad(lambda moved: model.at(theta | moved).gram(x, x).sum())(moving)
    return jnp.array([jnp.isfinite(slope).all() for slope in slopes.values()], bool).all()


def _some(x: np.ndarray | Array) -> np.ndarray | Array:
    return x[:: max(len(x) // CHECKED_ROWS, 1)]


def check_rows(model: Model, x: np.ndarray, y: np.ndarray) -> None:
    """The model's own checks, and that a Gram of the user's is a covariance at these rows."""
    model.check_rows(x, y)
    if not model.program or getattr(model, "runs_own_code", False) or len(x) < 2:
        return
    name, (gram, corner) = type(model).__name__, jax.device_get(_grams(model, _some(x)))
    require_covariance(gram, f"of {name}")
    if np.abs(corner - gram[:1, -2:]).max() > 1e-6 * np.abs(gram).max():
        raise InputError(
            f"an entry of the Gram of {name} depends on the other rows, so it is no kernel; compute any "
            "statistic of the rows beforehand, and pass it as an option"
        )


def require_gradient(model: Model, x: Array) -> None:
    if model.program and len(x) and not _has_gradient(model, _some(x)[:32]):
        raise InputError(
            f"the Gram of {type(model).__name__} has no finite gradient in θ; the usual cause is a root or a "
            "norm of a distance that is zero, so take the root before scaling, or add 1e-24 under it"
        )
