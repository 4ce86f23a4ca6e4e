"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al. 2021).

They are in NumPy because compiling BlackJAX's for each length of chain takes seconds.
"""

from functools import lru_cache

import numpy as np
import scipy.fft
from jaxtyping import Float
from scipy.special import ndtri

Series = Float[np.ndarray, "chains draws"]
Several = Float[np.ndarray, "series chains draws"]
Each = Float[np.ndarray, " series"]


@lru_cache(maxsize=2)
def _scores(size: int) -> Float[np.ndarray, " ranks"]:
    """The normal scores of the ranks 1, 1½, 2, …"""
    return ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _normalised(series: Several) -> tuple[Several, Each]:
    """The normal scores, for which ties share their mean rank, and the medians."""
    flat = series.reshape(len(series), -1)
    size = flat.shape[1]
    order = (flat.argsort() + size * np.arange(len(flat))[:, None]).ravel()
    rising = flat.ravel()[order].reshape(flat.shape)
    is_new = np.ones(flat.shape, bool)
    is_new[:, 1:] = rising[:, 1:] != rising[:, :-1]
    scores = np.empty(flat.size)
    if is_new.all():
        scores[order] = np.tile(_scores(size)[::2], len(flat))
    else:
        counts = np.diff(starts := np.flatnonzero(is_new), append=flat.size)
        scores[order] = np.repeat(_scores(size)[2 * (starts % size) + counts - 1], counts)
    return scores.reshape(series.shape), (rising[:, (size - 1) // 2] + rising[:, size // 2]) / 2


def _variances(series: Several) -> tuple[Each, Each]:
    """The variance within chains, and the estimate of the posterior's that counts their disagreement."""
    within, draws = series.var(2, ddof=1).mean(1), series.shape[2]
    return within, within * (draws - 1) / draws + series.mean(2).var(1, ddof=1)


def _rhat(series: Several) -> Each:
    within, total = _variances(series)
    return np.sqrt(np.divide(total, within, out=np.where(total > 0, np.inf, 1.0), where=within > 0))


def _ess(series: Several) -> Each:
    """Autocorrelations are summed in pairs while those are positive, and made to fall (Geyer 1992)."""
    (within, total), (count, chains, draws) = _variances(series), series.shape
    length = scipy.fft.next_fast_len(2 * draws, real=True)
    waves = scipy.fft.rfft(series - series.mean(2, keepdims=True), length)
    covariances = scipy.fft.irfft((waves.real**2 + waves.imag**2).mean(1), length)[:, :draws] / draws
    rho = 1 - (within[:, None] - covariances) / np.where(total == 0, 1, total)[:, None]
    rho[:, 0] = 1
    pairs = rho[:, : (draws - 1) // 2 * 2].reshape(count, -1, 2).sum(2)
    last = np.argmax(np.pad(pairs[:, :-1], ((0, 0), (0, 1))) <= 0, axis=1)
    summed = np.minimum.accumulate(pairs, axis=1).sum(1, where=np.arange(pairs.shape[1]) < last[:, None])
    time, size = 2 * summed - 1 + np.maximum(rho[np.arange(count), 2 * last], 0), chains * draws
    return np.where(total == 0, size, size / np.maximum(time, 1 / np.log10(size)))


def _split(series: Several) -> Float[np.ndarray, "series halves half"]:
    half = series.shape[2] // 2
    return np.concatenate([series[..., :half], series[..., -half:]], axis=1)


def standard_error(series: Series) -> float:
    """The Monte Carlo error of the mean."""
    return float(np.sqrt(series.var() / _ess(_split(series[None]))[0]))


def mixing_of_each(series: Several, tails: bool = True) -> Float[np.ndarray, "series 3"]:
    """R-hat, bulk ESS and, if `tails`, tail ESS. All of a series' are NaN if one of its values is."""
    halves = _split(series)
    bulk, medians = _normalised(halves)
    folded = _normalised(np.abs(halves - medians[:, None, None]))[0]
    tail = np.full(len(series), np.nan)
    if tails:
        edges = np.quantile(np.sort(series.reshape(len(series), -1)), [0.05, 0.95], axis=1)
        tail = np.minimum(*(_ess((halves <= edge[:, None, None]).astype(float)) for edge in edges))
    found = np.column_stack([np.maximum(_rhat(bulk), _rhat(folded)), _ess(bulk), tail])
    return np.where(np.isnan(series).any((1, 2))[:, None], np.nan, found)


def mixing(series: Series, tails: bool = True) -> tuple[float, float, float]:
    """`mixing_of_each` for one series."""
    rhat, bulk, tail = mixing_of_each(series[None], tails)[0].tolist()
    return rhat, bulk, tail
