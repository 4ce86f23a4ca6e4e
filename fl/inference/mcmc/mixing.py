"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al. 2021).

They are in NumPy because compiling BlackJAX's for each length of chain takes seconds.
"""

from functools import lru_cache

import numpy as np
import scipy.fft
from jaxtyping import Float
from scipy.special import ndtri

Series = Float[np.ndarray, "chains draws"]


@lru_cache(maxsize=2)
def _scores(size: int) -> Float[np.ndarray, " ranks"]:
    """The normal scores of the ranks 1, 1½, 2, …"""
    return ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _normalised(series: Series) -> Series:
    """Ties share their mean rank."""
    _, which, counts = np.unique(series, return_inverse=True, return_counts=True)
    return _scores(series.size)[2 * counts.cumsum() - counts - 1][which].reshape(series.shape)


def _variances(series: Series) -> tuple[float, float]:
    """The variance within chains, and the estimate of the posterior's that counts their disagreement."""
    within, draws = series.var(1, ddof=1).mean(), series.shape[1]
    return within, within * (draws - 1) / draws + series.mean(1).var(ddof=1)


def _rhat(series: Series) -> float:
    within, total = _variances(series)
    return np.sqrt(total / within) if within else np.inf if total else 1.0


def _ess(series: Series) -> float:
    """Autocorrelations are summed in pairs while those are positive, and made to fall (Geyer 1992)."""
    (within, total), draws = _variances(series), series.shape[1]
    if not total:
        return float(series.size)
    size = scipy.fft.next_fast_len(2 * draws, real=True)
    power = np.abs(scipy.fft.rfft(series - series.mean(1, keepdims=True), size)) ** 2
    rho = 1 - (within - scipy.fft.irfft(power.mean(0), size)[:draws] / draws) / total
    rho[0] = 1
    pairs = rho[: (draws - 1) // 2 * 2].reshape(-1, 2).sum(1)
    last = np.argmax(np.append(pairs[:-1], 0) <= 0)
    time = 2 * np.minimum.accumulate(pairs[:last]).sum() - 1 + max(rho[2 * last], 0)
    return series.size / max(time, 1 / np.log10(series.size))


def _split(series: Series) -> Float[np.ndarray, "halves half"]:
    half = series.shape[1] // 2
    return np.vstack([series[:, :half], series[:, -half:]])


def standard_error(series: Series) -> float:
    """The Monte Carlo error of the mean."""
    return float(np.sqrt(series.var() / _ess(_split(series))))


def mixing(series: Series, tails: bool = True) -> tuple[float, float, float]:
    """R-hat, bulk ESS and, if `tails`, tail ESS. All are NaN if a value is."""
    if np.isnan(series).any():
        return np.nan, np.nan, np.nan
    halves = _split(series)
    bulk, folded = _normalised(halves), _normalised(np.abs(halves - np.median(halves)))
    edges = np.quantile(series, [0.05, 0.95]) if tails else ()
    tail = min((_ess((halves <= edge).astype(float)) for edge in edges), default=np.nan)
    return float(max(_rhat(bulk), _rhat(folded))), float(_ess(bulk)), float(tail)
