"""What a move is, and the distribution that it must preserve."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from fl.gaussian import Scalar
from fl.models import Model, Theta


class Target(NamedTuple):
    """p(θ)·p(y | θ), with `extra_variance` added to the noise."""

    model: Model
    x: Float[Array, "rows dim"]
    y: Float[Array, "rows tasks"]
    extra_variance: ScalarLike = 0.0

    def log_evidence(self, theta: Theta) -> Scalar:
        return self.model.at(theta).log_evidence(self.x, self.y, self.extra_variance)

    def log_density(self, theta: Theta) -> Scalar:
        model = self.model.at(theta)
        return model.log_prior() + model.log_evidence(self.x, self.y, self.extra_variance)


Info = dict[str, Any]
"""What a move reports, such as its rate of acceptance."""
Move = Callable[[PRNGKeyArray, Target, Theta], tuple[Theta, Info]]
