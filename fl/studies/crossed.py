"""Closed-form fits to one teacher function, over every combination of inputs, noise and features.

design = crossed(config, inputs=16, noise=16, features=16)
design.variance_components(), design.kernel_bias(), design.bias_split()
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from threadpoolctl import threadpool_limits

from fl.backend import cache_compilation, key_from
from fl.config import Config, ModelConfig, resolve_model
from fl.config.run import Stream
from fl.data import load_dataset
from fl.data.dataset import Dataset, Truth
from fl.errors import InputError, NumericalError
from fl.inference import Problem, prior
from fl.inference.guards import CAUSE, DOUBTFUL_CONDITION
from fl.kernels import Kernel
from fl.memory import require_memory
from fl.models import Model, Offer, Theta, build_model
from fl.models.base import Inputs, Points
from fl.models.latent import Frozen
from fl.theory import decompositions


class Rows(NamedTuple):
    x: Float[np.ndarray, "inputs rows dim"]
    y: Float[np.ndarray, "inputs noise rows tasks"]
    test: Float[np.ndarray, "test dim"]
    probes: Float[np.ndarray, "probes dim"]


class Fits(NamedTuple):
    means: Float[np.ndarray, "inputs noise features test tasks"]
    """The posterior mean of f."""
    weights: Float[np.ndarray, "inputs noise features members"]
    """The posterior weight of each member that the prior allows."""
    gram: Float[np.ndarray, "probes probes"]
    """The posterior-mean Gram, averaged over the design."""
    gram_noise: Float[np.ndarray, ""]
    """An unbiased estimate of the squared Frobenius error that finitely many feature seeds leave in it."""


class _Oracle(Model):
    def __init__(self, kernel: Kernel, noise: float) -> None:
        super().__init__(ModelConfig(noise=noise))
        self.kernel = Frozen(kernel)

    def gram(self, x: Inputs, z: Points) -> Float[Array, "rows points"]:
        return self.kernel.get_value().gram(x, z)


@partial(jax.jit, static_argnums=0)
def _fit_all(bayesian: bool, models: Model, support: tuple[Theta, Array], rows: Rows) -> tuple[tuple, Array]:
    """The fields of `Fits`, and a bound on the worst condition number.

    All noise seeds share one factorisation, as further tasks.
    """

    test, probes = jnp.asarray(rows.test), jnp.asarray(rows.probes)

    def of_inputs(model: Model, x: Array, ys: Array) -> tuple[Array, Array, Array]:
        def of_member(member: tuple[Theta, Array]) -> tuple[Array, Array, Array]:
            chosen = model.at(member[0])
            means = jax.vmap(lambda y: chosen.predict(x, y, test)[0])(ys)
            evidence = jax.vmap(chosen.covariance(x).log_evidence)(ys) if bayesian else jnp.zeros(len(ys))
            trace = (chosen.variances(x) + chosen.output_bias).sum()
            return means, member[1] + evidence, 1 + trace / chosen.noise() ** 2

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


def _fit(models: list[Model], rows: Rows) -> Fits:
    first = models[0]
    if Offer.ENUMERABLE not in first.offers():
        raise InputError(
            "a crossed design needs a closed form: an rff, average or gp model that learns nothing"
        )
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


def _exact_kernels(model: ModelConfig) -> ModelConfig:
    """The same model with infinitely many features."""
    if model.kind == "gp" or model.member == "gp":
        return model
    if (model.activation, model.depth) != ("cos", 1):
        raise InputError("the split of the bias needs the limit of the features: use one layer of cosines")
    assert model.lengthscale is not None and model.weight_scale is not None
    model = replace(model, lengthscale=model.lengthscale / model.weight_scale, weight_scale=1.0)
    return replace(model, member="gp", copies=1) if model.kind == "average" else replace(model, kind="gp")


@dataclass(frozen=True)
class Crossed:
    config: Config
    truth: Truth = field(repr=False)
    rows: Rows = field(repr=False)
    fits: Fits = field(repr=False)

    @property
    def errors(self) -> Float[np.ndarray, "inputs noise features test tasks"]:
        """f̂ − f₀ at the test rows. Its mean square is the total that the decompositions share out."""
        return self.fits.means - self.truth.f_test

    def variance_components(self) -> dict[str, float]:
        return decompositions.variance_components(self.errors)

    def kernel_bias(self) -> decompositions.KernelBias:
        true = self.truth.kernel(self.rows.probes, self.rows.probes)
        return decompositions.kernel_bias(self.fits.gram, np.asarray(true))

    def squared_kernel_bias(self) -> float:
        """The square of `kernel_bias().whole`, less the noise of the feature seeds. It may be negative."""
        true = np.asarray(self.truth.kernel(self.rows.probes, self.rows.probes))
        return float((((self.fits.gram - true) ** 2).sum() - self.fits.gram_noise) / (true**2).sum())

    def bias_split(self) -> decompositions.BiasSplit:
        return decompositions.bias_split(
            self.truth.f_test, self.oracle.means, self.limit.means, self.fits.means
        )

    @cached_property
    def oracle(self) -> Fits:
        """Of the GP with the teacher's kernel and noise, on the same rows."""
        return _fit([_Oracle(self.truth.kernel, self.truth.noise)], self.rows)

    @cached_property
    def limit(self) -> Fits:
        """Of the model with exact kernels in place of its features, on the same rows."""
        exact = _exact_kernels(self.config.model)
        return _fit([build_model(exact, self.config.data.dim, self.config.stream("features"))], self.rows)


