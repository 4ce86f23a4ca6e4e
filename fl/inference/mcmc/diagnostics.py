"""Whether chains have converged, judged on quantities that ignore the order of units."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fl.backend import on_all_cores
from fl.inference.mcmc.mixing import mixing_of_each
from fl.inference.posterior import Draw

GOOD_RHAT = 1.01
GOOD_ESS = 400
DIVERGENCE = 1000.0
"""An error in the energy above this is a divergence, as in BlackJAX."""
FEWEST_DRAWS = 8
BLOCK_FLOATS = 2**15
"""Monitors are judged in blocks of about this many numbers, which stay in the processor's cache."""
PARTS = {"f": "predictions", "gram_row": "kernel", "log_evidence": "evidence"}
"""What each monitor speaks for. Any other is a hyperparameter."""


def monitor(draw: Draw, key: PRNGKeyArray, probes: Float[Array, "probes dim"]) -> dict[str, Array]:
    """One draw's monitors. `f` has an axis of tasks only if there are several."""
    model, middle = draw.model, len(probes) // 2
    f = draw.f(key, probes)
    return {
        "log_evidence": draw.log_evidence(),
        "gram_row": model.gram(probes[middle : middle + 1], probes)[0],
        "f": f[:, 0] if f.shape[1] == 1 else f,
        **{hyper.name: hyper() for hyper in model.learned_hypers().values()},
    }


class Diagnosis(NamedTuple):
    """The worst values over the monitors that vary, and which monitor mixes slowest."""

    rhat: float
    ess_bulk: float
    ess_tail: float
    slowest: str

    def meets(self, ess: int = GOOD_ESS) -> bool:
        return self.rhat <= GOOD_RHAT and self.ess_bulk >= ess


def varies(series: np.ndarray) -> np.ndarray | np.bool_:
    """Over its chains and draws, by more than rounding. A NaN counts as varying."""
    return np.logical_not(np.ptp(series, axis=(0, 1)) <= 1e-11 * np.abs(series).max(axis=(0, 1)))


def worst_of(diagnoses: Iterable[Diagnosis]) -> Diagnosis | None:
    if not (found := list(diagnoses)):
        return None
    rhats, bulks, ends = np.array([each[:3] for each in found]).T
    return Diagnosis(
        float(rhats.max()), float(bulks.min()), float(ends.min()), found[int(bulks.argmin())].slowest
    )


def diagnose_parts(monitors: dict[str, np.ndarray], tails: bool = True) -> dict[str, Diagnosis]:
    """Of the predictions, the kernel, the evidence and the hyperparameters, each if it can be judged."""
    names, series = [], []
    for name, values in monitors.items():
        if values.shape[1] < FEWEST_DRAWS:
            return {}
        for column in np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0):
            if varies(column):
                names.append(name)
                series.append(column)
    if not series:
        return {}
    size, parts = max(BLOCK_FLOATS // series[0].size, 1), defaultdict(list)
    blocks = (series[start : start + size] for start in range(0, len(series), size))
    found = on_all_cores(lambda block: mixing_of_each(np.array(block, float), tails), blocks)
    for name, (rhat, bulk, tail) in zip(names, np.vstack(found).tolist(), strict=True):
        parts[PARTS.get(name, "hyperparameters")].append(Diagnosis(rhat, bulk, tail, name))
    return {part: worst for part, found in parts.items() if (worst := worst_of(found))}


def diagnose(monitors: dict[str, np.ndarray], tails: bool = True) -> Diagnosis | None:
    """None if there are too few draws to tell. The tail ESS decides nothing, so a check can do without it."""
    return worst_of(diagnose_parts(monitors, tails).values())
