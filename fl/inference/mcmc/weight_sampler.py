"""What the Markov chains on all weights share."""

from typing import Any

from jaxtyping import Array, PRNGKeyArray

from fl.inference.mcmc.sampler import Sampler, near_centres, theta_records
from fl.inference.method import Problem
from fl.inference.weight_space import Weights, draw_weights, require_noise


def starting_weights(problem: Problem, key: PRNGKeyArray) -> Weights:
    theta, readout = draw_weights(problem, key)
    return Weights(near_centres(problem.model, theta), readout)


def wrapped(problem: Problem, weights: Weights) -> Weights:
    """The same point, with its phases in [0, 2π)."""
    return Weights(problem.model.at(weights.theta).wrapped(), weights.readout)


def weight_records(weights: Weights) -> dict[str, Array]:
    return theta_records(weights.theta) | ({} if weights.readout is None else {"readout": weights.readout})


class WeightSampler(Sampler):
    """A sampler that draws the readout too, where the model has one."""

    uses_gradients = True
    likelihoods = "any"

    def derived(self) -> dict[str, Any]:
        require_noise(self.problem, self.name)
        return super().derived()

    def keeps_readout(self) -> bool:
        return True
