import numpy as np
import pytest
from sklearn.gaussian_process import kernels

from fl.errors import InputError
from fl.theory.learning_curves import Spectra, expected_error, quadrature
from fl.theory.rates import Matern, Rate, asymptotic_terms, contraction_rate, decay_rate

NOISE = 0.1**0.5


def on_circle(student, teacher, **options):
    return Spectra(student.periodic(**options), teacher.periodic(**options))


@pytest.mark.parametrize(
    ("student", "teacher", "exact"),
    [(Matern(1.5, 0.1), Matern(1.5, 0.1), 0.0154), (Matern(1.5, 0.2), Matern(0.5, 0.1), 0.127)],
)
def test_reference_errors_on_the_circle(student, teacher, exact):
    assert on_circle(student, teacher).error(200, NOISE) == pytest.approx(exact, rel=0.06)


@pytest.mark.parametrize(
    ("student", "teacher", "assumed"),
    [
        ((0.5, 1.5), (0.5, 1.5), NOISE),
        ((0.8, 1.5), (0.4, 0.5), NOISE),
        ((0.5, 0.5), (0.5, np.inf), NOISE),
        ((0.7, np.inf), (0.5, 2.5), NOISE),
        ((0.5, 1.5), (0.5, 1.5), 1.0),
    ],
)
def test_prediction_is_within_a_tenth_of_simulation_on_an_interval(student, teacher, assumed):
    student, teacher = (kernels.Matern(scale, nu=nu) for scale, nu in (student, teacher))
    rng, test = np.random.default_rng(0), 4 * quadrature(128, 1) - 2
    simulated = [
        expected_error(student, teacher, rng.uniform(-2, 2, (200, 1)), test, NOISE, assumed)
        for _ in range(20)
    ]
    x = 4 * quadrature(512, 1) - 2
    predicted = Spectra.of_grams(student(x, x), teacher(x, x)).error(200, NOISE, assumed)
    assert predicted == pytest.approx(np.mean(simulated), rel=0.1)


def test_expected_error_is_the_mean_over_functions_and_noise():
    rng, student, teacher = np.random.default_rng(0), kernels.RBF(1.0), kernels.Matern(0.5, nu=1.5)
    x, test = rng.uniform(-2, 2, (10, 1)), rng.uniform(-2, 2, (5, 1))
    f = rng.multivariate_normal(np.zeros(15), teacher(np.vstack([x, test])), 20_000).T
    y = f[:10] + 0.3 * rng.normal(size=f[:10].shape)
    errors = ((student(test, x) @ np.linalg.solve(student(x) + 0.25 * np.eye(10), y) - f[10:]) ** 2).mean(0)
    found = expected_error(student, teacher, x, test, 0.3, 0.5)
    assert found == pytest.approx(errors.mean(), abs=4 * errors.std() / np.sqrt(len(errors)))


@pytest.mark.parametrize("nu", [0.5, 2.5, np.inf])
def test_periodic_eigenvalues_sum_to_the_variance(nu):
    assert Matern(nu, 0.1).periodic(length=2.0).sum() == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize(("nu", "true_nu"), [(0.5, 1.5), (1.5, 0.5), (1.5, 1.5), (2.5, 1.5), (1.5, np.inf)])
def test_the_asymptotic_law_with_its_constants(nu, true_nu):
    student, teacher = Matern(nu, 0.2), Matern(true_nu, 0.3)
    # A rough kernel keeps power beyond the last mode that is summed, which matters at a larger n.
    rows = 1e6 if min(nu, true_nu) < 1 else 1e12
    spectra = on_circle(student, teacher, length=2.0)
    error = spectra.error(rows, NOISE)
    assert sum(asymptotic_terms(student, teacher, rows, NOISE, 2.0)) == pytest.approx(error, rel=0.02)
    slope = np.log2(error / spectra.error(2 * rows, NOISE))
    assert slope == pytest.approx(decay_rate(student, teacher).power, abs=0.01)


@pytest.mark.parametrize(
    ("nu", "true_nu", "expected"), [(0.5, 1.5, (-0.5, -0.5, 0)), (1.5, 0.5, (-0.25, 0.75, -1))]
)
def test_exponents_in_rows_and_both_lengthscales(nu, true_nu, expected):
    def error(rows, scale, true_scale):
        return sum(asymptotic_terms(Matern(nu, scale), Matern(true_nu, true_scale), 1e12 * rows, NOISE))

    slopes = [np.log2(error(*(1 + step)) / error(1, 1, 1)) for step in np.eye(3)]
    np.testing.assert_allclose(slopes, expected, atol=1e-3)


def test_rates():
    assert contraction_rate(2.5, 1.5) == decay_rate(Matern(2.5, 1), Matern(1.5, 1)) == Rate(0.5)
    assert contraction_rate(1.5, 2.5, dim=2) == Rate(0.6)
    assert contraction_rate(np.inf, 1.5) == Rate(0, 1)
    assert decay_rate(Matern(np.inf, 1), Matern(1.5, 1)) == Rate(0, 1.5)
    assert decay_rate(Matern(np.inf, 2), Matern(np.inf, 1)) == Rate(0.25)
    with pytest.raises(InputError, match="above d/2"):
        contraction_rate(0.5, 1.5)
