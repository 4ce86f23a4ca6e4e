"""Whether chains have converged, judged on quantities that ignore the order of units."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fl.backend import on_all_cores
from fl.inference.mcmc.mixing import mixing
from fl.inference.posterior import Draw

GOOD_RHAT = 1.01
GOOD_ESS = 400
FEWEST_DRAWS = 8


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


def diagnose(monitors: dict[str, np.ndarray], tails: bool = True) -> Diagnosis | None:
    """None if there are too few draws to tell. The tail ESS decides nothing, so a check can do without it."""
    names, series = [], []
    for name, values in monitors.items():
        if values.shape[1] < FEWEST_DRAWS:
            return None
        for column in np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0):
            if varies(column):
                names.append(name)
                series.append(column)
    if not series:
        return None
    rhats, bulks, ends = np.array(on_all_cores(lambda each: mixing(each, tails), series)).T
    return Diagnosis(float(rhats.max()), float(bulks.min()), float(ends.min()), names[int(bulks.argmin())])
