"""Empirical Bayes: the θ that maximises log p(y | θ), whatever its prior."""

from dataclasses import replace

from jaxtyping import PRNGKeyArray

from fl.gaussian import Scalar
from fl.inference.method import Problem, Progress
from fl.inference.objective import Objective, Point, weight_names
from fl.inference.optimiser import Optimiser
from fl.inference.posterior import Posterior
from fl.models import Offer

OVERFITS = (
    "Empirical Bayes fitted the hidden weights with no prior, which can overfit; its "
    "log_marginal_likelihood is given those weights, and is not the network's."
)


def negative_log_evidence(problem: Problem, theta: Point, key: PRNGKeyArray) -> Scalar:
    return -problem.model.at(theta).log_evidence(problem.x, problem.y)


class EmpiricalBayes(Optimiser):
    needs = frozenset({Offer.DIFFERENTIABLE, Offer.PARAMETERS})

    def takes_minibatches(self) -> bool:
        return False

    def objectives(self) -> list[Objective]:
        model = self.problem.model
        objective = Objective(negative_log_evidence, tuple(model.latents()))
        return [objective.loosened() if weight_names(model) else objective]

    def finish(self, progress: Progress) -> Posterior:
        fitted = super().finish(progress)
        metrics = fitted.metrics | {"log_marginal_likelihood": -fitted.metrics["optimiser/loss"]}
        warnings = (*fitted.warnings, OVERFITS) if weight_names(fitted.model) else fitted.warnings
        return replace(fitted, metrics=metrics, warnings=warnings)


METHOD = EmpiricalBayes
