"""What every method returns, and all that metrics and figures read."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, ScalarLike
from numpy.typing import ArrayLike as Rows

from fl.accelerator import batched
from fl.arrays import as_rows, by_name
from fl.backend import cores, key_from, on_all_cores
from fl.errors import InputError
from fl.inference.prediction import Prediction, resampled
from fl.inference.predictives import under_likelihood
from fl.inference.programs import padded
from fl.memory import require_memory
from fl.models import FeatureModel, Model
from fl.models.conditioning import conditional, draw_f
from fl.models.own_code import require_unchanged

BLOCK, BLOCK_FLOATS = 50, 2_000_000
"""The most draws, and numbers in them, per compiled call."""
PREDICTION_FLOATS = 20_000_000
"""A prediction is thinned to at most this many component means."""
POINTS_PER_CALL = 2048
BATCH_FLOATS = 100_000_000
"""The working memory of the draws that an accelerator visits at once."""
X64_REMEDY = 'call jax.config.update("jax_enable_x64", True) first'


class Draw(NamedTuple):
    """One member of a posterior, as the functions given to `each` and `expect` see it.

    Examples
    --------
    >>> def noise_of(draw):
    ...     return draw.model.noise()
    >>> fl.fit(fl.models.GP(noise=0.25), [0.0], [1.0]).each(noise_of).tolist()
    [0.25]
    """

    model: Model
    """The model at this draw's θ."""
    readout: Float[Array, "readouts tasks"] | None
    x: Float[Array, "rows dim"]
    y: Float[Array, "rows tasks"]
    number: Array

    def log_evidence(self, extra_variance: ScalarLike = 0.0) -> Array:
        """log p(y | θ); or log p(y | θ, f), under a likelihood that is not Gaussian."""
        if self.readout is None or not self.model.has_explicit_readout():
            return self.model.log_evidence(self.x, self.y, extra_variance)
        return self.model.log_likelihood(self.x, self.y, self.model.basis(self.x) @ self.readout).sum()

    def predict(self, at: Array) -> tuple[Array, Array]:
        """The mean (points, tasks) and variance (points) of f. Where tasks differ, so do their variances."""
        mean, variances = conditional(self.model, self.x, self.y, self.readout, at)
        return mean, variances[0] if len(variances) == 1 else variances.T

    def f(self, key: PRNGKeyArray, at: Array) -> Array:
        """A joint draw of f, (points, tasks)."""
        return draw_f(self.model, key, self.x, self.y, self.readout, at)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _over_block(
    function: Callable, average: bool, batch: int, fixed: tuple, block: tuple, count: Array, args: tuple
) -> Any:
    """Only the first `count` draws are visited, so one program serves any number of them.

    With a `batch` above 1, all are visited, that many at a time, and the rest are left out of an average.
    """
    model, x, y = fixed
    *members, weights = block

    @jax.jit
    def one(position: Array) -> Any:
        theta, readout, index = jax.tree.map(lambda values: values[position], members)
        return function(Draw(model.at(theta), readout, x, y, index), *args)

    # A batch holds every draw's result at once, which large Grams do not allow.
    floats = batch > 1 and sum(value.size for value in jax.tree.leaves(jax.eval_shape(one, count)))
    if batch > 1 and len(weights) * floats <= BATCH_FLOATS:
        positions = jnp.arange(len(weights))
        values, kept = jax.lax.map(one, positions, batch_size=batch), weights * (positions < count)
        return jax.tree.map(lambda stack: jnp.tensordot(kept, stack, 1), values) if average else values

    def visit(position: Array, results: Any) -> Any:
        if average:
            return jax.tree.map(
                lambda total, value: total + weights[position] * value, results, one(position)
            )
        return jax.tree.map(lambda stack, value: stack.at[position].set(value), results, one(position))

    def blank(value: Any) -> Array:
        return jnp.zeros(value.shape) if average else jnp.zeros((len(weights), *value.shape), value.dtype)

    return jax.lax.fori_loop(
        jnp.zeros_like(count), count, visit, jax.tree.map(blank, jax.eval_shape(one, count))
    )


