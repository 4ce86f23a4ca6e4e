"""The torus teacher: a draw from σ²(−Δ + τ²)^−s, seen on a lattice.

Each lattice is drawn given the next coarser one, so that all sizes share one function, exactly.
"""

import dataclasses

import numpy as np
import scipy.fft
from jaxtyping import Complex, Float

from fl.config import Config
from fl.data.dataset import MAX_PROBES, Dataset, Truth, Units
from fl.errors import InputError
from fl.kernels.base import Kernel
from fl.kernels.torus import Torus
from fl.memory import require_memory
from fl.theory import lattice
from fl.theory.aliasing import Spectrum
from fl.theory.interpolation import interpolate_many
from fl.theory.torus import explained

TEST_SIDE = {1: 2**16, 2: 2**8}
"""Test values are drawn given a lattice at least this fine, so they are the same for all coarser ones.
Their small residuals about its interpolant are taken to be independent of each other."""


def torus_kernel(config: Config) -> Kernel:
    return Torus(config.data.smoothness, config.data.tau, config.data.variance)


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


def load_torus(config: Config) -> Dataset:
    data, dim = config.data, config.data.dim
    lattice.require_smoothness(data.smoothness, dim, "--data.smoothness")
    side = lattice.require_side(data.n_train, dim, "change --data.n-train") if data.n_train else 0
    fine = max(side, TEST_SIDE[dim])
    floats = (30 * fine**dim + 4 * data.n_test) * data.tasks
    require_memory(floats, "the torus teacher", "lower --data.n-train, --data.n-test or --data.tasks")

    def generators(stream: np.random.SeedSequence) -> list[np.random.Generator]:
        return [np.random.default_rng(task) for task in stream.spawn(data.tasks)]

    on_lattice, between = map(generators, config.stream("teacher").spawn(2))
    train_noise, test_noise = map(generators, config.stream("noise").spawn(2))
    variances = data.variance * np.asarray(Spectrum(data.smoothness, data.tau, dim).aliased(fine))
    if not variances.min() > 0:
        raise InputError("the torus's spectrum underflows in float64; lower --data.smoothness")
    modes = np.stack([_modes(variances, rng) for rng in on_lattice])

    def values(side: int) -> Float[np.ndarray, "rows tasks"]:
        field = scipy.fft.ifftn(lattice.folded(modes, dim, side), axes=lattice.axes(dim), norm="forward")
        return field.real.reshape(data.tasks, -1).T

    def normals(rngs: list[np.random.Generator]) -> Float[np.ndarray, "test tasks"]:
        return np.stack([rng.normal(size=data.n_test) for rng in rngs], 1)

    x_test = np.random.default_rng(config.stream("inputs")).uniform(size=(data.n_test, dim))
    mean, variance = interpolate_many(data.smoothness, data.tau, modes, x_test)
    f_test = mean + np.sqrt(data.variance * variance)[:, None] * normals(between)

    x_train, y_train = np.empty((0, dim)), np.empty((0, data.tasks))
    if side:
        noise = np.stack([_nested_noise(side, dim, rng) for rng in train_noise], 1)
        x_train, y_train = lattice.points(side, dim), values(side) + data.noise * noise
    probes = (lattice.points(MAX_PROBES, 1), values(MAX_PROBES)) if dim == 1 else (x_test, f_test)
    return Dataset(
        x_train,
        y_train,
        x_test,
        f_test + data.noise * normals(test_noise),
        probes[0][:MAX_PROBES],
        Units.identity(dim),
        Units.identity(data.tasks),
        tuple(f"x{axis}" for axis in range(dim)),
        tuple(f"y{task}" for task in range(data.tasks)),
        Truth(torus_kernel(config), data.noise, f_test, probes[1][:MAX_PROBES]),
        source={"data": dataclasses.asdict(data)},
    )
