"""Whether a network's training diverged, or stopped short."""

import jax
import numpy as np
import optax
from jaxtyping import Array

from fl.inference.optimise.outcome import NUDGE
from fl.inference.training.step import Member, Status, Task, loss
from fl.inference.weight_space import Weights

TOLERANCE = 0.01
"""In nats per row. Over all rows, at least one nat is tolerated."""
SHIFTS = np.array([0, -NUDGE, NUDGE, -1, *-(0.5 ** np.arange(1, 5)), *4.0 ** np.arange(-1, 20)])
"""Multiples of the move that the second half of training made. The far ones expose a tiny learning rate."""


@jax.jit
def _losses_ahead(task: Task, weights: Weights, halfway: Weights) -> Array:
    move = optax.tree.sub(weights, halfway)
    return jax.lax.map(
        lambda shift: loss(task.training, task.weight_decay, optax.tree.add_scale(weights, shift, move)),
        SHIFTS,
    )


def has_diverged(task: Task, member: Member) -> bool:
    """Its loss has blown up, or has ended well above where it began."""
    last = _losses_ahead(task, member.weights, member.halfway)[0]
    return bool(member.status == Status.DIVERGED or not last < member.first_loss + 1 + abs(member.first_loss))


def shortfall(task: Task, member: Member, anneals: bool) -> str | None:
    """What was left undone, if anything.

    Under a falling learning rate the curve of losses flattens whether or not a minimum is near. So the loss
    is also tried further along the line of the second half's move, and back along it.
    """
    if member.best is not None and member.best.step == 0:
        return (
            "the loss on the held-out rows never fell below its first value. Change `method.learning_rate`, "
            "or raise `method.patience`."
        )
    if member.status == Status.STOPPED:
        return None
    losses = np.nan_to_num(_losses_ahead(task, member.weights, member.halfway), nan=np.inf, posinf=np.inf)
    last, behind, ahead, halfway = losses[:4]
    tolerance = max(TOLERANCE, 1 / max(len(task.training.x), 1))
    gains = (behind - ahead) / (2 * NUDGE), last - losses[SHIFTS > 0].min(), 0 if anneals else halfway - last
    if not max(gains) <= tolerance:
        return (
            "the loss was still falling at the last step. Raise `method.steps` or `method.learning_rate`"
            + (", or stop early with `method.validation`." if member.best is None else ".")
        )
    if last - losses[SHIFTS < 0].min() > tolerance:
        return "the loss was still jumping about at the last step. Lower `method.learning_rate`."
    return None
