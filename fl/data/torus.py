"""The torus teacher: a draw from σ²(−Δ + τ²)^−s, seen on a lattice.

Each lattice is drawn given the next coarser one, so that all sizes share one function, exactly.
"""

from dataclasses import replace

import numpy as np
import scipy.fft
from jaxtyping import Complex, Float

from fl.data.dataset import MAX_PROBES, Dataset, Truth
from fl.data.teacher import Teacher
from fl.errors import InputError
from fl.kernels.base import Kernel
from fl.kernels.torus import Torus
from fl.memory import require_memory
from fl.options import Count, Natural, NonNegative, Positive
from fl.seeds import Streams
from fl.theory import lattice
from fl.theory.aliasing import Spectrum
from fl.theory.interpolation import interpolate_many
from fl.theory.torus import explained

TEST_SIDE = {1: 2**16, 2: 2**8}
"""Test values are drawn given a lattice at least this fine, so they are the same for all coarser ones.
Their small residuals about its interpolant are taken to be independent of each other."""


class TorusTeacher(Teacher):
    """Rows on a lattice of the unit torus, with f ~ GP(0, variance·(−Δ + τ²)^−s).

    It also takes the options of `Teacher`. `dim` is 1 or 2, and `n_train` is a power of two along each side.

    Parameters
    ----------
    smoothness
        s, which must be above dim/2.
    tau, variance
        τ, and the factor on the kernel.
    tasks
        Independent functions from the one kernel.

    Examples
    --------
    >>> fl.data.TorusTeacher(smoothness=2.5, n_train=4).load().x_train.ravel().tolist()
    [0.0, 0.25, 0.5, 0.75]
    """

    n_train: Natural = 128
    smoothness: Positive = 1.5
    tau: NonNegative = 0.0
    variance: Positive = 1.0
    tasks: Count = 1

    def true_kernel(self, seed: int | Streams = 0) -> Kernel:
        return Torus(self.smoothness, self.tau, self.variance)

    def shifted(self, shift: float) -> Teacher:
        raise InputError("the torus has no outside to shift to; leave out `downstream.shifts`")

    def load(self, seed: int | Streams = 0) -> Dataset:
        return _rows(self, Streams.of(seed))


def _modes(variances: Float[np.ndarray, "..."], rng: np.random.Generator) -> Complex[np.ndarray, "..."]:
    """FFT(f)/N on the lattice whose modes have these variances, refined from a single point."""
    dim, levels = variances.ndim, [variances]
    while len(levels[-1]) > 1:
        levels.append(np.asarray(lattice.folded(levels[-1], dim, len(levels[-1]) // 2)))
    modes = None
    for level in reversed(levels):
        finer = np.sqrt(level) * scipy.fft.fftn(rng.normal(size=level.shape), norm="ortho")
        if modes is not None:
            finer += explained(modes - lattice.folded(finer, dim, len(modes)), level, zero_mean=True)
        modes = finer
    assert modes is not None
    return modes


def _nested_noise(side: int, dim: int, rng: np.random.Generator) -> Float[np.ndarray, " rows"]:
    """Standard normals that each site keeps as the lattice is refined."""
    noise = rng.normal(size=(1,) * dim)
    while len(noise) < side:
        coarse, noise = noise, rng.normal(size=(2 * len(noise),) * dim)
        noise[(slice(None, None, 2),) * dim] = coarse
    return noise.ravel()[: side**dim]


def _rows(data: TorusTeacher, streams: Streams) -> Dataset:
    dim = data.dim
    lattice.require_smoothness(data.smoothness, dim, "`data.smoothness`")
    side = lattice.require_side(data.n_train, dim, "change `data.n_train`") if data.n_train else 0
    fine = max(side, TEST_SIDE[dim])
    floats = (30 * fine**dim + 4 * data.n_test) * data.tasks
    require_memory(floats, "the torus teacher", "lower `data.n_train`, `data.n_test` or `data.tasks`")

    def generators(stream: np.random.SeedSequence) -> list[np.random.Generator]:
        return [np.random.default_rng(task) for task in stream.spawn(data.tasks)]

    on_lattice, between = map(generators, streams("teacher").spawn(2))
    train_noise, test_noise = map(generators, streams("noise").spawn(2))
    variances = data.variance * np.asarray(Spectrum(data.smoothness, data.tau, dim).aliased(fine))
    if not variances.min() > 0:
        raise InputError("the torus's spectrum underflows in float64; lower `data.smoothness`")
    modes = np.stack([_modes(variances, rng) for rng in on_lattice])

    def values(side: int) -> Float[np.ndarray, "rows tasks"]:
        field = scipy.fft.ifftn(lattice.folded(modes, dim, side), axes=lattice.axes(dim), norm="forward")
        return field.real.reshape(data.tasks, -1).T

    def normals(rngs: list[np.random.Generator]) -> Float[np.ndarray, "test tasks"]:
        return np.stack([rng.normal(size=data.n_test) for rng in rngs], 1)

    x_test = np.random.default_rng(streams("inputs")).uniform(size=(data.n_test, dim))
    mean, variance = interpolate_many(data.smoothness, data.tau, modes, x_test)
    f_test = mean + np.sqrt(data.variance * variance)[:, None] * normals(between)

    x_train, y_train = np.empty((0, dim)), np.empty((0, data.tasks))
    if side:
        noise = np.stack([_nested_noise(side, dim, rng) for rng in train_noise], 1)
        x_train, y_train = lattice.points(side, dim), values(side) + data.noise * noise
    probes = (lattice.points(MAX_PROBES, 1), values(MAX_PROBES)) if dim == 1 else (x_test, f_test)
    y_test = f_test + data.noise * normals(test_noise)
    return replace(
        Dataset.of_arrays(x_train, y_train, x_test, y_test, probes[0][:MAX_PROBES]),
        truth=Truth(data.true_kernel(), data.noise, f_test, probes[1][:MAX_PROBES]),
        source={"data": {"teacher": "torus"}},
    )
