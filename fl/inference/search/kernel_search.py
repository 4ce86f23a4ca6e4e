"""Fit a GP's kernel and its simplifications, and keep the one with the greatest penalised evidence."""

from functools import cached_property
from typing import Annotated, NamedTuple

import jax
import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from fl.copies import distinct_rows
from fl.errors import InputError, NumericalError
from fl.inference.guards import CAUSE
from fl.inference.method import Method, Plan, Progress, Records
from fl.inference.optimise.objective import weight_names
from fl.inference.optimise.outcome import SINGULAR, UNFINISHED
from fl.inference.posterior import Draw, Posterior, equal_weights
from fl.inference.search.descent import Descent, Evidence, Fit
from fl.inference.search.space import Parts, Space
from fl.inference.search.trials import Start, Trial, Trials
from fl.models import Model, Offer
from fl.options import Count

FEWEST_ROWS, TRIAL_ROWS = 3, 400
LOOSE_STEPS, TRIAL_STEPS = 60, 300
LOOSE_GAIN, TRIAL_GAIN, FINAL_GAIN = 0.5, 0.1, 0.02
CLOSE, DISAGREEMENT = 1.5, 2.0
"""A candidate within so many nats of the best disagrees with it if its noise differs by this factor."""


class State(NamedTuple):
    """The fields of a `Fit` for each trial, and then for the final fit of the best."""

    vector: np.ndarray
    loss: np.ndarray
    barrier: np.ndarray
    gradients: np.ndarray
    parts: np.ndarray
    """Whether it keeps each term, and last whether it has growth."""


