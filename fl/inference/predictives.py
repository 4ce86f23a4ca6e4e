"""Predictions under likelihoods that are not Gaussian. Given a draw, f at a point is still normal."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.special import expit, logsumexp, ndtri, softmax, stdtrit

from fl.errors import InputError
from fl.inference.prediction import P, PerPoint, Prediction, resampled
from fl.likelihoods import Bernoulli, Categorical, Likelihood, StudentT

PerDraw = Float[np.ndarray, "draws points tasks"]
NORMAL_NODES = np.linspace(-7, 7, 99)
"""The trapezoid rule on these integrates a logistic function to 1e-6 while the sd of f is below 10."""
PRECISION_NODES = np.linspace(-4.5, 2.7, 109)
"""In the inverse sinh of log λ over its sd, which reaches errors of 1e9 scales at a tail of 4."""
SOFTMAX_POINTS = 2**14
"""Quasi-random values of f, over all the draws."""
SAMPLES = 4000
QUANTILE_FLOATS = 200_000


def _normal_nodes(prediction: Prediction) -> Iterator[tuple[float, PerDraw]]:
    """Weights and values of f that integrate over each draw's normal."""
    nodes, sds = NORMAL_NODES if prediction.variances.any() else np.zeros(1), np.sqrt(prediction.variances)
    for weight, node in zip(softmax(-0.5 * nodes**2), nodes, strict=True):
        yield weight, prediction.means + node * sds


