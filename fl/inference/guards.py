"""Refuse problems that memory or floating point cannot hold, before they give a wrong answer."""

import math
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Array

from fl.backend import batched, cores
from fl.errors import InputError, NumericalError
from fl.inference.method import Method
from fl.inference.posterior import Draw, Posterior, equal_weights
from fl.memory import crowding, require_memory
from fl.models import FeatureModel, Model

DOUBTFUL_CONDITION = 1e13
"""Beyond this condition number, a solve in float64 may keep fewer than three digits."""
HOPELESS_CONDITION = 1e15
HARMLESS_CONDITION = 1e11
CHECKED_DRAWS = 8
CHECKED_ROWS = 2000

CAUSE = (
    "the noise is too small for inputs this close together at this lengthscale, or for so few features; "
    "raise `model.noise`"
)


def check_size(model: Model, rows: int, copies: int = 1, option: str = "chains") -> None:
    floats = (copies if batched() else min(copies, cores())) * model.working_floats(rows)
    if isinstance(model, FeatureModel):
        remedy = f"a `model.width` {math.ceil(crowding(floats))} times smaller would fit"
    else:
        remedy = "use `model=RFF()` or `BNN`, whose memory is linear in the rows"
    if copies > 1:
        remedy += f", or lower `method.{option}`"
    require_memory(floats, f"fitting this model to {rows:,} rows", remedy)


def check_memory(method: Method) -> None:
    model, option = method.problem.model, method.copies_option
    check_size(model, len(method.problem.x))
    check_size(model, method.rows_at_once(), method.copies, option)
    # Records are held twice while they are joined or saved.
    require_memory(2 * method.kept_floats(), "keeping the draws", "lower `method.draws` or `model.width`")


def _condition_number(draw: Draw) -> Array:
    return draw.model.covariance(draw.x).condition_number()


def _condition_bound(draw: Draw) -> Array:
    """In the 1-norm, like `condition_number`: ‖C‖₁ ≤ n·max Cᵢᵢ and ‖C⁻¹‖₁ ≤ √n/σ², with nothing to factor."""
    largest = draw.model.variances(draw.x).max(initial=0) + draw.model.output_bias
    return len(draw.x) ** 1.5 * (largest / draw.model.noise() ** 2 + 1)


def _worst_condition(posterior: Posterior) -> float:
    """The condition number, or a bound on it if that is harmless."""
    draws = posterior.thin(CHECKED_DRAWS)
    if (bound := float(np.max(draws.each(_condition_bound)))) < HARMLESS_CONDITION:
        return bound
    worst = float(np.max(draws.each(_condition_number)))
    if not worst < HOPELESS_CONDITION:
        raise NumericalError(f"the covariance of the training rows is singular in float64: {CAUSE}")
    return worst


def check_conditioning(method: Method) -> None:
    """Refuse fixed hyperparameters whose covariance is singular. Learned ones may yet move elsewhere."""
    model, x, y, _ = method.problem
    if not model.learned_hypers() and len(x) <= CHECKED_ROWS and not method.regularises:
        theta = {name: np.asarray(value)[None] for name, value in model.theta().items()}
        _worst_condition(Posterior(model, x, y, theta, equal_weights(1)))


def require_whole(model: Model, theta: dict[str, np.ndarray], draws: int) -> None:
    """An entry that a method leaves out would silently keep the value that the model was built with."""
    wanted = {name: (draws, *value.shape) for name, value in model.theta().items()}
    if (given := {name: np.shape(values) for name, values in theta.items()}) != wanted:
        raise InputError(
            f"the method's draws of θ have the shapes {given}, and the model needs {wanted}; a sampler "
            "records each entry under theta/NAME"
        )


def checked(posterior: Posterior) -> Posterior:
    """The posterior, with a warning if rounding may have spoilt it, or an error if it has.

    Examples
    --------
    >>> fl.inference.checked(fl.fit(fl.models.GP(), [0.0], [1.0])).warnings
    ()
    """
    require_whole(posterior.model, posterior.theta, len(posterior))
    if abs(posterior.weights.sum() - 1) > 1e-6 or (posterior.weights < 0).any():
        raise InputError(
            f"the method's weights must be probabilities, but they sum to {posterior.weights.sum():g}"
        )
    arrays = jax.tree.leaves((posterior.theta, posterior.readout, posterior.weights, posterior.monitors))
    if not all(np.isfinite(array).all() for array in arrays):
        raise NumericalError(f"the fit is not finite; if the step size is not too large, {CAUSE}")
    if posterior.readout is None and (worst := _worst_condition(posterior)) > DOUBTFUL_CONDITION:
        warning = f"The covariance has condition number {worst:.0e}, so results may be inexact: {CAUSE}."
        return replace(posterior, warnings=(*posterior.warnings, warning))
    return posterior
