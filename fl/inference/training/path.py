"""What is measured along the path of training: the losses, and each hidden layer's Gram."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from fl.inference.posterior import Draw
from fl.inference.training.step import Task, loss
from fl.inference.weight_space import Weights
from fl.kernels.similarity import centred_alignment, frobenius, participation_ratio
from fl.models import hidden

POINTS_PER_DECADE, TARGET_ROWS = 6, 256


def path_steps(steps: int) -> Int[np.ndarray, " points"]:
    """Spaced evenly in the logarithm up to a tenth of the run, and then by tenths."""
    early = np.rint(10 ** np.arange(0, np.log10(steps / 11), 1 / POINTS_PER_DECADE)).astype(int)
    return np.unique([*early, *(tenth * steps // 10 for tenth in range(11))])


class View(NamedTuple):
    """One network at one step."""

    losses: dict[str, Any]
    grams: list
    """Each layer's, at the probes."""
    training_grams: list
    """Each layer's, at the `target_rows`."""
    f: Any


def target_rows(rows: int) -> np.ndarray:
    """A fixed random few, since evenly spaced rows could all be of one class."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:TARGET_ROWS])


@jax.jit
def _view(task: Task, weights: Weights) -> View:
    model, x, y, probes = task.training
    model = model.at(weights.theta)

    def grams(at: Array) -> list[Array]:
        return hidden.layer_grams(model, at) or [model.gram(at, at)]

    losses = {"loss": loss(task.training, task.weight_decay, weights)}
    losses["training_loss"] = loss(task.training, 0.0, weights)
    if task.held_out is not None:
        losses["validation_loss"] = loss(task.held_out, 0.0, weights)
    f, _ = Draw(model, weights.readout, x, y, jnp.zeros((), int)).predict(probes)
    return View(losses, grams(probes), grams(x[target_rows(len(x))]), f)


def grams_of(task: Task, weights: Weights) -> list[np.ndarray]:
    return jax.device_get(_view(task, weights).grams)


def measured(task: Task, weights: Weights, first_grams: list[np.ndarray]) -> dict[str, Any]:
    """One network's point on every curve. A missing target counts as the mean of the others."""
    now = jax.device_get(_view(task, weights))
    known = np.ma.masked_invalid(np.asarray(task.training.y)[target_rows(len(task.training.x))])
    y = (known - known.mean(0)).filled(0) if len(known) else known.data
    found = {**now.losses, "f": now.f, "gram": now.grams[-1].astype(np.float32)}
    for layer, (gram, first, own) in enumerate(zip(now.grams, first_grams, now.training_grams, strict=True)):
        found |= {
            f"layer/{layer}/cka_target": centred_alignment(own, y @ y.T) if len(y) else np.nan,
            f"layer/{layer}/cka_initial": centred_alignment(gram, first),
            f"layer/{layer}/effective_rank": participation_ratio(gram),
            f"layer/{layer}/drift": frobenius(gram, first),
        }
    return found
