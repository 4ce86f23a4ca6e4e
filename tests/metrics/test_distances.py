import numpy as np
import pytest
from scipy.linalg import eigh
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.preprocessing import KernelCenterer

from fl.metrics.distances import alignment, centred_alignment, floored_variance, frobenius, gaussian_kl

X = np.linspace(-1, 1, 40)[:, None]
SMOOTH, ROUGH = RBF(0.5)(X), 2 * Matern(0.3, nu=0.5)(X)


def test_kl_is_from_the_reference_to_the_gram_per_point():
    noise = 0.01 * np.eye(40)
    ratios = eigh(ROUGH + noise, SMOOTH + noise, eigvals_only=True)
    assert gaussian_kl(SMOOTH, ROUGH, 0.01) == pytest.approx(np.mean(ratios - 1 - np.log(ratios)) / 2)
    assert gaussian_kl(SMOOTH, SMOOTH, 0.01) == 0


def test_centred_alignment_matches_scikit_learn_and_ignores_a_constant():
    a, b = (KernelCenterer().fit_transform(k) for k in (SMOOTH, ROUGH))
    expected = np.trace(a @ b) / np.sqrt(np.trace(a @ a) * np.trace(b @ b))
    assert centred_alignment(SMOOTH + 5, ROUGH) == pytest.approx(expected)


def test_frobenius_and_alignment_miss_the_equivalence_that_kl_sees():
    x = np.linspace(0, 1, 800)[:, None]
    true, other = Matern(0.2, nu=1.5)(x), Matern(0.4, nu=1.5)(x)
    assert frobenius(8 * other, true) == pytest.approx(9.7, abs=0.05)
    assert frobenius(other, true) == pytest.approx(0.51, abs=0.01)
    assert alignment(other, true) == pytest.approx(0.945, abs=0.001)
    assert 800 * gaussian_kl(8 * other, true, 0.0) == pytest.approx(2.4, abs=0.05)
    assert 800 * gaussian_kl(other, true, 0.0) == pytest.approx(1947, abs=1)


def test_undefined_distances_are_nan_rather_than_rounding_error():
    assert np.isnan(centred_alignment(np.full((40, 40), 0.1), SMOOTH))
    assert np.isnan(frobenius(SMOOTH, 0 * SMOOTH))
    assert np.isnan(gaussian_kl(0 * SMOOTH, SMOOTH, 0.0))


def test_the_noise_floor_is_relative_to_the_kernel():
    kls = [gaussian_kl(s * SMOOTH, s * ROUGH, floored_variance(0.0, s * ROUGH)) for s in (1, 1e-12)]
    assert kls[0] == pytest.approx(kls[1], rel=1e-5)
    assert floored_variance(0.1, ROUGH) == pytest.approx(0.01)
