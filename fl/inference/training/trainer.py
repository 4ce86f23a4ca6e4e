"""What `Adam` and `SGD` share: members, held-out rows, the path and the verdict."""

from abc import abstractmethod
from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import jax
import numpy as np
import optax
from pydantic import Field
from threadpoolctl import threadpool_limits

from fl.errors import InputError, NumericalError
from fl.inference.chains import advance_chains, init_chains
from fl.inference.method import Method, Plan, Problem, Progress, Records
from fl.inference.posterior import Posterior, equal_weights
from fl.inference.training import PATH
from fl.inference.training.path import grams_of, measured, path_steps
from fl.inference.training.step import Member, Start, Status, Stepper, Task, loss
from fl.inference.training.verdict import has_diverged, shortfall
from fl.inference.weight_space import Weights, count_weights, require_noise, takes_minibatches
from fl.models import Model, Offer
from fl.options import Count, NonNegative, Positive

BelowOne = Annotated[float, Field(ge=0, lt=1)]
USUAL_VALIDATION, FEWEST_ROWS = 0.2, 10
FIRST_REVIEW = 1024
"""The run ends once every member has stopped, as seen after so many steps and whenever they have doubled."""

_loss = jax.jit(loss)


class Trainer(Method):
    """Train networks from prior draws, on −[log p(y | weights) + weight_decay·log p(weights)] per row.

    The hidden weights, the readout and any learned hyperparameters all move together. The result's `curves`
    hold the losses and each hidden layer's Gram metrics along the way, at the steps `path/step`.

    Parameters
    ----------
    steps
        Minibatch steps for each network.
    learning_rate
        The peak step size.
    rate_schedule
        `cosine` rises over the first 2% of the steps and then falls to zero; `constant` does neither.
    batch_size
        Rows in a minibatch. On no more rows than this, every step sees them all.
    momentum
        SGD's heavy ball, or Adam's β₁.
    weight_decay
        The weight of the log prior in the loss. At 1 the minimum is the posterior mode, and 0 is no decay.
    validation
        The share of the training rows that is held out for early stopping. Each network then ends with the
        weights that predicted those rows best. Unless given, it is 0.2 if the noise is learned, and else 0.
    patience
        A network stops once so many steps have not bettered those weights; a fifth of `steps` unless given.
    members
        The number of networks. Several make a deep ensemble, which predicts with their equal mixture.

    Examples
    --------
    >>> fl.inference.Adam(members=5, validation=0.2, weight_decay=0)
    Adam(weight_decay=0.0, validation=0.2, members=5)
    """

    steps: Count = 20_000
    learning_rate: Positive | None = None
    rate_schedule: Literal["cosine", "constant"] = "cosine"
    batch_size: Count = 128
    momentum: BelowOne = 0.9
    weight_decay: NonNegative = 1.0
    validation: BelowOne | None = None
    patience: Count | None = None
    members: Count = 1

    needs = frozenset({Offer.DIFFERENTIABLE, Offer.READOUT})
    copies_option: ClassVar[str] = "members"
    uses_gradients = True
    regularises = True  # It factors no covariance.
    likelihoods = "any"

    @classmethod
    def refusal(cls, model: Model) -> str | None:
        reason = "it takes minibatches, so it needs finitely many features, and no known errors"
        return super().refusal(model) or (None if takes_minibatches(model) else reason)

    @staticmethod
    @abstractmethod
    def transformation(momentum: Any) -> optax.GradientTransformation:
        """What turns a gradient into the direction of a step."""

    @abstractmethod
    def usual_rate(self) -> float:
        """The learning rate if none is given."""

    def derived(self) -> dict[str, Any]:
        require_noise(self.problem, self.name)
        rows, share = len(self.problem.x), self.validation
        if share is None:
            share = USUAL_VALIDATION if self.learns_noise and rows >= FEWEST_ROWS else 0.0
        if share and not 0 < round(share * rows) < rows:
            raise InputError(
                f"`method.validation` {share:g} of {rows} rows leaves none to train on, or none "
                "to hold out; change it, or add rows"
            )
        return {
            "validation": share,
            "patience": self.patience or (max(self.steps // 5, 1) if share else None),
        }

    @property
    def learns_noise(self) -> bool:
        """Weights that overfit then shrink the noise, which weakens the prior and lets them overfit more."""
        return any(hyper.kind == "noise" for hyper in self.problem.model.learned_hypers().values())

    def rows_at_once(self) -> int:
        return min(len(self.problem.x), self.batch_size)

    def kept_floats(self) -> int:
        grams = len(path_steps(self.steps)) + self.members * (self.problem.model.depth() + 1)
        return 8 * self.members * count_weights(self.problem) + grams * len(self.problem.probes) ** 2

    @cached_property
    def held_out_rows(self) -> np.ndarray:
        """Whether each training row is held out. The members share one random split."""
        rows, rng = len(self.problem.x), np.random.default_rng(np.asarray(jax.random.key_data(self.key)))
        return rng.permutation(rows) < round((self.validation or 0) * rows)

    @cached_property
    def task(self) -> Task:
        held = self.held_out_rows
        training = _on_rows(self.problem, ~held) if held.any() else self.problem
        held_out = _on_rows(self.problem, held) if held.any() else None
        # Validating then costs less than the steps in between.
        check_every = max(-(-held.sum() // self.batch_size), 1)
        steps, patience, every = np.array([self.steps, self.patience or self.steps, check_every], np.int64)
        return Task(
            training,
            held_out,
            np.float64(self.weight_decay),
            np.float64(self.momentum),
            steps,
            patience,
            every,
        )

    @cached_property
    def stepper(self) -> Stepper:
        size = min(self.batch_size, len(self.task.training.x))
        return Stepper(self.transformation, size, self.rate_schedule == "cosine")

    @cached_property
    def start(self) -> Member:
        """Its arrays, like those of every state, have a leading axis of members."""
        return init_chains(Start(self.transformation), self.task, self.key, self.members)

    @cached_property
    def first_grams(self) -> list[list[np.ndarray]]:
        return [grams_of(self.task, member.weights) for member in self.each(self.start)]

    @cached_property
    def rate(self) -> np.float64:
        return np.float64(self.learning_rate or self.usual_rate())

    def each(self, state: Member) -> list[Member]:
        return [jax.tree.map(lambda leaf, n=number: leaf[n], state) for number in range(self.members)]

    def init(self) -> Progress:
        return Progress(self.start, marks={"end": self.steps})

    def plan(self, progress: Progress) -> Plan:
        end = int(progress.marks["end"])
        return Plan("training", min(FIRST_REVIEW << (progress.step // FIRST_REVIEW).bit_length(), end), end)

    def review(self, progress: Progress) -> Progress:
        running = (progress.state.status == Status.RUNNING).any()
        return progress if running else replace(progress, marks={"end": progress.step})

    def advance(self, progress: Progress, count: int) -> tuple[Member, Records]:
        """Its records are the points of the path that lie among these steps, and not one for each step."""
        state, step, end, marked = (
            progress.state,
            progress.step,
            progress.step + count,
            self._marked(progress),
        )
        points = [] if step else [self._point(state)]
        steps = path_steps(self.steps)
        for stop in np.union1d(steps[(step < steps) & (steps < end)], [end]).tolist():
            state, _ = advance_chains(
                self.stepper, (self.task, self.rate), state, self.key, step, stop - step
            )
            step, reached = stop, state.steps[state.status != Status.DIVERGED].max(initial=0)
            if step == self.steps // 2:
                state = state._replace(halfway=state.weights)
            last = step == self.plan(progress).stop and not (state.status == Status.RUNNING).any()
            if reached > marked and (step in steps or last):
                points.append(self._point(state))
                marked = reached
        names = points[0] if points else {}
        return state, {PATH + name: np.array([[point[name] for point in points]]) for name in names}

    def _marked(self, progress: Progress) -> int:
        """The step of the path's latest point."""
        return int(progress.chunks[-1][PATH + "step"][0, -1]) if progress.chunks else 0

    def _point(self, state: Member) -> dict[str, Any]:
        """The mean over the members that have not diverged. One that has stopped stays where it stopped."""
        sound, members = np.flatnonzero(state.status != Status.DIVERGED), self.each(state)
        with threadpool_limits(1), np.errstate(all="ignore"):
            points = [measured(self.task, members[n].weights, self.first_grams[n]) for n in sound]
            means = {name: np.mean([point[name] for point in points], axis=0) for name in points[0]}
        return {"step": state.steps[sound].max(), **means}

    def finish(self, progress: Progress) -> Posterior:
        everyone, (model, x, y, _) = self.each(progress.state), self.problem
        members = [member for member in everyone if not has_diverged(self.task, member)]
        remedy = f"`method.learning_rate`, which was {self.rate:.3g}"
        if not members:
            raise NumericalError(
                f"training had diverged by step {progress.state.steps.max():,}; lower {remedy}"
            )
        faults = Counter(filter(None, (shortfall(self.task, each, self.stepper.anneals) for each in members)))
        if lost := self.members - len(members):
            faults[f"training diverged, and these are left out. Lower {remedy}."] = lost
        share = f"in {{}} of {self.members} members " if self.members > 1 else ""
        warnings = [f"Not converged: {share.format(count)}{fault}" for fault, count in faults.items()]
        kept = [member.best.weights if member.best else member.weights for member in members]
        theta, readout = jax.tree.map(lambda *values: np.stack(values), *(_wrapped(model, w) for w in kept))
        return Posterior(
            model,
            x,
            y,
            theta,
            equal_weights(len(kept)),
            readout,
            independent=len(kept) > 1,
            metrics=self._metrics(members, kept),
            curves={name: values[0] for name, values in progress.records.items()},
            converged=not warnings,
            warnings=(*warnings, *self._notes()),
        )

    def _metrics(self, members: list[Member], kept: list[Weights]) -> dict[str, float]:
        task, bests = self.task, [member.best for member in members if member.best]
        found: dict[str, Any] = {
            "optimiser/loss": [
                len(task.training.x) * _loss(task.training, task.weight_decay, w) for w in kept
            ],
            "optimiser/steps": max(member.steps for member in members),
            "optimiser/learning_rate": self.rate,
            "optimiser/training_loss": [_loss(task.training, np.float64(0), weights) for weights in kept],
        }
        if bests:
            found["optimiser/validation_loss"] = [best.loss for best in bests]
            found["optimiser/best_step"] = [best.step for best in bests]
        return {name: float(np.mean(values)) for name, values in found.items()}

    def _notes(self) -> list[str]:
        notes = []
        if not self.validation and self.learns_noise:
            notes.append(
                "The noise was fitted to the same rows as the weights, so it may be far too small. Stop "
                "early with `method.validation`, or give `model.noise` and leave it out of `model.learn`."
            )
        if not self.validation and self.patience:
            notes.append("`method.patience` had no effect: early stopping needs `method.validation`.")
        return notes


@jax.jit
def _wrapped(model: Model, weights: Weights) -> Weights:
    return weights._replace(theta=model.at(weights.theta).wrapped())


def _on_rows(problem: Problem, rows: np.ndarray) -> Problem:
    return problem._replace(x=problem.x[rows], y=problem.y[rows])