class KernelSearch(Method):
    """Empirical Bayes with shrinkage and model selection, for a GP whose kernel may be too rich for the rows.

    It fits the noise alone, each term of the kernel alone, and sums of the terms, from starts that it takes
    from the rows, and keeps the best by log p(y | θ) − penalty(θ). The penalty draws the lengthscales of all
    inputs to one value, and charges for each term. The model's own priors play no part.

    Parameters
    ----------
    steps
        The most gradients in one fit.
    block_size
        On more rows than this, maximise the summed evidence of blocks of at most so many neighbouring rows.
        Predictions still use all rows together.

    Examples
    --------
    >>> x = np.linspace(-2, 2, 40)
    >>> y = 3 * x + 0.1 * np.random.default_rng(0).normal(size=40)
    >>> model = fl.models.GP("matern52 + linear", learn=["lengthscale", "variance", "noise"])
    >>> found = fl.fit(model, x, y, fl.inference.KernelSearch()).metrics
    >>> found["search/term_1"], found["search/term_2"]
    (0.0, 1.0)
    """

    steps: Count = 1000
    block_size: Annotated[int, Field(ge=8)] = 1000

    name = "kernel-search"
    needs = frozenset({Offer.DIFFERENTIABLE, Offer.PARAMETERS})
    uses_gradients = True
    likelihoods = "known errors"

    @classmethod
    def refusal(cls, model: Model) -> str | None:
        plain = model.terms() and not weight_names(model)
        return super().refusal(model) or (None if plain else "it needs a GP with a kernel of two points")

    def derived(self) -> dict:
        if len(self.problem.x) < FEWEST_ROWS:
            raise InputError(f"`KernelSearch` needs at least {FEWEST_ROWS} training rows")
        return {}

    def rows_at_once(self) -> int:
        rows = len(self.problem.x)
        return min(rows, self.block_size) if self.problem.model.takes_subsets() else rows

    @cached_property
    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Copies of a row would drive the noise to zero, so the search sees each once."""
        x, y = np.asarray(self.problem.x), np.asarray(self.problem.y)
        distinct = distinct_rows(x, y) if self.problem.model.takes_subsets() else slice(None)
        return x[distinct], y[distinct]

    @cached_property
    def rough(self) -> Evidence:
        return Evidence(self.problem, *self.rows, min(self.block_size, TRIAL_ROWS))

    @cached_property
    def space(self) -> Space:
        """Each term's variance is measured from the value at which that term is as large as the targets."""
        space = Space(self.problem.model, *self.rows)
        for place in space.variances:
            if place is not None:
                alone = np.zeros(space.length)
                alone[[other for other in space.variances if other not in (place, None)]] = -np.inf
                _, size = self.rough(space.theta(alone))
                space.origin[place] += np.log(space.size**2 / size) if 0 < size < np.inf else 0
        return space

    @cached_property
    def trials(self) -> list[Trial]:
        given = self.space.vector(jax.device_get(self.problem.model.theta()))
        return Trials(self.space, *self.rows, given).listed()

    def init(self) -> Progress:
        count, space = len(self.trials) + 1, self.space
        vectors, parts = np.zeros((count, space.length)), np.zeros((count, len(space.terms) + 1), bool)
        state = State(vectors, np.full(count, np.inf), np.zeros(count), np.zeros(count, int), parts)
        return Progress(state, marks={"allowed": self.steps})

    def plan(self, progress: Progress) -> Plan:
        """A final fit that ran out of steps goes on if it is resumed with more."""
        spent = progress.state.gradients[-1]
        total = max(
            len(self.trials) + 1, progress.step + int(progress.marks["allowed"] <= spent < self.steps)
        )
        return Plan("searching", total, total)

    def review(self, progress: Progress) -> Progress:
        return Progress(progress.state, progress.step, {"allowed": self.steps}, progress.chunks)

    def advance(self, progress: Progress, count: int) -> tuple[State, Records]:
        state, losses = jax.tree.map(np.array, progress.state), []
        with threadpool_limits(1):
            for step in range(progress.step, progress.step + count):
                place = min(step, len(self.trials))
                if found := self._trial(state, step) if step < len(self.trials) else self._final(state):
                    fit, (terms, growth) = found
                    kept = [term in terms for term in range(len(self.space.terms))]
                    for column, value in zip(state, (*fit, [*kept, growth]), strict=True):
                        column[place] = value
                losses.append(state.loss[self._best(state)])
        return state, {"loss": np.array([losses])}

    def _best(self, state: State) -> int:
        """The earliest, and so the simplest, of those that are as good as the search can tell."""
        losses = state.loss[:-1]
        return int(np.argmax(losses <= losses.min() + TRIAL_GAIN / 2))

    def _start(self, state: State, place: int) -> Start:
        *terms, growth = state.parts[place].tolist()
        return Start(state.vector[place], Parts(frozenset(np.flatnonzero(terms).tolist()), growth))

    def _trial(self, state: State, number: int) -> tuple[Fit, Parts] | None:
        if (start := self.trials[number](self._start(state, self._best(state)))) is None:
            return None
        (vector, parts, looseness), fits = start, []
        descend = Descent(self.rough, self.space, min(self.steps, TRIAL_STEPS), TRIAL_GAIN)
        if looseness > 1:
            fits.append(
                descend._replace(steps=min(self.steps, LOOSE_STEPS), gain=LOOSE_GAIN)(
                    vector, parts, looseness
                )
            )
        fits.append(descend(fits[-1].vector if fits else vector, parts))
        if self.space.crowded:
            fits.append(descend(fits[-1].vector, parts, pruned=True))
        return fits[-1]._replace(gradients=sum(fit.gradients for fit in fits)), parts

    def _final(self, state: State) -> tuple[Fit, Parts]:
        spent = int(state.gradients[-1])
        vector, parts, _ = self._start(state, -1 if spent else self._best(state))
        evidence = Evidence(self.problem, *self.rows, self.block_size)
        fit = Descent(evidence, self.space, self.steps - spent, FINAL_GAIN)(
            vector, parts, pruned=self.space.crowded
        )
        return fit._replace(gradients=spent + fit.gradients), parts

    def _disagreement(self, state: State) -> list[str]:
        losses, best = state.loss[:-1], self._best(state)
        for place in (self.space.places[name][0] for name in self.space.named("noise")):
            shifts = state.vector[:-1, place][losses < losses[best] + CLOSE] - state.vector[best, place]
            if abs(shift := shifts[np.abs(shifts).argmax()]) > np.log(DISAGREEMENT):
                return [
                    f"Another kernel explains the rows about as well with {np.exp(shift):.2g} times the "
                    "noise, so they do not settle what is signal. Add rows, or set `model.noise` if you "
                    "know it."
                ]
        return []

    def finish(self, progress: Progress) -> Posterior:
        (model, x, y, _), state = self.problem, jax.tree.map(np.asarray, progress.state)
        last = Fit(*(column[-1] for column in state[:-1]))
        if not (np.isfinite(last.loss) and np.isfinite(state.loss[1:-1]).any()):
            raise NumericalError(f"no kernel had a finite evidence: {CAUSE}")
        theta = {name: value[None] for name, value in self.space.theta(last.vector).items()}
        evidence = Posterior(model, x, y, theta, equal_weights(1)).each(Draw.log_evidence)[0]
        terms = state.parts[-1, :-1]
        metrics = {f"search/term_{term + 1}": kept for term, kept in enumerate(terms)} | {
            "search/terms": terms.sum()
        }
        metrics |= {"optimiser/loss": last.loss - last.barrier, "optimiser/steps": state.gradients.sum()}
        failures = [UNFINISHED] * int(last.gradients >= self.steps) + [SINGULAR] * int(last.barrier > 0)
        return Posterior(
            model,
            x,
            y,
            theta,
            equal_weights(1),
            metrics={
                name: float(value)
                for name, value in (metrics | {"log_marginal_likelihood": evidence}).items()
            },
            converged=not failures,
            warnings=(*failures, *self._disagreement(state)),
        )
