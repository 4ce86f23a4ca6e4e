"""The closed form, for a θ that is empty or takes finitely many values."""

import itertools
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Key, PRNGKeyArray
from scipy.special import logsumexp, softmax

from fl.inference.method import Method, Plan, Problem, Progress, Records
from fl.inference.posterior import Draw, Posterior, equal_weights
from fl.models import Model, Offer

PRIOR_DRAWS = 1000
PRIOR_FLOATS = 20_000_000


def _log_prior(draw: Draw) -> Array:
    return draw.model.log_prior()


def _support(model: Model, x: ArrayLike, y: ArrayLike) -> Posterior:
    """Every value of θ that has prior probability, weighted by it."""
    values = {name: np.flatnonzero(np.isfinite(law.log_probs)) for name, law in model.choices().items()}
    grid = np.array(list(itertools.product(*values.values())), dtype=int)
    support = Posterior(model, x, y, dict(zip(values, grid.T, strict=True)), equal_weights(len(grid)))
    return replace(support, weights=softmax(support.each(_log_prior))) if values else support


@jax.jit
def _draw_thetas(model: Model, keys: Key[Array, " draws"]) -> dict[str, Array]:
    return jax.vmap(model.draw_theta)(keys)


def prior(problem: Problem, key: PRNGKeyArray, draws: int = PRIOR_DRAWS) -> Posterior:
    """The posterior given no rows: exact where θ can be enumerated, else independent draws.

    Examples
    --------
    >>> from fl.fitting import problem_of
    >>> problem = problem_of(fl.models.BNN(width=4), [0.0], [1.0])
    >>> len(fl.inference.prior(problem, jax.random.key(0), draws=50))
    50
    """
    model, x, y = problem.model, problem.x[:0], problem.y[:0]
    if len(model.choices()) == len(model.latents()):
        return _support(model, x, y)
    draws = min(draws, max(PRIOR_FLOATS // sum(value.size for value in model.theta().values()), 2))
    theta = jax.device_get(_draw_thetas(model, jax.random.split(key, draws)))
    return Posterior(model, x, y, theta, equal_weights(draws), independent=True)


class Exact(Method):
    """The closed form, p(θ | y) ∝ p(θ)·N(y; 0, K_θ + σ²I), where θ is empty or takes finitely many values.

    It has no options. `fl.fit` uses it wherever it applies, unless another method is given.

    Examples
    --------
    >>> posterior = fl.fit(fl.models.GP(noise=1.0), [0.0], [0.0], fl.inference.Exact())
    >>> round(posterior.metrics["log_marginal_likelihood"], 3)  # log N(0; 0, 2)
    -1.266
    """

    name = "exact"
    likelihoods = "gaussian"
    needs = frozenset({Offer.ENUMERABLE})

    def init(self) -> Progress:
        return Progress(state={})

    def plan(self, progress: Progress) -> Plan:
        return Plan("conditioning", 0, 0)

    def advance(self, progress: Progress, count: int) -> tuple[Any, Records]:
        return progress.state, {}

    def finish(self, progress: Progress) -> Posterior:
        model, x, y, _ = self.problem
        support = _support(model, x, y)
        log_joint = np.log(support.weights) + support.each(Draw.log_evidence)
        weights = softmax(log_joint) if Offer.BAYESIAN in model.offers() else support.weights
        return replace(
            support, weights=weights, metrics={"log_marginal_likelihood": float(logsumexp(log_joint))}
        )
