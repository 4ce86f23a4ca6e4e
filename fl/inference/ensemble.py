"""A deep ensemble: the equal mixture of the modes found from independent prior draws of the weights."""

from typing import Any, ClassVar

import numpy as np

from fl.inference.map import Map
from fl.inference.method import Progress
from fl.inference.objective import weight_names
from fl.inference.optimiser import Optimiser
from fl.inference.outcome import Outcome
from fl.inference.posterior import Posterior
from fl.models import Model


class Ensemble(Map):
    defaults: ClassVar[dict[str, Any]] = {"members": 5, "steps": Optimiser.defaults["steps"]}
    copies_option = "members"

    @classmethod
    def refusal(cls, model: Model) -> str | None:
        reason = "it needs learned hidden weights, without which its members would all be `map`"
        return super().refusal(model) or (None if weight_names(model) else reason)

    def finish(self, progress: Progress) -> Posterior:
        members = self.outcomes(progress)
        doubts = list(dict.fromkeys(doubt for member in members for doubt in member.doubts))
        if lost := self.starts - len(members):
            doubts.append(f"Not converged: {lost} of the members found no finite loss, and are left out.")
        loss = float(np.mean([member.loss for member in members]))
        summary = Outcome({}, loss, 0.0, 0.0, max(member.gradients for member in members), tuple(doubts))
        return self.modes(members, summary, independent=True)


METHOD = Ensemble
