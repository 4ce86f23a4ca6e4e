"""The Flax modules that hold the entries of θ."""

import re
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike

from fl.models.laws import Law, LogRatio, Normal, Shape
from fl.options import Prior


class Frozen(nnx.Variable):
    """An array that inference leaves alone. It is an argument of compiled programs, not a constant in
    them, so models that differ only in such values share one compilation."""


class Latent(nnx.Module):
    """An array with a prior: standard normal unless `law` is overridden.

    A learned one is an entry of θ, named by its path in the model. Each must have exactly one path.

    Parameters
    ----------
    value
        Its shape, and its present value, which is read as `.value`.
    learned
        If false, inference leaves it alone.

    Examples
    --------
    >>> centres = fl.models.Latent(jnp.zeros((8, 2)))
    >>> centres.value.shape
    (8, 2)
    """

    def __init__(self, value: ArrayLike, learned: bool = True) -> None:
        self.stored: nnx.Variable = (nnx.Param if learned else Frozen)(jnp.asarray(value))

    @property
    def learned(self) -> bool:
        return isinstance(self.stored, nnx.Param)

    @property
    def value(self) -> Array:
        return self.stored.get_value()

    def law(self) -> Law:
        """The prior. It may depend on the values of hyperparameters."""
        return Normal()


class Hyper(Latent):
    """A positive hyperparameter, stored as log(value / centre). Call it for its value.

    Parameters
    ----------
    name
        Its label in metrics.
    centre
        Its value, and the centre of its prior.
    prior
        Without one, it is fixed.
    shape
        That of a vector of such numbers.

    Examples
    --------
    >>> fl.models.Hyper("period", 2.0, fl.Prior(width=0.1)).learned
    True
    """

    def __init__(self, name: str, centre: ArrayLike, prior: Prior | None = None, shape: Shape = ()) -> None:
        super().__init__(np.zeros(shape), learned=prior is not None)
        self.name = name
        self.centre = Frozen(jnp.asarray(np.asarray(centre, float)))
        self.prior = prior

    @property
    def kind(self) -> str:
        """Its name in `learn`: `lengthscale` for one that is labelled `rbf_2.lengthscale`."""
        return re.sub(r"^member\d+_", "", self.name).rpartition(".")[2].removeprefix("right_")

    def __call__(self) -> Array:
        return self.centre.get_value() * jnp.exp(self.value)

    def law(self) -> Law:
        return LogRatio(self.prior or Prior())


class Floored(Hyper):
    """A hyperparameter that stays above a floor. Its centre and its prior are those of the excess."""

    def __init__(self, name: str, value: float, floor: float, prior: Prior | None) -> None:
        super().__init__(name, value - floor, prior)
        self.floor = floor

    def __call__(self) -> Array:
        return self.floor + super().__call__()


def prior_if_learned(options: Any, name: str) -> Prior | None:
    return options.priors.get(name, Prior()) if name in (options.learn or ()) else None


def hyper(config: Any, name: str, dim: int = 1) -> Hyper:
    """The positive hyperparameter whose value is the option `name`. Call the result for its value.

    It is fixed, unless `config.learn` names it. Then it is an entry of θ, under its prior.

    Parameters
    ----------
    config
        A `ModelSpec` that has the option.
    name
        The option.
    dim
        The number of inputs. Under `ard`, a learned lengthscale has an entry for each.

    Examples
    --------
    >>> lengthscale = fl.models.hyper(fl.models.GP(lengthscale=2.0, learn="lengthscale"), "lengthscale")
    >>> float(lengthscale()), lengthscale.learned
    (2.0, True)
    """
    prior = prior_if_learned(config, name)
    per_input = prior and name == "lengthscale" and getattr(config, "ard", False) and dim > 1
    return Hyper(name, getattr(config, name), prior, (dim,) if per_input else ())
