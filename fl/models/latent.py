"""The Flax modules that hold the entries of θ."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike

from fl.config import ModelConfig, Prior
from fl.models.laws import Law, LogRatio, Normal, Shape


class Frozen(nnx.Variable):
    """An array that inference leaves alone. It is an argument of compiled programs, not a constant in
    them, so models that differ only in such values share one compilation."""


class Latent(nnx.Module):
    """An array with a prior: standard normal unless `law` is overridden.

    A learned one is an entry of θ, named by its path in the model. Each must have exactly one path.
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
    """A positive hyperparameter, stored as log(value / centre). Call it for its value."""

    def __init__(self, name: str, centre: ArrayLike, prior: Prior | None = None, shape: Shape = ()) -> None:
        """`name` labels it in metrics. Without a prior it is fixed."""
        super().__init__(np.zeros(shape), learned=prior is not None)
        self.name = name
        self.centre = Frozen(jnp.asarray(np.asarray(centre, float)))
        self.prior = prior

    def __call__(self) -> Array:
        return self.centre.get_value() * jnp.exp(self.value)

    def law(self) -> Law:
        return LogRatio(self.prior or Prior())


def hyper(config: ModelConfig, name: str, dim: int = 1) -> Hyper:
    """The hyperparameter `name` of a resolved config. Under ARD a learned lengthscale has `dim` entries."""
    learned = name in (config.learn or ())
    shape = (dim,) if learned and config.ard and dim > 1 and name == "lengthscale" else ()
    return Hyper(name, getattr(config, name), getattr(config, f"{name}_prior") if learned else None, shape)
