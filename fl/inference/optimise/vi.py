"""Mean-field variational inference: on every weight, or on θ with the readout integrated out."""

from typing import Any

import numpy as np

from fl.errors import InputError
from fl.inference.method import Progress
from fl.inference.optimise.mean_field import LOG_SD, MEAN, WeightSpaceLoss, collapsed_loss, drawn_condition
from fl.inference.optimise.objective import READOUT, Objective, weight_names
from fl.inference.optimise.optimiser import Optimiser
from fl.inference.posterior import Posterior
from fl.inference.weight_space import readout_shape, require_noise, takes_minibatches
from fl.models import Offer
from fl.options import Count

FIRST_SD = 0.3
TOLERANCE = 1.0


class VI(Optimiser):
    """Mean-field variational inference: the independent normals q that maximise E_q[log p(y, θ, v) − log q].

    It also takes the options of `Optimiser`, with one start. Unless they are given, `steps` and
    `learning_rate` follow from the kind of model.

    Parameters
    ----------
    draws
        Draws from q.
    collapsed
        Integrate the readout v out, and approximate θ alone.

    Examples
    --------
    >>> fl.inference.VI(collapsed=True).draws
    1000
    """

    starts: Count | None = 1
    steps: Count | None = None  # type: ignore[assignment]
    draws: Count = 1000
    collapsed: bool = False

    name = "vi"
    likelihoods = "any"
    needs = frozenset({Offer.DIFFERENTIABLE, Offer.UNKNOWNS})

    def derived(self) -> dict[str, Any]:
        """A network gets large steps, which shake out the units that the bound is better without."""
        if self.collapsed and self.problem.model.has_explicit_readout():
            raise InputError("`method.collapsed` needs a Gaussian `model.likelihood`; leave it out")
        if weight_names(self.problem.model):
            steps, rate = (20_000, 0.2) if self.readout else (6000, 0.1)
        else:
            steps, rate = (20_000 if self.readout else 2000), 0.05
        rates = {"learning_rate": self.learning_rate or rate} if self.objectives()[0].stochastic else {}
        return {"steps": self.steps or steps, **rates}

    @property
    def readout(self) -> tuple[int, int] | None:
        """The shape of the readout, if it is approximated too."""
        return None if self.collapsed else readout_shape(self.problem)

    @property
    def names(self) -> list[str]:
        return [*self.problem.model.latents(), *([READOUT] if self.readout else [])]

    def takes_minibatches(self) -> bool:
        return self.readout is not None and takes_minibatches(self.problem.model)

    def objectives(self) -> list[Objective]:
        model = self.problem.model
        free = tuple(prefix + name for name in self.names for prefix in (MEAN, LOG_SD))
        stochastic = bool(model.latents() or self.minibatch_size or (model.likelihood and self.readout))
        tolerance = TOLERANCE if stochastic else 1e-9
        if self.readout is None:
            return [Objective(collapsed_loss, free, stochastic, drawn_condition, tolerance)]
        require_noise(self.problem, self.name)
        return [Objective(WeightSpaceLoss(self.minibatch_size), free, stochastic, None, tolerance)]

    def initial_points(self) -> dict[str, np.ndarray]:
        means = super().initial_points()
        if self.readout:
            means[READOUT] = np.zeros((self.copies, *self.readout))
        log_sds = {LOG_SD + name: np.full_like(mean, np.log(FIRST_SD)) for name, mean in means.items()}
        return {MEAN + name: mean for name, mean in means.items()} | log_sds

    def finish(self, progress: Progress) -> Posterior:
        best, rng = self.best(progress), self.generator()
        count, draws = self.draws if self.names else 1, {}
        for name in self.names:
            mean, sd = best.point[MEAN + name], np.exp(best.point[LOG_SD + name])
            draws[name] = mean + sd * rng.normal(size=(count, *mean.shape))
        readout = draws.pop(READOUT, None)
        metrics = {"vi/elbo": -best.loss, "vi/elbo_error": best.error}
        return self.posterior(best, draws, count, readout=readout, independent=count > 1, metrics=metrics)
