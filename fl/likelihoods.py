"""Likelihoods: how a target y arises from the model's function f."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, PRNGKeyArray

import fl.backend  # noqa: F401
from fl.errors import InputError
from fl.options import LikelihoodName, Options, Positive

__all__ = ["Bernoulli", "Categorical", "Gaussian", "Likelihood", "StudentT"]

Values = Float[Array, "rows tasks"]
LogProbs = Float[Array, "rows #tasks"]


class Likelihood(Options):
    """p(y | f), for rows that are independent given f.

    For a likelihood of your own, subclass this and define `log_prob` and `sample`. List its options as
    annotated attributes; a model's `learn` can name any that is a positive float. With `has_noise = True`,
    `self.noise` is the model's noise.

    Examples
    --------
    >>> class Poisson(fl.likelihoods.Likelihood):
    ...     def log_prob(self, y, f):
    ...         return y * f - jnp.exp(f) - jax.scipy.special.gammaln(y + 1)
    ...
    ...     def sample(self, key, f):
    ...         return jax.random.poisson(key, jnp.exp(f))
    >>> fl.models.GP(likelihood=Poisson()).likelihood
    Poisson()
    """

    role: ClassVar[str] = "model"
    has_noise: ClassVar[bool] = False
    """Whether it reads `self.noise`."""
    floors: ClassVar[Mapping[str, float]] = {}
    """What a learned option stays above, where that is not 0."""

    if TYPE_CHECKING:  # `at` sets it.

        @property
        def noise(self) -> Array: ...

    def log_prob(self, y: Values, f: Values) -> LogProbs:
        """log p(y | f) of each entry, constants included; or one column, if a row's entries go together."""
        raise InputError(f"{type(self).__name__} must define log_prob(self, y, f)")

    def sample(self, key: PRNGKeyArray, f: Values) -> Array:
        """A draw of y, shaped like f."""
        raise InputError(f"{type(self).__name__} must define sample(self, key, f)")

    def check_targets(self, y: np.ndarray) -> None:
        """Raise an `InputError` if these cannot be its targets. A missing one is NaN."""

    def at(self, **values: Any) -> Self:
        """A copy that has these values, which may be traced, in place of its options and noise."""
        changed = copy.copy(self)
        vars(changed).update(values)
        return changed


class Additive(Likelihood):
    """y = f + σ·e, for a standard e. Known errors add to σ in quadrature."""

    noise_varies_with: tuple[Literal["input", "target"], ...] = ()

    has_noise = True


class Gaussian(Additive):
    """y ~ N(f, σ²), where σ is the model's `noise`.

    Parameters
    ----------
    noise_varies_with
        With `target`, each target learns its own σ. With `input`, log σ gains a learned, smooth function of
        each input.

    Examples
    --------
    >>> model = fl.models.GP(likelihood=fl.likelihoods.Gaussian(noise_varies_with="input"), learn="noise")
    """

    def log_prob(self, y: Values, f: Values) -> LogProbs:
        return -0.5 * ((y - f) / self.noise) ** 2 - jnp.log(self.noise * np.sqrt(2 * np.pi))

    def sample(self, key: PRNGKeyArray, f: Values) -> Array:
        return f + self.noise * jax.random.normal(key, f.shape)


class StudentT(Additive):
    """y = f + σ·t, where t has Student's distribution, so that outliers have little pull on f.

    Parameters
    ----------
    tail
        The degrees of freedom; the fewer, the heavier the tails. If the model's `learn` names it, it stays
        above 2, where y has a variance.
    noise_varies_with
        As for `Gaussian`.

    Examples
    --------
    >>> model = fl.models.GP(likelihood=fl.likelihoods.StudentT(tail=3.0), learn=["noise", "tail"])
    """

    tail: Positive = 4.0

    floors: ClassVar[Mapping[str, float]] = {"tail": 2.0}

    def log_prob(self, y: Values, f: Values) -> LogProbs:
        tail, square = self.tail, ((y - f) / self.noise) ** 2
        constant = gammaln((tail + 1) / 2) - gammaln(tail / 2) - 0.5 * jnp.log(np.pi * tail)
        return constant - jnp.log(self.noise) - (tail + 1) / 2 * jnp.log1p(square / tail)

    def sample(self, key: PRNGKeyArray, f: Values) -> Array:
        return f + self.noise * jax.random.t(key, self.tail, f.shape)


class Bernoulli(Likelihood):
    """Two classes, with p(y = 1 | f) = 1/(1 + exp(−f)).

    Examples
    --------
    >>> model = fl.models.GP(variance=4.0, likelihood=fl.likelihoods.Bernoulli())
    >>> posterior = fl.fit(model, [-1.0, 1.0], ["no", "yes"], fl.inference.MAP())
    >>> posterior.predict([-1.2, 0.9]).labels.tolist()
    ['no', 'yes']
    """

    def log_prob(self, y: Values, f: Values) -> LogProbs:
        return y * f - jax.nn.softplus(f)

    def sample(self, key: PRNGKeyArray, f: Values) -> Array:
        return jax.random.bernoulli(key, jax.nn.sigmoid(f))

    def check_targets(self, y: np.ndarray) -> None:
        if not np.isin(y[~np.isnan(y)], (0, 1)).all():
            raise InputError("`model.likelihood='bernoulli'` needs two labels, or columns of 0 and 1")


class Categorical(Likelihood):
    """Several classes, each with its own f, and p(class c | f) = exp(f_c)/Σ exp(f).

    The classes' functions share one kernel. Inside fl, y has a column of 0 and 1 for each class.

    Examples
    --------
    >>> model = fl.models.GP(variance=4.0, likelihood=fl.likelihoods.Categorical())
    >>> posterior = fl.fit(model, [-1.0, 0.0, 1.0], ["a", "b", "c"], fl.inference.MAP())
    >>> posterior.predict([0.1]).probabilities.round(2).tolist()
    [[0.15, 0.67, 0.18]]
    """

    def log_prob(self, y: Values, f: Values) -> LogProbs:
        return (y * jax.nn.log_softmax(f)).sum(1, keepdims=True)

    def sample(self, key: PRNGKeyArray, f: Values) -> Array:
        return jax.nn.one_hot(jax.random.categorical(key, f), f.shape[1])

    def check_targets(self, y: np.ndarray) -> None:
        if y.shape[1] < 2 or not (np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all()):
            raise InputError(
                "`model.likelihood='categorical'` needs labels, or a column for each class with one 1 in "
                "each row"
            )


NAMED: dict[LikelihoodName, type[Likelihood]] = {
    "gaussian": Gaussian,
    "student-t": StudentT,
    "bernoulli": Bernoulli,
    "categorical": Categorical,
}


def likelihood_of(given: Likelihood | LikelihoodName | None) -> Likelihood:
    return given if isinstance(given, Likelihood) else NAMED[given or "gaussian"]()
