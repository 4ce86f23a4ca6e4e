"""What `HMC` adds to θ under a likelihood that is not Gaussian, so that p(y | θ) has a closed form.

Student's and the logistic likelihood are Gaussian given a precision for each target, so f can still be
integrated out. Under any other, the readout joins θ. Either way, a draw is recorded as the model's own θ and
a readout.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fl.inference.method import Problem
from fl.inference.weight_space import readout_shape
from fl.models import FeatureModel, Latent, Model, Theta
from fl.models.laws import Law, Shape
from fl.uneven import Uneven

PRECISIONS, READOUT = "likelihood/precisions", "likelihood/readout"


class _Unmoved(Law):
    def log_prob(self, value: Array) -> Array:
        return jnp.zeros((), value.dtype)

    def sample(self, key: PRNGKeyArray, shape: Shape) -> Array:
        return jnp.ones(shape)


class _Precisions(Latent):
    """Only `redraw_precisions` changes them or the tail, so their prior is a constant to all other moves."""

    def law(self) -> Law:
        return _Unmoved()


def augmented(problem: Problem) -> Problem:
    if not problem.model.has_explicit_readout() or not (shape := readout_shape(problem)):
        return problem
    model = problem.model.at({})
    assert model.likelihood is not None
    if model.likelihood.is_scale_mixture and len(problem.x):
        model.likelihood.precisions = _Precisions(jnp.ones(problem.y.shape))
    else:
        # The rows of a matrix share their masses, which suits units but not a Cholesky factor's columns.
        flat = not isinstance(model, FeatureModel)
        model.likelihood.readout = Latent(jnp.zeros(shape[0] * shape[1] if flat else shape))
    return problem._replace(model=model)


def recorded(problem: Problem, key: PRNGKeyArray, theta: Theta) -> tuple[Theta, dict[str, Array]]:
    """The model's own entries of θ, and any readout."""
    own = {name: value for name, value in theta.items() if name not in (PRECISIONS, READOUT)}
    if READOUT in theta:
        return own, {"readout": theta[READOUT].reshape(-1, problem.y.shape[1])}
    if PRECISIONS in theta:
        return own, {"readout": _draw_readout(problem.model.at(theta), key, problem.x, problem.y)}
    return own, {}


def _draw_readout(model: Model, key: PRNGKeyArray, x: Array, y: Array) -> Array:
    return Uneven.of_features(model.basis(x), *model.weighted(x, y)).draw_readout(jax.random.fold_in(key, 1))
