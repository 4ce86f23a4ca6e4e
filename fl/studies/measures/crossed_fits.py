"""The fits of a crossed design: closed forms in one compiled program, and any other model one at a time."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from threadpoolctl import threadpool_limits

from fl.backend import key_from
from fl.config import Config
from fl.config.user_code import Code
from fl.data.dataset import Dataset
from fl.errors import NumericalError
from fl.experiment import prepare
from fl.inference import Problem, fit, prior
from fl.inference.guards import CAUSE, DOUBTFUL_CONDITION
from fl.memory import require_memory
from fl.metrics.downstream import learned_blocks
from fl.metrics.evaluation import noise_of
from fl.models import Model, Offer, Theta
from fl.seeds import Stream

GRAM_DRAWS = 200


class Rows(NamedTuple):
    x: Float[np.ndarray, "inputs rows dim"]
    y: Float[np.ndarray, "inputs noise rows tasks"]
    test: Float[np.ndarray, "test dim"]
    probes: Float[np.ndarray, "probes dim"]


class Fits(NamedTuple):
    means: Float[np.ndarray, "inputs noise features test tasks"]
    """The posterior mean of f."""
    weights: Float[np.ndarray, "inputs noise features members"] | None
    """In a closed form, the posterior weight of each member that the prior allows."""
    gram: Float[np.ndarray, "probes probes"]
    """The posterior-mean Gram, averaged over the design."""
    gram_noise: Float[np.ndarray, ""]
    """An unbiased estimate of the squared Frobenius error that finitely many feature seeds leave in it."""
    frozen: Float[np.ndarray, "inputs noise features test tasks"] | None = None
    """Otherwise, the mean of the GP that has each fit's posterior-mean kernel."""
    converged: bool = True

    def repeated(self, times: int) -> "Fits":
        """With each seed of the features standing for several."""
        crossed = {name: getattr(self, name) for name in ("means", "weights", "frozen")}
        return self._replace(**jax.tree.map(lambda values: np.repeat(values, times, axis=2), crossed))


@partial(jax.jit, static_argnums=0)
def _fit_all(bayesian: bool, models: Model, support: tuple[Theta, Array], rows: Rows) -> tuple[tuple, Array]:
    """The first fields of `Fits`, and a bound on the worst condition number.

    All noise seeds share one factorisation, as further tasks.
    """

    test, probes = jnp.asarray(rows.test), jnp.asarray(rows.probes)

    def of_inputs(model: Model, x: Array, ys: Array) -> tuple[Array, Array, Array]:
        def of_member(member: tuple[Theta, Array]) -> tuple[Array, Array, Array]:
            chosen = model.at(member[0])
            means = jax.vmap(lambda y: chosen.predict(x, y, test)[0])(ys)
            evidence = jax.vmap(chosen.covariance(x).log_evidence)(ys) if bayesian else jnp.zeros(len(ys))
            return means, member[1] + evidence, chosen.condition_bound(x)

        means, log_joint, condition = jax.lax.map(of_member, support)
        weights = jax.nn.softmax(log_joint, axis=0)
        return jnp.einsum("jn,jnpt->npt", weights, means), weights.T, condition.max()

    def of_features(total: Array, model: Model) -> tuple[Array, tuple]:
        means, weights, condition = jax.lax.map(lambda data: of_inputs(model, *data), (rows.x, rows.y))

        def add(total: Array, member: tuple[Theta, Array]) -> tuple[Array, None]:
            return total + member[1] * model.at(member[0]).gram(probes, probes), None

        gram = jax.lax.scan(add, jnp.zeros_like(total), (support[0], weights.mean((0, 1))))[0]
        return total + gram, (means, weights, condition, (gram**2).sum())

    total, found = jax.lax.scan(of_features, jnp.zeros((len(probes),) * 2), models)
    means, weights, condition, squares = found
    gram = total / len(means)
    noise = (squares.mean() - (gram**2).sum()) / max(len(means) - 1, 1)
    return (jnp.moveaxis(means, 0, 2), jnp.moveaxis(weights, 0, 2), gram, noise), condition.max()


def closed_forms(models: list[Model], rows: Rows) -> Fits:
    """Of one enumerable model for each seed of the features."""
    first = models[0]
    problem = Problem(first, *jax.device_put((rows.x[0], rows.y[0, 0], rows.probes)))
    support = prior(problem, key_from(np.random.SeedSequence(0)))
    inputs, noise, count, tasks = rows.y.shape
    floats = noise * len(rows.test) * tasks * (8 * inputs * len(models) + len(support))
    require_memory(floats + first.working_floats(count), "this crossed design", "use fewer seeds or rows")
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *models)
    with threadpool_limits(1):
        fits, condition = jax.device_get(
            _fit_all(
                Offer.BAYESIAN in first.offers(), stacked, (support.theta, np.log(support.weights)), rows
            )
        )
    if not condition < DOUBTFUL_CONDITION:
        raise NumericalError(f"a covariance of this design may be singular in float64: {CAUSE}")
    return Fits(*fits)


def reseeded(config: Config, stream: Stream, count: int) -> list[Config]:
    """Configs that differ in this stream's seed alone. A larger count keeps the earlier ones."""
    seeds = config.stream(stream).generate_state(count).tolist()
    return [replace(config, seeds=replace(config.seeds, **{stream: seed})) for seed in seeds]


def one_at_a_time(config: Config, base: Dataset, rows: Rows, features: int, code: Code | None = None) -> Fits:
    """By the config's method. Seeds of the features seed the method too, unless there is only one."""
    shape = (*rows.y.shape[:2], features)
    samplers = reseeded(config, "sampler", int(np.prod(shape)))
    means, frozen = np.empty((2, *shape, len(rows.test), rows.y.shape[-1]))
    grams, converged = np.zeros((features, len(rows.probes), len(rows.probes))), True
    for number, (inputs, noise, own) in enumerate(np.ndindex(shape)):
        seeded = reseeded(samplers[own if features > 1 else number], "features", features)[own]
        x, y = rows.x[inputs], rows.y[inputs, noise]
        posterior = fit(prepare(seeded, replace(base, x_train=x, y_train=y), code=code).method)
        means[inputs, noise, own] = posterior.predict(rows.test).mean
        smoother = learned_blocks(posterior, x, rows.test).smoother(noise_of(posterior, base))
        frozen[inputs, noise, own] = smoother.predict(y).mean
        grams[own] += posterior.thin(GRAM_DRAWS).gram(rows.probes) / (shape[0] * shape[1])
        converged &= bool(posterior.converged)
    gram_noise = np.asarray(grams.var(0).sum() / max(features - 1, 1))
    return Fits(means, None, grams.mean(0), gram_noise, frozen, converged)
