from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from scipy.stats import multivariate_normal

from fl.config import Config, DataConfig, ModelConfig, resolve_model
from fl.data import load_dataset
from fl.errors import InputError
from fl.experiment import prepare
from fl.kernels.torus import Torus
from fl.models import build_model
from fl.theory import lattice
from fl.theory.aliasing import Spectrum
from fl.theory.torus import losses
from fl.theory.torus_error import interpolation_error

SIDE = {1: 16, 2: 4}


def torus(**options):
    return ModelConfig(kind="gp", kernel="torus", **options)


def teacher(seed=0, **options):
    return Config(
        data=DataConfig(**{"teacher": "torus", "smoothness": 2.5, "noise": 0.0} | options), seed=seed
    )


def student(dim, **options):
    return build_model(resolve_model(Config(model=torus(**options))), dim, np.random.SeedSequence(0))


def rows(dim):
    """A shuffled lattice, and as many other points: one on a site, and some outside the unit cell."""
    rng = np.random.default_rng(0)
    x, at = rng.permutation(lattice.points(SIDE[dim], dim)), rng.uniform(-1, 2, (16, dim))
    at[0] = x[3]
    return x, at, np.vstack([x, at])


def test_kernel_has_the_known_closed_forms():
    x = rows(1)[2] * np.geomspace(1e-7, 1, 32)[:, None]
    gap = (x - x.T) % 1
    bernoulli = gap**2 - gap + 1 / 6
    np.testing.assert_allclose(Torus(1.0)(x, x), bernoulli / 2, atol=1e-13)
    np.testing.assert_allclose(Torus(2.0)(x, x), (1 / 30 - (gap * (1 - gap)) ** 2) / 24, atol=1e-15)
    periodic_exponential = np.cosh(10 * (gap - 0.5)) / (20 * np.sinh(5)) - 1 / 100
    np.testing.assert_allclose(Torus(1.0, 10.0)(x, x), periodic_exponential, atol=1e-13)


def test_kernel_in_the_plane_is_its_fourier_series():
    x, m = rows(2)[2], np.arange(-150, 151)
    weights = Spectrum(3.5, 4.0, 2).eigenvalues(m, m)
    first, second = np.exp(2j * np.pi * (x[0] - x).T[:, :, None] * m)
    expected = ((first @ weights) * second).sum(1).real
    np.testing.assert_allclose(Torus(3.5, 4.0)(x, x)[0], expected, atol=1e-10 * expected[0])


@pytest.mark.parametrize(("dim", "t"), [(1, 0.6), (1, 2.0), (2, 1.1), (2, 3.0)])
def test_fft_losses_equal_dense_algebra(dim, t):
    x = np.tile(lattice.points(SIDE[dim], dim), (2, 1))
    gram, y = np.asarray(Torus(t)(x, x))[:16, :16], np.random.default_rng(0).normal(size=16) / 100
    coarse = (np.rint(x[:16] * SIDE[dim]) % 2 == 0).all(1)

    def norm_and_logdet(kept, zero_mean):
        basis = np.eye(kept.sum()) if zero_mean else scipy.linalg.null_space(np.ones((1, kept.sum())))
        matrix, values = basis.T @ gram[np.ix_(kept, kept)] @ basis, basis.T @ y[kept]
        return values @ np.linalg.solve(matrix, values), np.linalg.slogdet(matrix)[1]

    for zero_mean in (True, False):
        whole, logdet = norm_and_logdet(np.ones(16, bool), zero_mean)
        expected = whole + logdet, 1 - norm_and_logdet(coarse, zero_mean)[0] / whole, whole / (15 + zero_mean)
        found = losses(y.reshape((SIDE[dim],) * dim), Spectrum(t, 0.0, dim), zero_mean)
        np.testing.assert_allclose(found, expected, rtol=1e-7)


@jax.jit
def conditioned(model, x, y, at):
    return model.log_evidence(x, y), model.covariance(x).solve(y), *model.predict(x, y, at)


def kriging(gram, noise):
    """The weights and covariance of ordinary kriging from the first 16 points to the others."""
    system = np.block([[gram[:16, :16] + noise**2 * np.eye(16), np.ones((16, 1))], [np.ones(16), 0]])
    cross = np.vstack([gram[:16, 16:], np.ones(len(gram) - 16)])
    weights = np.linalg.solve(system, cross)
    return weights[:16], gram[16:, 16:] - weights.T @ cross


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize(("t", "tau", "noise"), [(1.2, 0.0, 0.0), (2.2, 0.0, 0.0), (1.7, 8.0, 0.01)])
def test_the_model_equals_dense_kriging_with_an_unknown_mean(dim, t, tau, noise):
    x, at, both = rows(dim)
    y = 7 + np.random.default_rng(1).normal(size=(16, 2)) / 100
    model = student(dim, smoothness=t, tau=tau, noise=noise, variance=3.0)
    evidence, solved, mean, variance = conditioned(model, x, y, at)

    gram, basis = 3 * np.asarray(Torus(t, tau)(both, both)), scipy.linalg.null_space(np.ones((1, 16)))
    contrasts = basis.T @ gram[:16, :16] @ basis + noise**2 * np.eye(15)
    weights, covariance = kriging(gram, noise)
    assert evidence == pytest.approx(multivariate_normal(cov=contrasts).logpdf(y.T @ basis).sum(), rel=1e-7)
    np.testing.assert_allclose(solved, basis @ np.linalg.solve(contrasts, basis.T @ y), rtol=1e-5)
    np.testing.assert_allclose(mean, weights.T @ y, atol=1e-9, rtol=0)
    np.testing.assert_allclose(variance, np.diagonal(covariance), rtol=1e-7, atol=1e-13)


