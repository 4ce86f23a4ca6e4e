"""The spectral density along the first input: the S for which k(δ) = ∫ S(ω) cos ωδ dω over the whole line.

Every density here is smoothed by one narrow normal, since cosine units and periodic kernels have only lines.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.fft import dct

from fl.metrics.units import Frequencies

LAGS = 4096
RANGES = 8
"""The lags reach this many times the input's range."""
KEPT = LAGS // 4
"""Higher frequencies are spoilt by aliasing."""
TAPER = 6.5
"""The last lag is this many sds out on a normal taper, which smooths over an sd of TAPER/π frequencies."""


def frequency_grid(extent: float) -> Float[np.ndarray, " frequencies"]:
    return np.pi / (RANGES * extent) * np.arange(KEPT)


def lag_lines(centre: np.ndarray, extents: np.ndarray) -> Float[np.ndarray, "2 lags dim"]:
    """Points at growing lags from two unrelated origins, on which a stationary kernel agrees."""
    along = np.linspace(0, RANGES * extents[0], LAGS + 1)[:, None] * np.eye(1, len(centre))
    return np.array([centre + shift * extents + along for shift in (-0.4871, 0.2319)])


def lag_rows(gram: Callable, lines: Float[Array, "2 lags dim"]) -> Float[Array, "2 lags"]:
    return jnp.stack([gram(line[:1], line)[0] for line in lines])


def density_of_rows(rows: Float[np.ndarray, "2 lags"], extent: float) -> np.ndarray | None:
    """The tapered cosine transform of k(δ); None if the kernel is not stationary."""
    if not np.abs(rows[0] - rows[1]).max() <= 1e-8 * rows[0, 0]:
        return None
    tapered = rows[0] * np.exp(-0.5 * np.linspace(0, TAPER, LAGS + 1) ** 2)
    return np.maximum(dct(tapered, type=1)[:KEPT], 0) * RANGES * extent / LAGS / (2 * np.pi)


def density_of_units(units: Frequencies, extent: float) -> Float[np.ndarray, " frequencies"]:
    """Averaged over position, one cosine layer's kernel is variance × mean cos ωδ: a line for each unit."""
    from scipy.ndimage import gaussian_filter1d

    frequencies, variances, weights = units
    spacing, fine = frequency_grid(extent)[1], 8
    masses = np.repeat(weights * variances / frequencies.shape[1], frequencies.shape[1])
    bins = np.rint(np.minimum(frequencies.ravel() / spacing, 2 * KEPT) * fine).astype(int)
    # A line's mass is shared between ω and −ω, which are one bin at zero.
    lines = np.bincount(bins, masses * np.where(bins == 0, 1, 0.5), minlength=2 * KEPT * fine)
    smooth = gaussian_filter1d(lines, fine * TAPER / np.pi, mode="mirror", truncate=TAPER)
    return smooth[: KEPT * fine : fine] * fine / spacing
