"""A subclass of the release's `Optimiser`: the θ that maximises p(y | θ) p(θ)."""

from fl.inference.objective import Objective
from fl.inference.optimiser import Optimiser

from fl.models import Offer


def loss(problem, theta, key):
    model = problem.model.at(theta)
    return -model.log_evidence(problem.x, problem.y) - model.log_prior()


class PosteriorMode(Optimiser):
    needs = frozenset({Offer.DIFFERENTIABLE, Offer.PARAMETERS})

    def objectives(self):
        return [Objective(loss, tuple(self.problem.model.latents()))]


METHOD = PosteriorMode