def draw_gram(draw: Draw, x: Array, z: Array) -> Array:
    return draw.model.gram(x, z)


def _layer_gram(layer: int, draw: Draw, x: Array, z: Array) -> Array:
    return draw.model.layer_gram(x, z, layer)


@cache
def _gram_of(layer: int | None) -> Callable:
    """One function for each layer, so that each is compiled once."""
    return draw_gram if layer is None else partial(_layer_gram, layer)


def _gram_moments(draw: Draw, x: Array) -> tuple[Array, Array]:
    gram = draw.model.gram(x, x)
    return gram, gram**2


def _component(draw: Draw, at: Array) -> tuple[Array, Array, Array]:
    """Each has an axis of points, and then one of tasks, either of which may be 1 long."""
    model, (mean, variances) = draw.model, draw.predict(at)
    sites = at if len(at) else jnp.zeros((1, at.shape[1]))
    noise = model.likelihood.sds(model.noise(), sites) if model.likelihood else model.noise()[None, None]
    return mean, variances if variances.ndim == 2 else variances[:, None], noise


def _likelihood_values(draw: Draw) -> dict[str, Array]:
    assert draw.model.likelihood is not None
    return draw.model.likelihood.values()


def _second_moment(draw: Draw, at: Array, centre: Array) -> Array:
    mean, covariances = conditional(draw.model, draw.x, draw.y, draw.readout, at, joint=True)
    return covariances + jnp.einsum("pt,qt->tpq", mean - centre, mean - centre)


def _mean(draw: Draw, at: Array) -> Array:
    return draw.predict(at)[0]


def _function(draw: Draw, key: PRNGKeyArray, at: Array, noisy: bool) -> Array:
    (f_key, y_key), model = jax.random.split(jax.random.fold_in(key, draw.number)), draw.model
    f = draw.f(f_key, at)
    if not noisy:
        return f
    if model.likelihood is None:
        return f + model.noise() * jax.random.normal(y_key, f.shape)
    return jnp.asarray(model.likelihood.of_new_rows(model.noise(), at).sample(y_key, f), f.dtype)


_FUNCTIONS = {noisy: partial(_function, noisy=noisy) for noisy in (False, True)}


def _hyperparameters(draw: Draw) -> dict[str, Array]:
    return draw.model.hyperparameters()


