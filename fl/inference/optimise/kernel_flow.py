"""Kernel Flow: choose θ so that dropping half of the rows changes the interpolant least, in RKHS norm."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ScalarLike
from scipy.optimize import minimize_scalar

from fl.circulant import Circulant
from fl.errors import InputError
from fl.inference.guards import DOUBTFUL_CONDITION
from fl.inference.method import Problem, Progress
from fl.inference.optimise.flow_loss import NUGGET, Nested, RandomHalves, coarse_rows, nested_by_fft
from fl.inference.optimise.objective import Objective, Point
from fl.inference.optimise.optimiser import Optimiser
from fl.inference.posterior import Posterior
from fl.models import Model, Offer
from fl.models.latent import Frozen
from fl.models.weighted_sum import Magnitudes
from fl.options import Count

BATCH = 256
WHOLE_GRID = 1024
"""Unless the batch size is given, a grid of at most this many rows is taken whole."""


def _scaled(theta: Point, powers: Mapping[str, ScalarLike], log_factor: ScalarLike) -> Point:
    return theta | {name: theta[name] + power * log_factor for name, power in powers.items()}


@jax.jit
def _proportional(problem: Problem, powers: Mapping[str, ScalarLike]) -> Array:
    """Whether these entries of θ together multiply the kernel."""
    model, probes = problem.model, problem.probes
    grown = model.at(_scaled(model.theta(), powers, 1.0))
    return jnp.allclose(grown.variances(probes), np.exp(1.0) * model.variances(probes), atol=0)


@jax.jit
def _nugget(problem: Problem, theta: Point) -> Array:
    """The noise variance to add, so that the covariance of all the rows can be factored."""
    model = problem.model.at(theta)
    sound = model.covariance(problem.x).condition_number() < DOUBTFUL_CONDITION
    return jnp.where(sound, 0, NUGGET * (model.variances(problem.x) + model.output_bias).sum())


@jax.jit
def _fit(problem: Problem, theta: Point, nugget: ScalarLike) -> tuple[Array, Array]:
    """The log evidence, and the factor on the whole covariance that would maximise it."""
    y, covariance = problem.y, problem.model.at(theta).covariance(problem.x, nugget)
    if isinstance(covariance, Circulant):
        return covariance.log_evidence(y), covariance.quadratic(y) / (y.size - y.shape[1])
    evidence = covariance.log_evidence(y)
    # y·C⁻¹y loses its digits when the noise is tiny, and the evidence does not.
    return evidence, 2 * (covariance.log_evidence(0 * y) - evidence) / y.size


class KernelFlow(Optimiser):
    """Kernel Flow: choose θ so that dropping half of the rows changes the interpolant least, in RKHS norm.

    It minimises ρ = 1 − y_hᵀK_h⁻¹y_h / yᵀK⁻¹y, where h is half of the rows, whatever the prior of θ. It takes
    the options of `Optimiser`, with 2 starts and 1,000 steps. Unless `batch_size` is given, a small grid is
    taken whole, and other rows in random batches of 256.

    Examples
    --------
    >>> fl.inference.KernelFlow(batch_size=64).steps
    1000
    """

    starts: Count | None = 2
    steps: Count = 1000

    name = "kernel-flow"
    needs = frozenset({Offer.DIFFERENTIABLE, Offer.PARAMETERS})
    regularises: ClassVar[bool] = True

    @cached_property
    def circulant(self) -> bool:
        return isinstance(jax.eval_shape(lambda p: p.model.covariance(p.x), self.problem), Circulant)

    @cached_property
    def scale(self) -> dict[str, float]:
        """The entries of θ, with their powers, that multiply the whole covariance, to which ρ is blind."""
        model = self.problem.model
        hypers = model.learned_hypers()
        variances = {name: 1.0 for name, each in hypers.items() if "variance" in each.name}
        powers = variances or {name: 0.5 for name, each in hypers.items() if isinstance(each, Magnitudes)}
        anchored = not model.noise.learned and float(model.noise.centre.get_value()) > 0
        if anchored or not powers or not _proportional(self.problem, powers):
            return {}
        return powers | ({model.name_of(model.noise): 0.5} if model.noise.learned else {})

    @cached_property
    def batch(self) -> int:
        """The rows that one step halves."""
        x = np.asarray(self.problem.x)
        rows, least = len(x), 4 ** x.shape[1] if self.circulant else 2
        if rows < least:
            raise InputError(f"kernel-flow compares the rows with half of them, so it needs at least {least}")
        whole = self.circulant or (rows <= WHOLE_GRID and coarse_rows(x) is not None)
        batch = min(self.batch_size or (rows if whole else BATCH), rows)
        if batch < 2:
            raise InputError("kernel-flow halves each batch, so `method.batch_size` must be at least 2")
        if self.circulant and batch < rows:
            raise InputError("the torus is fitted whole, by FFT; leave out `method.batch_size`")
        return batch

    def derived(self) -> dict[str, Any]:
        return {"batch_size": self.batch} | super().derived()

    def objectives(self) -> list[Objective]:
        x, batch = np.asarray(self.problem.x), self.batch
        theta = self.problem.model.theta()
        held = next((name for name in self.scale if theta[name].size == 1), None)
        free = tuple(name for name in theta if name != held)
        if self.circulant:
            return [Objective(nested_by_fft, free, condition=None, tolerance=1e-7)]
        if batch == len(x) and (coarse := coarse_rows(x)):
            return [Objective(Nested(coarse), free, condition=None)]
        return [Objective(RandomHalves(batch), free, stochastic=True, condition=None, tolerance=1e-3)]

    def finish(self, progress: Progress) -> Posterior:
        fitted = super().finish(progress)
        theta = jax.device_put({name: values[0] for name, values in fitted.theta.items()})
        nugget = 0.0 if self.circulant else float(_nugget(self.problem, theta))
        if self.scale:
            log_factor = self._likeliest(theta, nugget)
            theta, nugget = _scaled(theta, self.scale, log_factor), nugget * np.exp(log_factor)
        share = (lambda loss: loss) if self.objectives()[0].stochastic else np.exp
        metrics = {
            "kernel_flow/loss": float(share(fitted.metrics["optimiser/loss"])),
            "log_marginal_likelihood": float(_fit(self.problem, theta, nugget)[0]),
        }
        model, warnings = fitted.model, fitted.warnings
        if nugget:
            model, theta, noise = _noisier(model, theta, nugget)
            warnings += (
                f"The covariance is singular in float64, so predictions assume a noise of {noise:.1e}.",
            )
        return replace(
            fitted,
            model=model,
            theta={name: np.asarray(value)[None] for name, value in theta.items()},
            metrics=fitted.metrics | metrics,
            curves=fitted.curves and fitted.curves | {"loss": share(fitted.curves["loss"])},
            warnings=warnings,
        )

    def _likeliest(self, theta: Point, nugget: float) -> float:
        """The logarithm of the factor on the covariance that maximises the likelihood."""
        closed = float(np.log(_fit(self.problem, theta, nugget)[1]))
        if not self.problem.model.output_bias:
            return closed

        def loss(shift: float) -> float:
            return -float(_fit(self.problem, _scaled(theta, self.scale, shift), nugget * np.exp(shift))[0])

        # The bias keeps its unit variance, so the closed form is only near.
        return float(minimize_scalar(loss, bounds=(closed - 3, closed + 3)).x)


def _noisier(model: Model, theta: Point, variance: float) -> tuple[Model, Point, float]:
    """The model and θ with this much more noise variance, and their noise sd."""
    noise = float(np.sqrt(model.at(theta).noise() ** 2 + variance))
    if model.noise.learned:
        return (
            model,
            theta | {model.name_of(model.noise): jnp.log(noise / model.noise.centre.get_value())},
            noise,
        )
    model = model.at({})
    model.noise.centre = Frozen(jnp.asarray(np.asarray(noise)))
    return model, theta, noise
