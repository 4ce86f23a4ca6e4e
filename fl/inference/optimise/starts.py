"""Starts for a GP's hyperparameters that are taken from the rows, and whether the starts agree."""

import jax
import numpy as np

from fl.inference.method import Problem
from fl.inference.optimise.outcome import Outcome
from fl.inference.optimise.spectral_starts import SpectralStarts
from fl.periodogram import likeliest_period

FAR = 30.0
"""Values within this factor of the rows' own scales are near enough for an optimiser."""
SAME_OPTIMUM, FEWEST_STARTS = 2.0, 3


def suggested(problem: Problem) -> dict[str, np.ndarray]:
    """The entries of θ that the rows would put elsewhere: periods, and scales that are far from theirs."""
    model, x, y = problem.model, np.asarray(problem.x), np.asarray(problem.y)
    if not model.terms() or len(x) < 4:
        return {}
    hypers = model.learned_hypers()
    centres = {name: np.asarray(hyper.centre.get_value()) for name, hyper in hypers.items()}
    variances = [float(term[0].centre.get_value().max()) for term in model.terms()]
    size = np.sqrt(np.mean(y**2) / (sum(variances) + float(model.noise.centre.get_value()) ** 2))
    ratios: dict[str, np.ndarray | float] = {}
    for name, hyper in hypers.items():
        if hyper.kind == "period" and (period := likeliest_period(x, y)):
            ratios[name] = period / centres[name]
        elif hyper.kind in ("variance", "noise") and _is_far(size):
            ratios[name] = size**2 if hyper.kind == "variance" else size
        elif model.is_distance(hyper):
            sds = x.std(0) * (np.ptp(x, axis=0) > 0)
            spread = sds if hyper.value.shape == x.shape[1:] else np.linalg.norm(sds)
            if _is_far(ratio := np.where(spread > 0, spread / centres[name], 1)):
                ratios[name] = ratio
    theta = jax.device_get(model.theta())
    found = {name: np.broadcast_to(np.log(ratio), theta[name].shape) for name, ratio in ratios.items()}
    return found | SpectralStarts(model, x, y)()


def _is_far(ratio: np.ndarray | float) -> bool:
    return bool(np.all(ratio > 0) and np.abs(np.log(ratio)).max() > np.log(FAR))


def disagreement(outcomes: list[Outcome]) -> list[str]:
    """An optimum that only one start has reached may well not be the best."""
    losses = np.sort([outcome.loss + outcome.barrier for outcome in outcomes])
    if len(losses) < FEWEST_STARTS or losses[1] - losses[0] < SAME_OPTIMUM:
        return []
    return [
        f"Only one of {len(losses)} starts reached this optimum, and the next was "
        f"{losses[1] - losses[0]:.3g} nats worse, so there may be a better one. Raise `method.starts`."
    ]
