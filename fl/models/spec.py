"""A model as the user describes it: options, from which the model for any number of inputs is built."""

from collections.abc import Mapping
from dataclasses import field
from typing import ClassVar

import numpy as np
from jaxtyping import PRNGKeyArray

from fl.backend import key_from
from fl.errors import InputError, nearest
from fl.likelihoods import Likelihood
from fl.models.base import Model
from fl.models.observing import Rows, observing
from fl.models.own_code import has_own_code, hash_of
from fl.options import LikelihoodName, NonNegative, Options, Positive, Prior


class ModelSpec(Options):
    """The options of a prior over kernels: θ ~ p(θ), f ~ GP(0, K_θ), y ~ p(y | f).

    Every model takes the options below. For a model of your own, subclass this, list further options as
    annotated attributes, and define `build`.

    Parameters
    ----------
    noise
        The sd of Gaussian noise, or the scale of Student's.
    likelihood
        `gaussian`, `student-t`, `bernoulli`, `categorical`, or an object of `fl.likelihoods`. Unless it is
        given, labels are classified and numbers have Gaussian noise.
    output_bias
        Add an N(0, 1) constant to f. Grams leave it out.
    learn
        The hyperparameters to infer, such as `["lengthscale", "noise"]`. The others keep their values.
    priors
        The `Prior` of a learned hyperparameter, by name. It is centred on the hyperparameter's value, and is
        lognormal with width 1 unless given.

    Examples
    --------
    >>> model = fl.models.GP(learn=["lengthscale", "noise"], priors={"noise": fl.Prior(width=0.5)})
    >>> model.replace(noise=0.3).noise
    0.3
    """

    role: ClassVar[str] = "model"

    noise: NonNegative = 0.1
    likelihood: Likelihood | LikelihoodName | None = None
    output_bias: bool = False
    learn: tuple[str, ...] = ()
    priors: Mapping[str, Prior] = field(default_factory=dict)

    def build(self, dim: int, key: PRNGKeyArray) -> Model:
        """The model for inputs of `dim` columns. `key` draws whatever it keeps frozen."""
        raise InputError(f"{type(self).__name__} must define build(self, dim, key), which returns its Model")


class ScaledSpec(ModelSpec):
    """A model whose kernel is variance·K(x/l, z/l)."""

    lengthscale: Positive = 0.5
    variance: Positive = 1.0
    ard: bool = False


def built(spec: object, dim: int, stream: np.random.SeedSequence, rows: Rows | None = None) -> Model:
    """The model for these training rows, once it is known to hold all that is to be learned."""
    if not isinstance(spec, ModelSpec):
        raise InputError(f"{spec!r} is not a model; give one such as fl.models.BNN() or fl.models.GP(kernel)")
    model = spec.build(dim, key_from(stream))
    if not isinstance(model, Model):
        raise InputError(f"{type(spec).__name__}.build returns a {type(model).__name__}, not an fl Model")
    model = observing(model, spec, rows or Rows.none(dim, spec))
    if has_own_code(model):
        model.program = hash_of(model, dim)
    learned = {hyper.kind for hyper in model.learned_hypers().values()}
    for name in (name for name in spec.learn if name not in learned):
        guess = nearest(name, {hyper.kind for hyper in model.hypers()} - {name})
        raise InputError(f"`model.learn` {name}: this model has no {name} to learn{guess}")
    if "noise" in learned and spec.noise == 0:
        raise InputError("a learned noise needs a positive `model.noise` as the centre of its prior")
    return model
