"""The neural tangent kernel of a fit, and its limit at infinite width."""

from collections.abc import Callable
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from fl.backend import cores, key_from
from fl.errors import InputError
from fl.inference import Draw, Posterior
from fl.inference.posterior import BLOCK
from fl.memory import require_memory
from fl.metrics.limit import hyper_quadrature
from fl.models import FeatureModel, hidden
from fl.models.tangent import hidden_weights, tangent_floats, tangent_gram

READOUTS = 256
"""Where the readout is integrated out, at least this many are drawn in all."""


def _readouts(model: FeatureModel, draw: Draw, key: PRNGKeyArray, copies: int) -> Array:
    """A column for each task in each of so many draws of the readout."""
    if model.likelihood is None or not len(draw.x):
        # Tasks are independent given θ, so each copy of the targets gets a draw of its own.
        return model.covariance(draw.x).draw_readout(key, jnp.tile(draw.y, (1, copies)))
    each = jax.vmap(model.uneven(draw.x, draw.y).draw_readout, out_axes=1)(jax.random.split(key, copies))
    return each.reshape(len(each), -1)


def _tangent(copies: int, draw: Draw, x: Array, z: Array, key: PRNGKeyArray) -> Array:
    model, readout = draw.model, draw.readout
    assert isinstance(model, FeatureModel)
    if readout is None:
        readout = _readouts(model, draw, jax.random.fold_in(key, draw.number), copies)
    return tangent_gram(model, x, z, readout)


@cache
def _tangent_of(copies: int) -> Callable:
    """One function for each number, so that each is compiled once."""
    return partial(_tangent, copies)


def _limit(draw: Draw, x: Array, z: Array) -> Array:
    return hidden.limits(draw.model, x, z)[1]


def ntk(
    posterior: Posterior, x: ArrayLike, z: ArrayLike | None = None, seed: int = 0
) -> Float[np.ndarray, "rows points"]:
    """The posterior mean of the empirical neural tangent kernel, Θ(x, z) = ⟨∂f(x)/∂w, ∂f(z)/∂w⟩.

    w is the readout, any output bias, and every learned weight, on the scale on which its prior is standard.
    That is the NTK parametrisation. Hyperparameters and frozen weights are left out. With several tasks, it
    is the mean of their kernels.

    Parameters
    ----------
    posterior
        A fit of a model with a readout.
    x, z
        Inputs, in the model's units; z is x unless given.
    seed
        Where the method has integrated the readout out, it is drawn given each θ, from this seed.

    Examples
    --------
    >>> from fl.metrics import ntk
    >>> model = fl.models.BNN(width=8, activation="tanh")
    >>> posterior = fl.fit(model, [-1.0, 1.0], [0.0, 1.0], fl.inference.MAP())
    >>> bool(ntk(posterior, [0.5]) > posterior.gram([0.5]))  # The readout's part alone is the Gram.
    True
    """
    model = posterior.model
    if not isinstance(model, FeatureModel):
        raise InputError("a tangent kernel needs a model with a readout, such as a BNN, a CNN or a Module")
    rows, points = posterior._inputs(x), posterior._inputs(x if z is None else z)
    held = cores() * tangent_floats(model, len(rows), len(points))
    held += len(rows) * len(points) * (len(posterior) // BLOCK)
    require_memory(held, "this tangent kernel", "ask for fewer rows at a time")
    drawn = posterior.readout is None and hidden_weights(model)
    copies = -(-READOUTS // len(posterior)) if drawn else 1
    return posterior.expect(_tangent_of(copies), rows, points, key_from(np.random.SeedSequence(seed)))


def ntk_limit(
    posterior: Posterior, x: ArrayLike, z: ArrayLike | None = None
) -> Float[np.ndarray, "rows points"]:
    """The neural tangent kernel that a dense network has under its prior, as every layer widens.

    It is averaged over the fit's values of any learned hyperparameters, and otherwise ignores the data.

    Parameters
    ----------
    posterior
        A fit of a `BNN` or an `RFF`.
    x, z
        Inputs, in the model's units; z is x unless given.

    Examples
    --------
    >>> from fl.metrics import ntk_limit
    >>> model = fl.models.BNN(width=8, activation="linear", depth=2, lengthscale=1.0, bias_scale=0.0)
    >>> posterior = fl.fit(model, [-1.0, 1.0], [0.0, 1.0], fl.inference.MAP())
    >>> ntk_limit(posterior, [1.0], [2.0]).round(6).tolist()  # Each of three matrices adds x·z.
    [[6.0]]
    """
    if not hidden.has_limit(posterior.model):
        raise InputError("the tangent kernel's limit is known only for a dense network: a BNN or an RFF")
    rows, points = posterior._inputs(x), posterior._inputs(x if z is None else z)
    held = (12 + posterior.model.depth()) * len(rows) * len(points)
    require_memory(held, "this tangent kernel", "ask for fewer rows at a time")
    return hyper_quadrature(posterior).expect(_limit, rows, points)
