"""The strongest wave in a target along each input, on evenly or unevenly spaced rows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import fft

CELLS_PER_VALUE, OVERSAMPLING, MOST_CELLS = 8, 8, 2**16


class Wave(NamedTuple):
    period: float
    cycles: float
    """How many periods the input spans."""
    power: float
    chance: float
    """About how often white noise would give so high a peak along this input."""


def strongest_wave(
    x: Float[np.ndarray, " rows"], y: Float[np.ndarray, "rows tasks"], fewest: float = 0.5
) -> Wave:
    """The peak of Schuster's periodogram, |Σ y·exp(iωx)|²/Σ y², from `fewest` cycles to Nyquist's limit.

    Under white noise each ordinate is a standard exponential. The rows are binned finely, so one FFT gives
    all.
    """
    values, span, y = len(np.unique(x)), float(np.ptp(x)), y - y.mean(0)
    y = y[:, np.abs(y).max(0) > 0]
    if values < 2 * fewest + 1 or not y.size:
        return Wave(np.inf, 0.0, 0.0, 1.0)
    cells = min(CELLS_PER_VALUE * values, MOST_CELLS)
    binned = np.zeros((cells + 1, y.shape[1]))
    np.add.at(binned, np.rint((x - x.min()) / span * cells).astype(int), y / np.abs(y).max(0))
    size = fft.next_fast_len(OVERSAMPLING * cells)
    power = np.abs(fft.rfft(binned, size, axis=0)) ** 2 / ((y / np.abs(y).max(0)) ** 2).sum(0)
    cycles = np.arange(len(power)) * cells / size
    most = min(values, cells / 4) / 2
    power = np.where((cycles >= fewest) & (cycles <= most), power.max(1), 0)
    peak = power.argmax()
    # Peaks can fall between independent frequencies, which multiplies their chance by about √power (Davies).
    chance = y.shape[1] * most * max(power[peak], 1) ** 0.5 * np.exp(-power[peak])
    return Wave(span / cycles[peak], float(cycles[peak]), float(power[peak]), min(float(chance), 1.0))


def likeliest_period(x: Float[np.ndarray, "rows dim"], y: Float[np.ndarray, "rows tasks"]) -> float | None:
    """That of the clearest wave along any input, once a quadratic in that input is removed."""

    def wave(column: np.ndarray) -> Wave:
        basis = np.vander((column - column.mean()) / (np.ptp(column) or 1), 3)
        return strongest_wave(column, y - basis @ np.linalg.lstsq(basis, y)[0], fewest=2)

    clearest = max(map(wave, x.T), key=lambda found: found.power)
    return clearest.period if clearest.power else None