@dataclass(frozen=True)
class Posterior:
    """Weighted draws of θ, in the model's units.

    Given θ, f is Gaussian and exact, unless the method sampled or fitted the `readout` itself, as every
    method does under a likelihood that is not Gaussian.

    Parameters
    ----------
    model, x, y
        The built model and its training rows.
    theta
        The draws of θ, by name, each with a leading axis of draws.
    weights
        The draws' probabilities, which sum to 1.

    Examples
    --------
    >>> posterior = fl.fit(fl.models.RFF(width=(8, 4), activation="tanh"), [0.0, 1.0], [1.0, 2.0])
    >>> posterior.predict([0.5, 1.5, 2.5]).mean.shape
    (3, 1)
    >>> posterior.gram([0.5, 1.5, 2.5], layer=0).shape
    (3, 3)
    """

    model: Model
    x: Float[ArrayLike, "rows dim"]
    y: Float[ArrayLike, "rows tasks"]
    theta: dict[str, np.ndarray]
    """Each entry has a leading axis of draws."""
    weights: Float[np.ndarray, " draws"]
    readout: Float[np.ndarray, "draws readouts tasks"] | None = None
    chains: int = 0
    """If the draws are Markov chains, how many; they lie one chain after another."""
    independent: bool = False
    """The draws are a random sample, not a point estimate or an exact enumeration, and are not chains."""
    monitors: dict[str, np.ndarray] = field(default_factory=dict)
    """What convergence was judged on, each (chain, draw, …)."""
    metrics: dict[str, float] = field(default_factory=dict)
    """What only the method knows: diagnostics, losses, `log_marginal_likelihood`."""
    curves: dict[str, np.ndarray] = field(default_factory=dict)
    """Arrays that the method wants kept with the run, such as a loss over a hyperparameter."""
    converged: bool = True
    """If it is false, the numbers must not be trusted, and `warnings` says why."""
    warnings: tuple[str, ...] = ()
    """Sentences on what may be wrong with the fit."""
    inputs: tuple[str, ...] = ()
    """The names of the columns, if `fl.fit` was given a DataFrame."""

    def __len__(self) -> int:
        return len(self.weights)

    def each(self, function: Callable, *args: Any) -> Any:
        """`function(draw: Draw, *args)` for every draw, stacked. It is compiled, so define it only once."""
        parts = self._blocks(function, args, average=False)
        return jax.tree.map(lambda *values: np.concatenate(values), *parts)

    def expect(self, function: Callable, *args: Any) -> Any:
        """The posterior mean of `function(draw: Draw, *args)`, without holding every draw's value."""
        return jax.tree.map(lambda *values: sum(values), *self._blocks(function, args, average=True))

    def select(self, draws: np.ndarray) -> "Posterior":
        """These draws alone, with their weights renormalised."""
        theta, readout = jax.tree.map(lambda values: values[draws], (self.theta, self.readout))
        weights = self.weights[draws] / self.weights[draws].sum()
        return replace(self, theta=theta, readout=readout, weights=weights, chains=0, monitors={})

    def thin(self, most: int) -> "Posterior":
        """At most `most` draws, by systematic resampling. Equal weights give evenly spaced draws."""
        if len(self) <= most:
            return self
        return replace(self.select(resampled(self.weights, most)), weights=equal_weights(most))

    def quantiles(self, values: np.ndarray, levels: tuple[float, ...] = (0.025, 0.975)) -> np.ndarray:
        """Of `values`, whose first axis is the draws."""
        return np.quantile(values, levels, axis=0, weights=self.weights, method="inverted_cdf")

    def gram(
        self, x: Rows, z: Rows | None = None, layer: int | None = None
    ) -> Float[np.ndarray, "rows points"]:
        """The posterior mean of K_θ(x, z); z is x unless given.

        With `layer`, it is that of a network's hidden layer, hhᵀ. Layers are counted from 0.
        """
        rows, points = self._inputs(x), self._inputs(x if z is None else z)
        require_memory(
            4 * cores() * len(rows) * len(points), "this Gram matrix", "ask for fewer rows at a time"
        )
        return self.expect(_gram_of(layer), rows, points)

    def gram_moments(self, x: Rows) -> tuple[Float[np.ndarray, "n n"], Float[np.ndarray, "n n"]]:
        """The posterior mean and sd of K_θ(x, x)."""
        mean, square = self.expect(_gram_moments, self._inputs(x))
        return mean, np.sqrt(np.maximum(square - mean**2, 0)) if len(self) > 1 else np.zeros_like(mean)

    def hyperparameters(self) -> dict[str, np.ndarray]:
        """Every draw's hyperparameters, by label."""
        return self.each(_hyperparameters)

    def predict(self, at: Rows) -> Prediction:
        """The predictive distribution at these inputs, of shape (points, dim)."""
        at = self._inputs(at)
        kept = self.thin(max(PREDICTION_FLOATS // max(len(at) * np.shape(self.y)[1], 1), 1))
        starts = range(0, max(len(at), 1), POINTS_PER_CALL)
        means, variances, noises = zip(
            *(kept.each(_component, padded(at[start : start + POINTS_PER_CALL])) for start in starts),
            strict=True,
        )
        tasks, likelihood = np.ones(np.shape(self.y)[1]), self.model.likelihood
        varies = likelihood is not None and likelihood.profile is not None
        normals = Prediction(
            kept.weights,
            np.concatenate(means, axis=1)[:, : len(at)],
            np.concatenate(variances, axis=1)[:, : len(at)] * tasks,
            (np.concatenate(noises, axis=1)[:, : len(at)] if varies else noises[0][:, 0]) * tasks,
        )
        if likelihood is None or likelihood.is_gaussian:
            return normals
        return under_likelihood(
            normals, likelihood.unbound(), kept.each(_likelihood_values), likelihood.classes
        )

    def covariance(self, at: Rows) -> Float[np.ndarray, "tasks points points"]:
        """The posterior covariance of each task's f between these inputs, with the spread of the draws."""
        at, tasks = self._inputs(at), np.shape(self.y)[1]
        if self.model.conditions_itself():
            raise InputError(f"{type(self.model).__name__} gives no joint covariance; use `draw_functions`")
        require_memory(6 * cores() * tasks * len(at) ** 2, "this covariance", "ask for fewer rows at a time")
        return self.expect(_second_moment, at, self.expect(_mean, at))

    def draw_functions(
        self, at: Rows, count: int = 1, seed: int = 0, noisy: bool = False
    ) -> Float[np.ndarray, "count points tasks"]:
        """Draws of f, each of which is one function at all these inputs. If `noisy`, they are of y."""
        at, tasks = self._inputs(at), np.shape(self.y)[1]
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"the count of draws must be a whole number above 0, not {count!r}")
        joint = 0 if isinstance(self.model, FeatureModel) else 6 * cores() * len(at) ** 2
        require_memory(joint + 2 * count * len(at) * tasks, "these draws", "ask for fewer rows or draws")
        stream = np.random.SeedSequence(seed)
        chosen = self.select(np.random.default_rng(stream).choice(len(self), count, p=self.weights))
        return chosen.each(_FUNCTIONS[bool(noisy)], key_from(stream), at)

    def _inputs(self, x: Rows) -> Float[np.ndarray, "rows dim"]:
        with jax.enable_x64(True):
            require_unchanged(self.model, np.shape(self.x)[1])
        return as_rows(by_name(x, self.inputs), "the inputs", columns=np.shape(self.x)[1])

    def _blocks(self, function: Callable, args: tuple, average: bool) -> list:
        """They are computed in float64, even if the user's program has turned JAX's x64 mode off."""
        if self.model.noise.centre.get_value().dtype != np.float64:
            raise InputError(
                f"this fit was loaded with JAX's x64 mode off, and has lost digits; {X64_REMEDY}"
            )
        floats = sum(values[0].size for values in jax.tree.leaves((self.theta, self.readout)))
        # Chains are visited in chunks of any length, and must meet the same program each time.
        size = 1 if len(self) == 1 and not self.chains else min(max(BLOCK_FLOATS // (floats + 1), 1), BLOCK)
        if batched():
            working = self.model.working_floats(max(np.shape(self.x)[0], POINTS_PER_CALL // 8))
            stride, batch = size, min(BATCH_FLOATS // working, size)
        else:
            stride, batch = size if average else min(size, -(-len(self) // cores())), 1
        with jax.enable_x64(True):
            fixed, args = jax.device_put(((self.model, self.x, self.y), args))

        def run(start: int) -> Any:
            draws, count = np.minimum(start + np.arange(size), len(self) - 1), min(stride, len(self) - start)
            theta, readout = jax.tree.map(lambda values: values[draws], (self.theta, self.readout))
            block = (theta, readout, draws, self.weights[draws])
            with jax.enable_x64(True):
                results = _over_block(function, average, batch, fixed, block, np.int64(count), args)
            results = jax.device_get(results)
            return results if average else jax.tree.map(lambda values: values[:count], results)

        return on_all_cores(run, range(0, len(self), stride))


def equal_weights(draws: int) -> Float[np.ndarray, " draws"]:
    return np.full(draws, 1 / draws)