def test_rows_that_are_no_lattice_give_nan_if_they_get_past_the_check():
    x, at, _ = rows(1)
    assert all(np.isnan(part).any() for part in conditioned(student(1), at, np.ones((16, 2)), x)[:3])


@pytest.mark.slow
def test_draws_have_the_posteriors_mean_and_covariance():
    x, at, both = rows(1)
    at[1] = at[2] + 0.01
    both[16:], y = at, np.random.default_rng(1).normal(size=(16, 1)) / 10
    model, count = student(1, smoothness=1.2, noise=0.02), 1000
    draws = jax.jit(lambda m, key: m.draw_f(key, jnp.asarray(x), jnp.tile(y, count), jnp.asarray(at)))(
        model, jax.random.key(0)
    )
    weights, covariance = kriging(np.asarray(Torus(1.2)(both, both)), 0.02)
    white = np.linalg.solve(np.linalg.cholesky(covariance), draws - weights.T @ y)
    assert np.abs(white.mean(1)).max() < 4 / np.sqrt(count)
    assert np.abs(white @ white.T / count - np.eye(16)).max() < 4 * np.sqrt(2 / count)


@pytest.mark.parametrize(("noise", "assumed"), [(0.0, 0.0), (0.003, 0.01)])
def test_the_l2_error_is_the_integral_of_the_dense_error(noise, assumed):
    x, (nodes, widths) = lattice.points(16, 1), np.polynomial.legendre.leggauss(16)
    both = np.vstack([x, (nodes[:, None] + 1) / 32])
    # Whole powers make the error a polynomial on each cell, which the quadrature integrates exactly.
    weights, true = (
        kriging(np.asarray(Torus(1.0)(both, both)), assumed)[0],
        np.asarray(Torus(2.0)(both, both)),
    )
    residual = np.vstack([weights, -np.eye(16)])
    errors = (residual * (true @ residual)).sum(0) + noise**2 * (weights**2).sum(0)
    found = interpolation_error(1.0, 2.0, 4, noise=noise, student_noise=assumed)
    assert found == pytest.approx(errors @ widths / 2, rel=1e-7, abs=0)


@pytest.mark.parametrize("dim", [1, 2])
def test_nested_lattices_share_their_function_noise_and_test_rows(dim):
    small, large, empty = (load_dataset(teacher(dim=dim, n_train=n, noise=0.1)) for n in (16, 256, 0))
    shared = (large.x_train * SIDE[dim] % 1 == 0).all(1)
    np.testing.assert_array_equal(large.x_train[shared], small.x_train)
    np.testing.assert_allclose(large.y_train[shared], small.y_train, atol=1e-15, rtol=0)
    for other in (large, empty):
        np.testing.assert_array_equal(other.x_test, small.x_test)
        np.testing.assert_array_equal(other.y_test, small.y_test)
        np.testing.assert_array_equal(other.truth.f_probes, small.truth.f_probes)


@pytest.mark.slow
def test_a_lattice_finer_than_the_test_rows_own_keeps_the_function():
    small, large = (load_dataset(teacher(n_train=n)) for n in (16, 2**17))
    np.testing.assert_allclose(large.y_train[:: 2**13], small.y_train, atol=1e-15, rtol=0)
    change = np.mean((large.truth.f_test - small.truth.f_test) ** 2)
    assert change < 4 * interpolation_error(2.5, 2.5, 16)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (teacher(n_train=100), "64 and 128"),
        (teacher(n_train=512, dim=2), "256 and 1024"),
        (teacher(n_train=64, dim=3), "one or two dimensions"),
        (teacher(n_train=16, smoothness=0.5), "--data.smoothness must exceed"),
        (replace(teacher(n_train=16), model=torus(smoothness=0.4)), "--model.smoothness must exceed"),
        (replace(teacher(n_train=16), model=torus(learn=("tau",))), "positive --model.tau"),
        (replace(teacher(n_train=16), model=torus(learn=("lengthscale",))), "in place of a lengthscale"),
        (replace(teacher(n_train=16), model=torus(output_bias=True)), "output-bias"),
        (replace(teacher(n_train=512, smoothness=9.0), model=torus()), "smoother than float64"),
        (Config(model=torus()), "64 and 128"),
        (Config(model=torus(), data=DataConfig(n_train=16)), "not the points j/16"),
    ],
)
def test_refusals(config, words):
    with pytest.raises(InputError, match=words):
        prepare(config)
