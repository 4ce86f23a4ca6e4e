"""Rows drawn from a known kernel."""

import numpy as np

from fl.config import Config
from fl.data.dataset import MAX_PROBES, Dataset, Truth, Units
from fl.kernels import NAMED, Linear


def load_teacher(config: Config) -> Dataset:
    data = config.data
    kernel = Linear() if data.teacher == "linear" else NAMED[data.teacher](data.lengthscale)
    spectrum, *tasks = map(np.random.default_rng, config.stream("teacher").spawn(1 + data.tasks))
    omega = spectrum.normal(size=(data.dim, 2048)) / data.lengthscale
    if nu := getattr(kernel, "smoothness", None):
        omega /= np.sqrt(spectrum.gamma(nu, 1 / nu, 2048))

    def features(x: np.ndarray) -> np.ndarray:
        return (
            x if data.teacher == "linear" else np.hstack([np.cos(x @ omega), np.sin(x @ omega)]) / 2048**0.5
        )

    readout = np.stack([rng.normal(size=features(omega.T[:1]).shape[1]) for rng in tasks], 1)
    inputs, noises = (
        map(np.random.default_rng, config.stream(name).spawn(2)) for name in ("inputs", "noise")
    )
    x = [
        rng.uniform(-2, 2, (n, data.dim)) for rng, n in zip(inputs, (data.n_train, data.n_test), strict=True)
    ]
    f = [features(rows) @ readout for rows in x]
    y = [value + data.noise * rng.normal(size=value.shape) for rng, value in zip(noises, f, strict=True)]
    probes = np.linspace(-2, 2, MAX_PROBES)[:, None] if data.dim == 1 else x[1][:MAX_PROBES]
    return Dataset(
        x[0],
        y[0],
        x[1],
        y[1],
        probes,
        Units.identity(data.dim),
        Units.identity(data.tasks),
        tuple(f"x{d}" for d in range(data.dim)),
        tuple(f"y{t}" for t in range(data.tasks)),
        Truth(kernel, data.noise, f[1], features(probes) @ readout),
    )
