"""The strongest waves in a target, on evenly or unevenly spaced rows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import fft

CELLS_PER_VALUE, OVERSAMPLING, MOST_CELLS = 8, 8, 2**16
OBLIQUE_TRIES, OBLIQUE_ROWS = 4096, 1000
ROWS_PER_COEFFICIENT = 5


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


class Peak(NamedTuple):
    frequency: Float[np.ndarray, " dim"]
    """In cycles per unit of each input, without signs."""
    variance: float
    """The part of the targets' mean square that it explains."""


def strongest_peaks(
    x: Float[np.ndarray, "rows dim"], y: Float[np.ndarray, "rows tasks"], count: int
) -> list[Peak]:
    """Matching pursuit: take the plane wave that explains most of y, subtract it, and repeat.

    The candidates are a constant, the periodogram's peak along each input, and the best oblique wave.
    """
    spans = np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), np.inf)
    unit, residual, peaks = (x - x.mean(0)) / spans, np.nan_to_num(y), []
    rng, axes = np.random.default_rng(0), np.eye(x.shape[1])
    for _ in range(count):
        cycles = [strongest_wave(column, residual).cycles for column in unit.T]
        candidates = [0 * axes[0], *(axes * cycles), *_oblique(unit, residual, rng)]
        fits = [_fitted_wave(unit, residual, candidate) for candidate in candidates]
        variances = [float(np.mean(fit**2)) for fit in fits]
        best = int(np.argmax(variances))
        peaks.append(Peak(np.abs(candidates[best]) / spans, variances[best]))
        residual = residual - fits[best]
    return peaks


def _fitted_wave(x: np.ndarray, y: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    """Where the rows allow, its amplitude varies linearly, so that a trend or a wide peak is taken whole."""
    phases = 2 * np.pi * x @ cycles
    basis = np.column_stack([np.cos(phases), np.sin(phases)])
    if len(x) >= ROWS_PER_COEFFICIENT * 2 * (1 + x.shape[1]):
        basis = np.hstack([basis, basis[:, :1] * x, basis[:, 1:] * x])
    return basis @ np.linalg.lstsq(basis, y)[0]


def _oblique(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The periodogram's peak near the best of many random frequencies, on inputs that span 1."""
    dim, some = x.shape[1], rng.permutation(len(x))[:OBLIQUE_ROWS]
    x, y = x[some], (y - y.mean(0))[some]
    if dim == 1 or not y.any():
        return []
    from scipy import optimize

    y = y / np.linalg.norm(y)

    def power(cycles: np.ndarray) -> np.ndarray:
        phases = 2 * np.pi * cycles @ x.T
        return ((np.cos(phases) @ y) ** 2 + (np.sin(phases) @ y) ** 2).sum(-1)

    # With many inputs, the rows resolve only waves that run along a few of them.
    used = rng.random((OBLIQUE_TRIES, dim)) < 2 / dim
    reach = len(x) ** (1 / np.maximum(used.sum(1, keepdims=True), 2)) * np.ptp(x, axis=0)
    tries = used * reach * rng.uniform(-1, 1, used.shape)
    start = tries[power(tries).argmax()]
    limits = optimize.Bounds(start - 0.5 * (start != 0), start + 0.5 * (start != 0))
    return [optimize.minimize(lambda cycles: -power(cycles), start, bounds=limits).x]
