"""The spectral mixture: its formula, its expressions, and starts that find its peaks."""

import itertools

import jax
import numpy as np
import pytest
from scipy import integrate, stats

import fl
from fl.config import resolve_model
from fl.config.files import build_config, settings_of
from fl.experiment import prepare
from fl.expression import parse, slots
from fl.inference import MAP, EmpiricalBayes, KernelSearch
from fl.kernels import Spectral, spectral_mixture
from fl.periodogram import strongest_peaks

VARIANCES, LENGTHSCALES, PERIODS = [1.5, 0.5], [[1.0, 0.6], [0.7, 2.0]], [[0.8, 3.0], [5.0, 1.2]]
KERNEL = spectral_mixture(VARIANCES, LENGTHSCALES, PERIODS)
LEARN = ["lengthscale", "period", "variance", "noise"]
X = np.random.default_rng(0).uniform(-1, 1, (12, 2))


def test_the_kernel_is_the_fourier_transform_of_a_mixture_of_normals():
    """Wilson and Adams's spectrum, in cycles: means ±1/p and sds 1/2πl."""
    axis = np.linspace(-4, 4, 201)
    grid, density = np.stack(np.meshgrid(axis, axis, indexing="ij"), -1), 0
    for variance, lengthscale, period in zip(VARIANCES, *map(np.array, (LENGTHSCALES, PERIODS)), strict=True):
        for signs in itertools.product([-1, 1], repeat=2):
            normal = stats.multivariate_normal(signs / period, (2 * np.pi * lengthscale) ** -2)
            density = density + variance / 4 * normal.pdf(grid)
    waves = np.cos(2 * np.pi * grid @ (X[0] - X).T)
    transform = integrate.trapezoid(
        integrate.trapezoid(density[..., None] * waves, axis, axis=0), axis, axis=0
    )
    np.testing.assert_allclose(KERNEL(X, X)[0], transform, atol=1e-10)
    np.testing.assert_allclose(KERNEL.diagonal(X), 2.0)

    marginal = integrate.trapezoid(density, axis, axis=0) / (2 * np.pi)
    np.testing.assert_allclose(KERNEL.spectral_density(2 * np.pi * axis, axis=1), marginal, atol=1e-10)
    frequencies, weights = KERNEL.spectrum(np.random.default_rng(0), 2**13, 2)
    error = np.sqrt(2 * np.sum(weights**2))
    np.testing.assert_allclose(np.cos((X[0] - X) @ frequencies.T) @ weights, transform, atol=4 * error)


def test_gradients_are_finite_at_equal_rows_and_at_the_cosines_zeros():
    x = np.array([[0.0, 0.0], [0.0, 0.0], [0.25, 0.25]])
    gradient = jax.grad(lambda kernel: kernel(x, x).sum())(Spectral(np.ones(2), np.ones(2)))
    assert np.isfinite(jax.tree.leaves(gradient)).all()


def test_the_shorthand_is_a_sum_of_components():
    def gram(kernel, **options):
        return fl.models.GP(kernel, **options).build(2, jax.random.key(0)).gram(*jax.device_put((X, X)))

    written = "3 * spectral(0.7, 1) + 3 * spectral(0.7, 1/2)"
    np.testing.assert_allclose(gram("6 * spectral_mixture(2)", lengthscale=0.7), gram(written))
    np.testing.assert_allclose(
        gram("spectral_mixture(components=2)", lengthscale=0.7, variance=6), gram(written)
    )
    product = gram("6 * linear * spectral_mixture(2)", lengthscale=0.7)
    np.testing.assert_allclose(product, gram(f"linear * ({written})"))
    assert "spectral_2.period" in [slot.label for slot in slots(parse("rbf + spectral_mixture(2)"))]
    # An object is stored as an expression unless that would be too long.
    many = spectral_mixture(*(1 + np.random.default_rng(0).random((3, 12))))
    assert [isinstance(fl.models.GP(each).kernel, str) for each in (KERNEL, many)] == [True, False]
    for kernel in KERNEL, many:
        np.testing.assert_allclose(gram(kernel), kernel(X, X))
    table = {"data.file": "sklearn:diabetes", "model.kind": "gp", "model.kernel": "spectral_mixture(2)"}
    assert set(resolve_model(build_config(table)).learn) == set(LEARN)


