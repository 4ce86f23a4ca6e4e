"""The search for a posterior mode, which MAP, ensembles and Laplace share."""

from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from fl.accelerator import held_together
from fl.backend import cores
from fl.gaussian import Scalar
from fl.inference.method import Problem
from fl.inference.optimise.objective import Objective, Point, theta_of, weight_names
from fl.inference.optimise.optimiser import Optimiser
from fl.inference.optimise.readout_mode import Joint, working_floats
from fl.inference.weight_space import readout_shape
from fl.memory import require_memory
from fl.models import Model, Offer
from fl.models.laws import UnitLaw
from fl.options import Count

SCALES = ("lengthscale", "variance", "noise")
FREQUENCY_FACTORS = (1, 8, 4, 2)
SMALL_NETWORK = 1024
"""A network with at most this many hidden weights has modes that differ much and cost little."""


def negative_log_posterior(problem: Problem, point: Point, key: PRNGKeyArray) -> Scalar:
    """−log p(y, θ), with any readout integrated out: by Laplace's method, unless the noise is Gaussian."""
    model = problem.model.at(theta_of(point))
    if model.has_explicit_readout():
        return -model.log_prior() - Joint.of(model, problem.x, problem.y).log_evidence()
    return -model.log_prior() - model.log_evidence(problem.x, problem.y)


def stages(model: Model) -> tuple[Objective, tuple[str, ...]]:
    """The objective that sets the hyperparameters, and the entries of θ that go on moving after it.

    A joint mode in the scales says nothing of the data: weights that interpolate send the noise to zero, and
    the lengthscale and variance trade against the weights' size. So the scales take their mode while the
    hidden weights are still a prior draw and f is integrated out, and are then held.
    """
    latents, weights = model.latents(), weight_names(model)
    hypers = {name: hyper.name for name, hyper in model.learned_hypers().items()}
    scales = (
        n for n, label in hypers.items() if n.startswith("likelihood/") or any(s in label for s in SCALES)
    )
    held = list(scales if weights else hypers)
    first = Objective(negative_log_posterior, tuple(hypers) if held else ())
    return first, tuple(name for name in latents if name not in held)


class ModeFinder(Optimiser):
    """An optimiser of the posterior density, with as many starts as the model's size calls for."""

    starts: Count | None = None

    in_nats = True
    likelihoods = "any"
    needs = frozenset({Offer.DIFFERENTIABLE, Offer.UNKNOWNS})

    def derived(self) -> dict[str, Any]:
        model = self.problem.model
        size = sum(model.theta()[name].size for name in weight_names(model))
        usual = 4 if not size else 8 if size <= SMALL_NETWORK else 1
        copies = getattr(self, self.copies_option) or usual
        if model.likelihood and (shape := readout_shape(self.problem)):
            at_once = held_together(copies, cores()) if model.has_explicit_readout() else 1
            remedy = f"lower `method.{self.copies_option}`, or " * (at_once > 1)
            remedy += "use `method=HMC()` or `VI`, or a model of few features"
            floats = at_once * working_floats(len(self.problem.x), *shape)
            require_memory(floats, "the readout's curvature", remedy, on_device=True)
        return super().derived() | {self.copies_option: copies}

    def initial_points(self) -> dict[str, np.ndarray]:
        """Gradients do not carry a cosine unit to a far frequency, so later starts draw wider ones.

        Not so where the lengthscale is learned: it would grow to undo them, and then be held.
        """
        points, model = super().initial_points(), self.problem.model
        for name, latent in model.latents().items():
            law, reads_inputs = latent.law(), latent.value.shape[-1:] == (self.problem.x.shape[1] + 1,)
            if isinstance(law, UnitLaw) and law.periodic and reads_inputs and not model.rescalings():
                points[name][:, :, :-1] *= np.resize(FREQUENCY_FACTORS, self.copies)[:, None, None]
        return points
