"""Starts for a spectral mixture, whose evidence has an optimum for every peak that a component might take."""

from functools import cached_property

import numpy as np
from jaxtyping import Float

from fl.models import Hyper, Model
from fl.models.gp import GaussianProcess
from fl.periodogram import Peak, strongest_peaks

FEWEST_ROWS = 4
SET_STARTS = 3
"""The starts that are not random."""
LONGEST_PERIOD = 10.0
"""In spans of the input. It stands for a frequency of zero."""
NARROW = 0.5
"""The lengthscale of a narrow peak, in spans of the input."""
NOISE = 0.3
"""As a share of the targets' sd."""


class SpectralStarts:
    """Values of θ that put a GP's `spectral` components on the peaks of the rows' periodogram.

    Start 0 has a narrow component on each of the strongest peaks. Start 1 gives the first component the
    whole band below them instead, and start 2 makes every peak about as wide as its frequency. Later starts
    draw their peaks, the stronger ones more often, and their widths.
    """

    def __init__(self, model: Model, x: np.ndarray, y: np.ndarray) -> None:
        self.model, self.x, self.y = model, x, y
        applies = len(x) >= FEWEST_ROWS and np.ptp(x, axis=0).any()
        self.components = model.components() if isinstance(model, GaussianProcess) and applies else []

    def __bool__(self) -> bool:
        return any(component.period.learned for component in self.components)

    @cached_property
    def peaks(self) -> list[Peak]:
        return strongest_peaks(self.x, self.y, 2 * len(self.components) + 2)

    @cached_property
    def spans(self) -> Float[np.ndarray, " dim"]:
        spans = np.ptp(self.x, axis=0)
        return np.where(spans > 0, spans, spans.max())

    def __call__(self, number: int = 0, rng: np.random.Generator | None = None) -> dict[str, np.ndarray]:
        """The entries of θ that belong to the components, and the noise."""
        if not self:
            return {}
        count, rng = len(self.components), rng or np.random.default_rng(number)
        variances = np.array([peak.variance for peak in self.peaks])
        variances = np.maximum(variances, 1e-3 * variances.max()) if variances.any() else variances + 1
        periods = 1 / np.maximum([peak.frequency for peak in self.peaks], 1 / (LONGEST_PERIOD * self.spans))
        narrow, wide = NARROW * self.spans, np.minimum(periods / 4, NARROW * self.spans)
        picks, widths = np.arange(count), np.full(count, float(number == 2))
        if number >= SET_STARTS:
            chances = np.sqrt(variances) / np.sqrt(variances).sum()
            picks, widths = rng.choice(len(periods), count, replace=False, p=chances), rng.random(count)
        starts = [
            (variances[pick], narrow * (wide[pick] / narrow) ** width, periods[pick])
            for pick, width in zip(picks, widths, strict=True)
        ]
        if number == 1:
            starts = [
                (variances.sum() / 2, wide[: count + 1].min(0), LONGEST_PERIOD * self.spans),
                *starts[:-1],
            ]
        theta = self._entry(self.model.noise, NOISE * (np.nanstd(self.y) or np.sqrt(variances[0])))
        for component, start in zip(self.components, starts, strict=True):
            for hyper, value in zip(component, start, strict=True):
                theta |= self._entry(hyper, value)
        return theta

    def _entry(self, hyper: Hyper, value: np.ndarray | float) -> dict[str, np.ndarray]:
        if not hyper.learned:
            return {}
        logarithms = np.log(value / np.asarray(hyper.centre.get_value()))
        return {self.model.name_of(hyper): np.asarray(logarithms if hyper.value.shape else logarithms.mean())}
