"""Laplace's approximation to p(θ | y). Given θ, the readout and f stay exact.

A normal over the readout too would pair it with hidden weights that it was not fitted to, and underfit.
"""

from typing import Any, ClassVar

import jax
import numpy as np

from fl.inference.curvature import Precision, diagonal_fisher, hessian
from fl.inference.map import Map, negative_log_posterior, stages
from fl.inference.method import Progress
from fl.inference.objective import Objective, weight_names
from fl.inference.optimiser import Optimiser
from fl.inference.outcome import Outcome
from fl.inference.posterior import Posterior
from fl.models import Model
from fl.models.laws import LOG_2PI

FULL_SIZE = 2048
"""The most entries of θ whose whole Hessian is used."""
FLATTEST = 0.1
"""The least curvature, as a share of the prior's, at which a mode of hyperparameters is taken on trust."""

ONE_MODE = (
    "Laplace's log_marginal_likelihood counts one of a network's many modes, so it can be far off; "
    "--inference.method smc estimates the whole."
)
DIAGONAL = f"θ has more than {FULL_SIZE} entries, so Laplace kept only the diagonal of its curvature."
FLAT = "Not converged: the posterior is flat or a saddle where the optimiser stopped; use --inference.method hmc."


class Laplace(Optimiser):
    defaults: ClassVar[dict[str, Any]] = Optimiser.defaults | {"draws": 1000}

    @classmethod
    def refusal(cls, model: Model) -> str | None:
        return Map.refusal(model)

    def takes_minibatches(self) -> bool:
        return False

    def objectives(self) -> list[Objective]:
        first, free = stages(self.problem.model)
        return [first, Objective(negative_log_posterior, free).loosened()] if free else [first]

    def finish(self, progress: Progress) -> Posterior:
        mode = self.best(progress)
        if not mode.point:
            return self.posterior(mode, {}, 1, metrics={"log_marginal_likelihood": -mode.loss})
        mode, precision = self._precision(mode)
        size, count = len(precision.values), self.option("draws")
        moves = precision.colour(self.generator().normal(size=(count, size)))
        theta = {}
        for name, value in sorted(mode.point.items()):
            own, moves = np.hsplit(moves, [value.size])
            theta[name] = value + own.reshape(count, *value.shape)
        evidence = -mode.loss + (size * LOG_2PI - precision.logdet()) / 2
        notes = {ONE_MODE: weight_names(self.problem.model), DIAGONAL: precision.vectors is None}
        return self.posterior(
            mode,
            theta,
            count,
            independent=True,
            metrics={"log_marginal_likelihood": evidence},
            warnings=[note for note, applies in notes.items() if applies],
        )

    def _precision(self, mode: Outcome) -> tuple[Outcome, Precision]:
        size = sum(value.size for value in jax.tree.leaves(mode.point))
        precision = (hessian if size <= FULL_SIZE else diagonal_fisher)(self.problem, mode.point, self.key)
        if weight_names(self.problem.model):
            # A network's mode has flat directions, along which the draws would be wider than the prior.
            return mode, precision._replace(values=np.maximum(precision.values, 1))
        if precision.values.min() < FLATTEST:
            mode = mode._replace(doubts=(*mode.doubts, FLAT))
        return mode, precision._replace(values=np.maximum(precision.values, FLATTEST))


METHOD = Laplace
