"""A deep ensemble: the equal mixture of the modes found from independent prior draws of the weights."""

from typing import ClassVar

import numpy as np

from fl.inference.method import Progress
from fl.inference.optimise.map import MAP
from fl.inference.optimise.objective import weight_names
from fl.inference.optimise.outcome import Outcome
from fl.inference.posterior import Posterior
from fl.models import Model
from fl.options import Count


class Ensemble(MAP):
    """A deep ensemble: the equal mixture of the `MAP` fits from independent prior draws of the weights.

    It takes the options of `Optimiser`, with `members` in place of `starts`.

    Parameters
    ----------
    members
        The number of networks.

    Examples
    --------
    >>> fl.inference.Ensemble(members=10, steps=2000)
    Ensemble(steps=2000, members=10)
    """

    members: Count = 5
    starts: ClassVar[None] = None  # type: ignore[misc]

    name = "ensemble"
    copies_option = "members"

    @classmethod
    def refusal(cls, model: Model) -> str | None:
        reason = "it needs learned hidden weights, without which its members would all be `map`"
        return super().refusal(model) or (None if weight_names(model) else reason)

    def finish(self, progress: Progress) -> Posterior:
        members = self.outcomes(progress)
        warnings = list(dict.fromkeys(warning for member in members for warning in member.warnings))
        if lost := self.copies - len(members):
            warnings.append(f"Not converged: {lost} of the members found no finite loss, and are left out.")
        loss = float(np.mean([member.loss for member in members]))
        summary = Outcome({}, loss, 0.0, 0.0, max(member.gradients for member in members), tuple(warnings))
        return self.modes(members, summary, independent=True)
