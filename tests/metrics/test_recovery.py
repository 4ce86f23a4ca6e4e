"""Roughness and spectra, against closed forms. The kernels here are scikit-learn's, or plain NumPy."""

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.optimize import brentq
from scipy.stats import norm, t
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern

from fl.metrics import density
from fl.metrics.recovery import PROPERTIES, property_errors
from fl.metrics.roughness import STEPS, Steps, correlation_length, roughness
from fl.metrics.spectrum import Spectrum, spectrum_errors
from fl.metrics.units import Frequencies

GRID = np.linspace(-2, 2, 128)[:, None]


def rough(kernel, dim=1):
    probes = np.random.default_rng(0).uniform(-2, 2, (128, dim))
    steps = Steps.across(np.full(dim, -2.0), np.full(dim, 2.0), probes)
    return *roughness(np.array([[kernel(pair) for pair in point] for point in steps.ends()]), steps), steps


def density_of(kernel):
    lines = density.lag_lines(np.zeros(1), np.array([4.0]))
    return density.density_of_rows(np.array([kernel(line[:1], line)[0] for line in lines]), 4.0)


@pytest.mark.parametrize(
    ("kernel", "curvature", "tolerance"),
    [(3 * RBF(0.5), 1, 1e-4), (Matern(0.5, nu=2.5), 5 / 3, 1e-3), (Matern(0.5, nu=1.5), 3, 1e-2)],
)
def test_smooth_kernels_follow_rice(kernel, curvature, tolerance):
    metrics, arrays, _ = rough(kernel)
    length = 0.5 / np.sqrt(curvature)
    assert metrics["kernel/lengthscale"] == pytest.approx(length, rel=tolerance)
    assert metrics["kernel/upcrossings"] == pytest.approx(4 / (2 * np.pi * length), rel=tolerance)
    np.testing.assert_allclose(arrays["upcrossing_rate"], 1 / (2 * np.pi * length), rtol=tolerance)


@pytest.mark.parametrize("kernel", [3 * RBF(0.5), Matern(0.5, nu=0.5), Matern(0.2, nu=1.5)])
def test_the_correlation_length_is_where_the_correlation_is_exp_minus_a_half(kernel):
    def profile(x):
        return kernel([[0]], np.reshape(x, (-1, 1)))[0]

    root = brentq(lambda x: profile(x)[0] / profile(0)[0] - np.exp(-0.5), 0, 2)
    assert correlation_length(profile(np.linspace(-2, 2, 257)), 4.0) == pytest.approx(root, rel=1e-3)
    assert np.isnan(correlation_length(profile(np.linspace(-0.1, 0.1, 257)), 0.2))


def test_a_propertys_error_is_the_same_for_twice_and_half_the_truth():
    metrics = {
        who + name: value
        for name in PROPERTIES
        for who, value in {"": 6.0, "prior/": 1.5, "true/": 3.0}.items()
    }
    assert property_errors(metrics, "") == property_errors(metrics, "prior/")
    assert property_errors(metrics, "")["spectrum/decay_error"] == pytest.approx(np.log(2))


def test_matern12_has_the_upcrossings_of_its_simulated_paths():
    kernel = Matern(0.5, nu=0.5)
    root = np.linalg.cholesky(kernel(np.linspace(-2, 2, STEPS + 1)[:, None]))
    paths = root @ np.random.default_rng(0).normal(size=(STEPS + 1, 3000))
    counts = ((paths[:-1] < 0) & (paths[1:] > 0)).sum(0)
    found = rough(kernel)[0]["kernel/upcrossings"]
    assert found == pytest.approx(counts.mean(), abs=4 * counts.std() / np.sqrt(len(counts)))


def test_the_local_lengthscale_follows_a_warp():
    _, arrays, steps = rough(lambda x: np.outer(2 + x, 2 + x) * RBF(0.5)(np.exp(x)))
    np.testing.assert_allclose(arrays["lengthscale"][1:], 0.5 * np.exp(-steps.centres[1:]), rtol=2e-3)