def reseeded(config: Config, stream: Stream, count: int) -> list[Config]:
    """Configs that differ in this stream's seed alone. A larger count keeps the earlier ones."""
    seeds = config.stream(stream).generate_state(count).tolist()
    return [replace(config, seeds=replace(config.seeds, **{stream: seed})) for seed in seeds]


def _rows(config: Config, base: Dataset, inputs: int, noise: int) -> Rows:
    """One long draw of independent inputs is dealt out in turn, so that a larger N keeps the earlier rows."""
    count = config.data.n_train
    clean = load_dataset(replace(config, data=replace(config.data, noise=0.0, n_train=inputs * count)))
    x, f = (
        each.reshape(count, inputs, each.shape[1]).swapaxes(0, 1) for each in (clean.x_train, clean.y_train)
    )
    rngs = map(np.random.default_rng, config.stream("noise").spawn(noise))
    white = np.stack([rng.normal(size=f.shape[1:]) for rng in rngs])
    return Rows(x, f[:, None] + config.data.noise * white[None], base.x_test, base.probes)


def crossed(config: Config, inputs: int = 8, noise: int = 8, features: int = 8) -> Crossed:
    """Fit the model with this many seeds of each source. The function and the test rows stay fixed."""
    if config.data.file is not None or config.data.teacher == "torus":
        raise InputError("a crossed design redraws the inputs, so it needs a teacher other than the torus")
    if min(inputs, noise, features) < 2:
        raise InputError("a crossed design needs at least two seeds of each source")
    cache_compilation()
    config = replace(config, model=resolve_model(config))
    base = load_dataset(config)
    assert base.truth is not None
    # A model without features is the same for every seed, so it is fitted once.
    distinct = 1 if "gp" in (config.model.kind, config.model.member) else features
    models = [
        build_model(config.model, config.data.dim, each.stream("features"))
        for each in reseeded(config, "features", distinct)
    ]
    models[0].check_rows(base.x_train, base.y_train)
    rows = _rows(config, base, inputs, noise)
    means, weights, *grams = _fit(models, rows)
    means, weights = (np.repeat(values, features // distinct, axis=2) for values in (means, weights))
    return Crossed(config, base.truth, rows, Fits(means, weights, *grams))
