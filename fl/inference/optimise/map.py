"""The posterior mode: of the hidden weights and the readout together, or of θ where there is no readout."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.method import Problem, Progress
from fl.inference.optimise.mode import ModeFinder, negative_log_posterior, stages
from fl.inference.optimise.objective import READOUT, Objective, Point, theta_of, weight_names
from fl.inference.optimise.outcome import Outcome, loss_curve
from fl.inference.optimise.readout_mode import Joint
from fl.inference.posterior import Posterior
from fl.inference.weight_space import (
    Weights,
    log_joint,
    log_joint_estimate,
    minibatch,
    readout_shape,
    require_noise,
    takes_minibatches,
)
from fl.models import FeatureModel, Theta


@jax.jit
def _best_readout(problem: Problem, theta: Theta) -> Array:
    model = problem.model.at(theta)
    if model.has_explicit_readout():
        return Joint.of(model, problem.x, problem.y).mode()
    assert isinstance(model, FeatureModel)
    if model.likelihood:
        return model.uneven(problem.x, problem.y).readout_mean()
    return model.covariance(problem.x).readout_mean(problem.y)


def _profile(problem: Problem, theta: Point, key: PRNGKeyArray) -> Scalar:
    """−max over v of log p(y, θ, v). The slope in v is zero there, so v need not be differentiated."""
    return -log_joint(problem, Weights(theta, _best_readout(problem, jax.lax.stop_gradient(theta))))


@dataclass(frozen=True)
class _Minibatch:
    size: int

    def __call__(self, problem: Problem, point: Point, key: PRNGKeyArray) -> Scalar:
        weights = Weights(theta_of(point), point[READOUT])
        return -log_joint_estimate(problem, weights, minibatch(problem, key, self.size))


class MAP(ModeFinder):
    """The posterior mode, argmax p(θ, v | y), of the hidden weights and the readout v together.

    Learned scales take their mode first, with f integrated out, and are then held. It takes the options of
    `Optimiser`. Unless `starts` is given, a small network gets 8, a large one 1, and any other model 4.

    Examples
    --------
    >>> x = np.linspace(-2, 2, 20)
    >>> len(fl.fit(fl.models.GP(learn="lengthscale"), x, np.sin(x), fl.inference.MAP()))
    1
    """

    name = "map"

    def takes_minibatches(self) -> bool:
        return takes_minibatches(self.problem.model)

    @property
    def _moves_readout(self) -> bool:
        """With no small noise to stiffen it, the joint problem is cheaper than a mode for each gradient."""
        model = self.problem.model
        gentle = model.likelihood is not None and not model.likelihood.kind.has_noise
        return bool(self.minibatch_size or (gentle and stages(model)[1]))

    def objectives(self) -> list[Objective]:
        require_noise(self.problem, self.name)
        first, free = stages(self.problem.model)
        if self.minibatch_size:
            loss = _Minibatch(self.minibatch_size)
            return [first, Objective(loss, (*free, READOUT), stochastic=True, condition=None, tolerance=1.0)]
        if self._moves_readout:
            return [
                first,
                Objective(_Minibatch(len(self.problem.x)), (*free, READOUT), condition=None).loosened(),
            ]
        if not free:
            return [first]
        if readout_shape(self.problem):
            return [first, Objective(_profile, free, condition=None).loosened()]
        return [first, Objective(negative_log_posterior, free).loosened()]

    def initial_points(self) -> dict[str, np.ndarray]:
        points, shape = super().initial_points(), readout_shape(self.problem)
        return (
            points | {READOUT: np.zeros((self.copies, *shape))} if shape and self._moves_readout else points
        )

    def weights(self, outcome: Outcome) -> Weights:
        point = jax.device_put(outcome.point)
        theta, readout = theta_of(point), point.get(READOUT)
        if readout is None and readout_shape(self.problem):
            readout = _best_readout(self.problem, theta)
        return Weights(theta, readout)

    def modes(self, outcomes: list[Outcome], summary: Outcome, **more: Any) -> Posterior:
        theta, readout = jax.tree.map(lambda *values: np.stack(values), *map(self.weights, outcomes))
        return self.posterior(summary, theta, len(outcomes), readout=readout, **more)

    def finish(self, progress: Progress) -> Posterior:
        best = self.best(progress)
        alone = not weight_names(self.problem.model)
        curves = loss_curve(self.problem, self.objectives(), best.point, self.key) if alone else {}
        return self.modes([best], best, curves=curves)