@dataclass(frozen=True)
class StudentPrediction(Prediction):
    """The prediction under `StudentT`. `noises` are its scales, and `sd_y` is infinite for a tail up to 2."""

    tails: Float[np.ndarray, " draws"]

    @property
    def sd_y(self) -> PerPoint:
        with np.errstate(divide="ignore"):
            factors = self.tails / np.maximum(self.tails - 2, 0)
        return np.sqrt(self.sd_f**2 + self._average(factors[:, None, None] * self._noises**2))

    def log_density(self, y: PerPoint) -> PerPoint:
        return logsumexp([np.log(share) + part.log_density(y) for share, part in self._normals()], axis=0)

    def cdf(self, y: PerPoint) -> PerPoint:
        return np.sum([share * part.cdf(y) for share, part in self._normals(1e-12)], axis=0)

    def quantile(self, level: float, noisy: bool = True) -> PerPoint:
        """Beyond 200,000 draws × points, the quantiles of y use evenly spaced draws, at least 100."""
        if not noisy:
            return super().quantile(level, noisy)
        few = self.thinned(max(QUANTILE_FLOATS // max(self.means[0].size, 1), 100))
        # A sum is within the sum of its terms' bounds, except with the sum of the chances that either is not.
        outer = min(level, 1 - level) / 2
        reach = -ndtri(outer) * few.variances**0.5 - stdtrit(few.tails, outer)[:, None, None] * few._noises
        low, high = (few.means - reach).min(0), (few.means + reach).max(0)
        for _ in range(24):
            below = few.cdf(middle := (low + high) / 2) < level
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return (low + high) / 2

    def _others(self, picks: np.ndarray | slice) -> dict[str, Any]:
        return {"tails": self.tails[picks]}

    def _normals(self, least: float = 0.0) -> Iterator[tuple[float, Prediction]]:
        """Student's law is a mixture of normals with precision λ ~ Gamma(ν/2, rate ν/2), one per node."""
        half = self.tails[None] / 2
        logs = np.sinh(PRECISION_NODES)[:, None] / np.sqrt(np.maximum(half, 1))
        shares = softmax(half * (logs - np.exp(logs)) + np.log(np.cosh(PRECISION_NODES))[:, None], axis=0)
        for log_precision, weights in zip(logs, shares * self.weights[None], strict=True):
            if (share := weights.sum()) > least:
                noises = self._noises * np.exp(-log_precision / 2)[:, None, None]
                yield share, Prediction(weights / share, self.means, self.variances, noises)


@dataclass(frozen=True)
class _Linked(Prediction):
    """y is not f plus noise, so it has no other units."""

    def rescaled(self: P, shift: Float[np.ndarray, " tasks"], scale: Float[np.ndarray, " tasks"]) -> P:
        if np.any(shift != 0) or np.any(scale != 1):
            raise InputError("this likelihood takes its targets as they are, so they cannot be rescaled")
        return self


@dataclass(frozen=True)
class ClassPrediction(_Linked):
    """The prediction under `Bernoulli` or `Categorical`. `mean` and `sd_f` describe the logits f.

    Examples
    --------
    >>> posterior = fl.fit(fl.models.RFF(), [-1.0, 1.0], ["cat", "dog"], fl.inference.MAP())
    >>> prediction = posterior.predict([-1.0, 1.0, 1.1])
    >>> prediction.classes, prediction.probabilities.shape, prediction.labels.tolist()
    (('cat', 'dog'), (3, 2), ['cat', 'dog', 'dog'])
    """

    classes: tuple
    """The labels, in the order of the columns of `probabilities`."""
    exclusive: bool
    """Whether each class has its own f, as under `Categorical`."""

    @property
    def probabilities(self) -> Float[np.ndarray, "points classes"]:
        """The posterior probability of each class."""
        if self.exclusive:
            return self.mean_y
        if self.means.shape[2] > 1:
            raise InputError("there are several targets of 0 and 1; `mean_y` holds each one's chance of a 1")
        return np.hstack([self._chances(-1), self.mean_y])

    @property
    def labels(self) -> np.ndarray:
        """The likeliest class at each point."""
        return np.asarray(self.classes)[self.probabilities.argmax(1)]

    @cached_property
    def mean_y(self) -> PerPoint:
        """The chance of a 1 in each column of y."""
        if not self.exclusive:
            return self._chances(1)
        if not self.variances.any():
            return self._average(softmax(self.means, axis=2))
        from scipy.stats import qmc

        (draws, _, classes), sds = self.means.shape, np.sqrt(self.variances)
        each = 2 ** max((SOFTMAX_POINTS // draws).bit_length(), 3)
        uniform = qmc.Sobol(classes, rng=0).random_base2((draws * each - 1).bit_length())[: draws * each]
        whites = ndtri(np.clip(uniform, 1e-12, 1 - 1e-12)).reshape(draws, each, 1, classes).swapaxes(0, 1)
        return sum(self._average(softmax(self.means + sds * white, axis=2)) for white in whites) / each  # type: ignore[return-value]

    @property
    def sd_y(self) -> PerPoint:
        return np.sqrt(self.mean_y * np.maximum(1 - self.mean_y, 0))

    def log_density(self, y: PerPoint) -> PerPoint:
        """The log probability of targets that are coded as 0 and 1; one column if `exclusive`."""
        chance = (y * self.mean_y).sum(1, keepdims=True) if self.exclusive else y * self.mean_y
        return np.log(np.maximum(chance if self.exclusive else chance + (1 - y) * self._chances(-1), 1e-300))

    def cdf(self, y: PerPoint) -> PerPoint:
        raise InputError("classes have no order; use `probabilities`")

    def quantile(self, level: float, noisy: bool = True) -> PerPoint:
        if noisy:
            raise InputError("classes have no quantiles; use `probabilities`, or noisy=False for the logits'")
        return super().quantile(level, noisy)

    def _chances(self, sign: int) -> PerPoint:
        """Of a 1, or of a 0, which as one minus the other would round to nothing."""
        return np.sum([weight * self._average(expit(sign * f)) for weight, f in _normal_nodes(self)], axis=0)


@dataclass(frozen=True)
class OwnPrediction(_Linked):
    """The prediction under a likelihood of the user's. Its density is integrated over f by quadrature, and
    all else about y comes from 4,000 seeded draws."""

    likelihood: Likelihood
    values: dict[str, np.ndarray]
    """Each draw's values of the likelihood's options."""

    @property
    def mean_y(self) -> PerPoint:
        return self._samples.mean(0)

    @property
    def sd_y(self) -> PerPoint:
        return self._samples.std(0)

    def log_density(self, y: PerPoint) -> PerPoint:
        def log_prob(f: jax.Array, values: dict) -> jax.Array:
            return self.likelihood.at(**values).log_prob(jnp.asarray(y), f)

        each, values, terms = jax.jit(jax.vmap(log_prob)), self.values | {"noise": self._noises}, []
        for weight, f in _normal_nodes(self):
            with jax.enable_x64(True):
                logs = np.asarray(each(f, values))
            if logs.shape != f.shape and self.variances.any():
                raise InputError(
                    "a likelihood that takes a row's targets together needs `model=RFF()` or `BNN`"
                )
            terms.append(logsumexp(logs, b=weight * self.weights[:, None, None], axis=0))
        return logsumexp(terms, axis=0)

    def cdf(self, y: PerPoint) -> PerPoint:
        """Half of the chance of a tie is counted, as y may be discrete."""
        return ((self._samples < y).mean(0) + (self._samples <= y).mean(0)) / 2

    def quantile(self, level: float, noisy: bool = True) -> PerPoint:
        if not noisy:
            return super().quantile(level, noisy)
        return np.quantile(self._samples, level, axis=0, method="inverted_cdf")

    def _others(self, picks: np.ndarray | slice) -> dict[str, Any]:
        return {"values": {name: values[picks] for name, values in self.values.items()}}

    @cached_property
    def _samples(self) -> Float[np.ndarray, "samples points tasks"]:
        def sample(key: jax.Array, mean: jax.Array, variance: jax.Array, values: dict) -> jax.Array:
            f_key, y_key = jax.random.split(key)
            f = mean + jnp.sqrt(variance) * jax.random.normal(f_key, mean.shape)
            return self.likelihood.at(**values).sample(y_key, f)

        picks = resampled(self.weights, SAMPLES)
        given = self.means, self.variances, self.values | {"noise": self._noises}
        with jax.enable_x64(True):
            keys = jax.random.split(jax.random.key(0), SAMPLES)
            return np.asarray(jax.vmap(sample)(keys, *jax.tree.map(lambda v: v[picks], given)), float)


def under_likelihood(
    normals: Prediction, likelihood: Likelihood, values: dict[str, np.ndarray], classes: tuple
) -> Prediction:
    """The prediction of y, from that of f and each draw's values of the likelihood's options."""
    parts = normals.weights, normals.means, normals.variances, normals.noises
    if type(likelihood) is StudentT:
        return StudentPrediction(*parts, values["tail"])
    if type(likelihood) in (Bernoulli, Categorical):
        return ClassPrediction(*parts, classes, isinstance(likelihood, Categorical))
    return OwnPrediction(*parts, likelihood, values)
