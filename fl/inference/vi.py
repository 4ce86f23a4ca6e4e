"""Mean-field variational inference: on every weight, or on θ with the readout integrated out."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fl.config import InferenceConfig
from fl.inference.mean_field import LOG_SD, MEAN, WeightSpaceLoss, collapsed_loss, drawn_condition
from fl.inference.method import Progress
from fl.inference.objective import READOUT, Objective, weight_names
from fl.inference.optimiser import Optimiser
from fl.inference.posterior import Posterior
from fl.inference.weight_space import readout_shape, require_noise
from fl.models import Offer

FIRST_SD = 0.3
TOLERANCE = 1.0


class MeanField(Optimiser):
    needs = frozenset({Offer.DIFFERENTIABLE, Offer.UNKNOWNS})
    defaults: ClassVar[dict[str, Any]] = {"starts": 1, "draws": 1000}

    def resolve(self, config: InferenceConfig) -> InferenceConfig:
        """A network gets large steps, which shake out the units that the bound is better without."""
        self.config = config
        if weight_names(self.problem.model):
            steps, rate = (20_000, 0.2) if self.readout else (6000, 0.1)
        else:
            steps, rate = (20_000 if self.readout else 2000), 0.05
        config = replace(config, steps=config.steps or steps)
        if self.objectives()[0].stochastic:
            config = replace(config, learning_rate=config.learning_rate or rate)
        return super().resolve(config)

    @property
    def readout(self) -> tuple[int, int] | None:
        """The shape of the readout, if it is approximated too."""
        return None if self.config.collapsed else readout_shape(self.problem)

    @property
    def names(self) -> list[str]:
        return [*self.problem.model.latents(), *([READOUT] if self.readout else [])]

    def takes_minibatches(self) -> bool:
        return self.readout is not None

    def objectives(self) -> list[Objective]:
        free = tuple(prefix + name for name in self.names for prefix in (MEAN, LOG_SD))
        stochastic = bool(self.problem.model.latents() or self.batch_size)
        tolerance = TOLERANCE if stochastic else 1e-9
        if self.readout is None:
            return [Objective(collapsed_loss, free, stochastic, drawn_condition, tolerance)]
        require_noise(self.problem, self.config.method)
        return [Objective(WeightSpaceLoss(self.batch_size), free, stochastic, None, tolerance)]

    def initial_points(self) -> dict[str, np.ndarray]:
        means = super().initial_points()
        if self.readout:
            means[READOUT] = np.zeros((self.starts, *self.readout))
        log_sds = {LOG_SD + name: np.full_like(mean, np.log(FIRST_SD)) for name, mean in means.items()}
        return {MEAN + name: mean for name, mean in means.items()} | log_sds

    def finish(self, progress: Progress) -> Posterior:
        best, rng = self.best(progress), self.generator()
        count, draws = self.option("draws") if self.names else 1, {}
        for name in self.names:
            mean, sd = best.point[MEAN + name], np.exp(best.point[LOG_SD + name])
            draws[name] = mean + sd * rng.normal(size=(count, *mean.shape))
        readout = draws.pop(READOUT, None)
        metrics = {"vi/elbo": -best.loss, "vi/elbo_error": best.error}
        return self.posterior(best, draws, count, readout=readout, independent=count > 1, metrics=metrics)


METHOD = MeanField
