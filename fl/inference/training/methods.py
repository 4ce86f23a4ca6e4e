"""Adam and SGD, as optax defines them."""

from typing import Any

import jax
import numpy as np
import optax

from fl.inference.training.rate import stable_rate
from fl.inference.training.trainer import Trainer

ADAM_RATE = 0.03


class Adam(Trainer):
    """Train a network, or a deep ensemble, by Adam from a prior draw. It takes the options of `Trainer`.

    The learning rate is 0.03 unless given. It is in units of the weights' prior sd, which is 1.

    Examples
    --------
    >>> x = np.linspace(-2, 2, 20)
    >>> posterior = fl.fit(fl.models.BNN(width=16), x, np.sin(2 * x), fl.inference.Adam())
    >>> steps, drift = posterior.curves["path/step"], posterior.curves["path/layer/0/drift"]
    >>> steps[[0, -1]].tolist(), float(drift[0])
    ([0, 20000], 0.0)
    """

    name = "adam"

    @staticmethod
    def transformation(momentum: Any) -> optax.GradientTransformation:
        return optax.scale_by_adam(b1=momentum)

    def derived(self) -> dict[str, Any]:
        return super().derived() | {"learning_rate": self.learning_rate or self.usual_rate()}

    def usual_rate(self) -> float:
        return ADAM_RATE


class SGD(Trainer):
    """Train a network, or a deep ensemble, by SGD with momentum. It takes the options of `Trainer`.

    Unless it is given, the learning rate follows from the loss's curvature at the first weights, and is
    reported as `optimiser/learning_rate`.

    Examples
    --------
    >>> fl.inference.SGD(momentum=0, weight_decay=0, rate_schedule="constant")
    SGD(rate_schedule='constant', momentum=0.0, weight_decay=0.0)
    """

    name = "sgd"

    @staticmethod
    def transformation(momentum: Any) -> optax.GradientTransformation:
        return optax.trace(decay=momentum)

    def usual_rate(self) -> float:
        """The least that any member calls for. With no rows and no decay the loss is flat, so any will do."""
        size, key = self.stepper.batch_size, jax.random.fold_in(self.key, 2**32 - 1)
        rates = [float(stable_rate(size, self.task, each.weights, key)) for each in self.each(self.start)]
        return min((rate for rate in rates if 0 < rate < np.inf), default=1.0)