def test_each_input_has_its_own_lengthscale():
    metrics, arrays, _ = rough(RBF([0.5, 1.0, 4.0]), dim=3)
    np.testing.assert_allclose(arrays["lengthscale"].mean(0), [0.5, 1, 4], rtol=1e-4)
    assert metrics["kernel/lengthscale"] == pytest.approx(3 / (2 + 1 + 0.25), rel=1e-4)


def test_a_line_crosses_upwards_half_the_time_and_a_constant_never():
    assert rough(DotProduct(0))[0]["kernel/upcrossings"] == pytest.approx(0.5, abs=1e-5)
    metrics, arrays, _ = rough(lambda x: np.ones((2, 2)))
    assert metrics == {"kernel/upcrossings": 0}
    assert np.isfinite(arrays["lengthscale"]).all()


def test_the_density_of_an_rbf_is_its_normal_widened_by_the_smoothing():
    omega = density.frequency_grid(4.0)
    expected = 3 * norm.pdf(omega, scale=np.hypot(2, 6.5 / 32))
    np.testing.assert_allclose(density_of(3 * RBF(0.5)), expected, atol=1e-10)


@pytest.mark.parametrize(("nu", "tolerance"), [(0.5, 0.06), (1.5, 0.02), (2.5, 0.02)])
def test_the_density_of_a_matern_is_a_student_t(nu, tolerance):
    expected = t.pdf(density.frequency_grid(4.0), 2 * nu, scale=2)
    np.testing.assert_allclose(density_of(Matern(0.5, nu=nu)), expected, rtol=tolerance)


def test_a_nonstationary_kernel_has_no_density():
    assert density_of(DotProduct(1)) is None


def test_units_have_the_density_of_their_cosines():
    values, weights, variances = np.array([[0.0, 0.3, 7.0], [2.0, 40.0, 41.0]]), [0.3, 0.7], [1.0, 2.0]
    masses = np.repeat(np.multiply(weights, variances), 3) / 3
    expected = density_of(lambda x, z: (np.cos((z - x) * values.reshape(1, -1)) @ masses)[None])
    found = density.density_of_units(Frequencies(values, np.array(variances), np.array(weights)), 4.0)
    np.testing.assert_allclose(found, expected, atol=0.02 * expected.max())


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_eigenvalues_decay_as_the_smoothness_says(nu):
    assert Spectrum.of(Matern(1.0, nu=nu)(GRID)).decay(1e-8) == pytest.approx(1 + 2 * nu, rel=0.1)


def test_effective_dimension_and_overlap_match_dense_algebra():
    gram, true = Matern(0.3, nu=1.5)(GRID**3), Matern(0.5, nu=1.5)(GRID)
    ours, theirs = Spectrum.of(gram), Spectrum.of(true)
    trace = np.trace(np.linalg.solve(gram + 0.01 * np.eye(128), gram))
    assert ours.effective_dimension(0.01) == pytest.approx(trace)
    size = np.sum(np.linalg.eigvalsh(true) > 0.01)
    angles = subspace_angles(*(np.linalg.svd(k)[0][:, :size] for k in (gram, true)))
    assert spectrum_errors(ours, theirs, 0.01)["spectrum/overlap"] == pytest.approx(
        np.mean(np.cos(angles) ** 2)
    )


def test_a_multiple_of_the_truth_differs_only_in_level():
    true = Matern(0.5, nu=0.5)(GRID)
    found = spectrum_errors(Spectrum.of(3 * true), Spectrum.of(true), 1e-9)
    expected = {"spectrum/distance": np.log(3), "spectrum/tail_ratio": 3, "spectrum/overlap": 1}
    assert found == pytest.approx(expected, rel=1e-5)


def test_directions_below_the_noise_do_not_overlap():
    true = np.diag(np.r_[4.0, 3, 2, 1, np.zeros(4)])
    found = spectrum_errors(Spectrum.of(np.where(true > 3, true, 1e-6 * true)), Spectrum.of(true), 0.01)
    assert found["spectrum/overlap"] == pytest.approx(1 / 4)
