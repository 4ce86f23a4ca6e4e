"""The oracle of the torus teacher, by FFT. A dense factor of its covariance is wrong from about s = 3."""

import numpy as np
import scipy.fft

from fl.data.dataset import Dataset, Truth
from fl.inference import Prediction
from fl.kernels.torus import Torus
from fl.theory import lattice
from fl.theory.interpolation import interpolate_many


def torus_oracle(dataset: Dataset, truth: Truth) -> Prediction | None:
    """At the test rows; None unless the rows are a torus teacher's lattice."""
    x, y, kernel = dataset.x_train, dataset.y_train, truth.kernel
    if not isinstance(kernel, Torus) or not lattice.is_lattice(x):
        return None
    rows, dim = x.shape
    values = y[lattice.order_of(x)].T.reshape(-1, *(lattice.require_side(rows, dim),) * dim)
    modes = scipy.fft.fftn(values, axes=lattice.axes(dim), norm="forward")
    amplitude = float(np.asarray(kernel.variance))
    noise = truth.noise**2 / (rows * amplitude)
    mean, variance = interpolate_many(kernel.smoothness, kernel.tau, modes, dataset.x_test, noise)
    return Prediction.normal(mean, amplitude * variance, float(truth.noise))