@pytest.mark.parametrize("arguments", ["", "()", "(0)", "(2.5)", "(101)", "(True)", "(2, 1)", "(period=2)"])
def test_a_mixture_needs_a_number_of_components(arguments):
    with pytest.raises(fl.InputError, match="give the number of components"):
        fl.models.GP(f"spectral_mixture{arguments}")


def test_peaks_are_found_behind_a_trend_and_along_a_diagonal():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, (200, 1))
    y = 0.2 * x + 2 * np.sin(2 * np.pi * x / 7) + np.cos(2 * np.pi * x / 2.5) + 0.3 * rng.normal(size=x.shape)
    trend, *waves = strongest_peaks(x, y, 3)
    assert trend.frequency.item() < 0.01
    np.testing.assert_allclose([1 / peak.frequency.item() for peak in waves], [7, 2.5], rtol=0.02)
    np.testing.assert_allclose([peak.variance for peak in waves], [2, 0.5], rtol=0.25)
    x = rng.uniform(0, 1, (200, 3))
    (peak,) = strongest_peaks(x, np.sin(2 * np.pi * x @ [[5], [0], [-3]]), 1)
    np.testing.assert_allclose(peak.frequency, [5, 0, 3], atol=0.2)


@pytest.mark.filterwarnings("ignore::fl.FitWarning")
@pytest.mark.parametrize(
    ("method", "unit"), [(EmpiricalBayes(), 1), (EmpiricalBayes(), 1e4), (MAP(), 1), (KernelSearch(), 1)]
)
@pytest.mark.slow
def test_two_periods_are_found_and_extrapolated(method, unit):
    def f(x):
        return np.sin(2 * np.pi * x / 0.9) + 0.6 * np.cos(2 * np.pi * x / 0.23)

    rng = np.random.default_rng(1)
    x, beyond = rng.uniform(-2, 2, 60), np.linspace(2, 3, 50)
    y = f(x) + 0.1 * rng.normal(size=60)
    posterior = fl.fit(fl.models.GP("spectral_mixture(2)", learn=LEARN), unit * x, y, method)
    periods = [posterior.hyperparameters()[f"spectral_{number}.period"].item() for number in (1, 2)]
    np.testing.assert_allclose(np.sort(periods) / unit, [0.23, 0.9], rtol=0.02)
    assert np.sqrt(np.mean((posterior.predict(unit * beyond).mean[:, 0] - f(beyond)) ** 2)) < 0.25


@pytest.mark.filterwarnings("ignore::fl.FitWarning")
@pytest.mark.parametrize("rows", [2, 6])
@pytest.mark.slow
def test_few_rows_a_constant_input_and_constant_targets_are_fitted(rows):
    x = np.column_stack([np.arange(rows), np.ones(rows)])
    model = fl.models.GP("spectral_mixture(2)", learn=LEARN[:3], ard=True)
    for y in np.zeros(rows), np.ones(rows):
        posterior = fl.fit(model, x, y, EmpiricalBayes(steps=30, starts=6))
        np.testing.assert_allclose(posterior.predict(x).mean[:, 0], y, atol=0.05)


@pytest.mark.slow
def test_on_the_control_teacher_a_nonstationary_gp_beats_the_best_stationary_one():
    """The stationary family is chosen with hindsight, by its test error. The seeds are not the manual's."""
    case = settings_of("nonstationary-control")

    def error(seed, kernel, *more):
        model = {"model.kernel": kernel, "model.learn": [*case["model.learn"], *more]}
        experiment = prepare(build_config(case | model | {"seed": seed}))
        posterior, rows = fl.inference.fit(experiment.method), experiment.dataset
        return np.mean((posterior.predict(rows.x_test).mean - rows.truth.f_test) ** 2)

    rivals = [("rbf",), ("matern32",), ("rq", "alpha"), ("spectral_mixture(3)", "period")]
    ratios = [
        error(seed, case["model.kernel"]) / min(error(seed, *rival) for rival in rivals)
        for seed in range(200, 206)
    ]
    assert stats.ttest_1samp(np.log(ratios), 0, alternative="less").pvalue < 0.025
