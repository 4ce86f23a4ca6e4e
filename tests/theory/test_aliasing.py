import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import zeta

from fl.errors import InputError
from fl.theory import lattice
from fl.theory.aliasing import Spectrum
from fl.theory.torus import draw, losses
from fl.theory.torus_error import error_exponent, interpolation_error, kernel_flow_limit


def brute_force(t, tau, dim, side, reach):
    """The aliased spectrum, summed term by term."""
    m = np.arange(-reach * side, reach * side)
    square = sum(np.meshgrid(*[m**2.0] * dim, sparse=True))
    with np.errstate(divide="ignore"):
        terms = np.where(square > 0, (4 * np.pi**2 * square + tau**2) ** -t, 0)
    return terms.reshape((2 * reach, side) * dim).sum(tuple(range(0, 2 * dim, 2)))


@pytest.mark.parametrize("t", [0.51, 1.0, 2.5, 8.0, 20.0])
def test_aliases_are_hurwitz_zetas(t):
    kappa = np.arange(33) / 64
    expected = (128 * np.pi) ** (-2 * t) * (zeta(2 * t, 1 + kappa) + zeta(2 * t, 1 - kappa))
    np.testing.assert_allclose(Spectrum(t).parts(64)[1], expected, rtol=1e-10)


@pytest.mark.parametrize("t", [1.01, 1.1, 2.5, 8.0])
def test_aliases_of_zero_in_the_plane_are_zeta_times_beta(t):
    dirichlet_beta = 4**-t * (zeta(t, 0.25) - zeta(t, 0.75))
    expected = (16 * np.pi) ** (-2 * t) * 4 * zeta(t) * dirichlet_beta
    np.testing.assert_allclose(Spectrum(t, 0.0, 2).aliased(8)[0, 0], expected, rtol=1e-11)


@pytest.mark.parametrize(("dim", "reach"), [(1, 2000), (2, 150)])
@pytest.mark.parametrize("tau", [0.0, 10.0, 60.0])
def test_aliased_spectrum_is_the_sum_of_its_terms(dim, reach, tau):
    expected = brute_force(3.5, tau, dim, 4, reach)
    np.testing.assert_allclose(Spectrum(3.5, tau, dim).aliased(4), expected, rtol=1e-8)


def test_gradients_match_finite_differences():
    def logdet(t, tau):
        return Spectrum(t, tau).xp.log(Spectrum(t, tau).aliased(8)).sum()

    found = jax.jit(jax.grad(logdet, (0, 1)))(jnp.asarray(0.7), jnp.asarray(3.0))
    h = 1e-6
    expected = logdet(0.7 + h, 3.0) - logdet(0.7 - h, 3.0), logdet(0.7, 3.0 + h) - logdet(0.7, 3.0 - h)
    np.testing.assert_allclose(found, np.array(expected) / (2 * h), rtol=1e-6)


def test_reference_losses():
    found = losses(np.array([1, 2, 0, -1, 3, -2, -4, 1]) / 100, Spectrum(2.5), zero_mean=True)
    assert found.empirical_bayes == pytest.approx(287.237736494, abs=1e-9)
    assert found.kernel_flow == pytest.approx(0.828395102176, abs=1e-12)


def estimates(y, grid, dim, zero_mean=False):
    curves = np.array([losses(y, Spectrum(t, 0.0, dim), zero_mean)[:2] for t in grid])
    return grid[curves.argmin(0)]


@pytest.mark.parametrize(
    ("dim", "s", "side", "bayes", "flow"),
    [(1, 2.5, 512, (2.5, 0.0045), (1.048, 0.025)), (2, 4.0, 64, (3.9999, 0.0022), (1.639, 0.024))],
)
def test_means_and_spreads_of_the_estimates(dim, s, side, bayes, flow):
    draws = 200 if dim == 1 else 50
    y = draw(Spectrum(s, 0.0, dim), side, np.random.default_rng(0), draws)
    for method, (mean, sd) in enumerate([bayes, flow]):
        found = estimates(y, mean + sd * np.linspace(-5, 5, 41), dim)[method]
        assert found.mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(draws))
        assert found.std() == pytest.approx(sd, rel=4 / np.sqrt(2 * draws))


def test_an_offset_misleads_only_a_model_that_is_sure_of_the_mean():
    y = draw(Spectrum(2.5), 512, np.random.default_rng(1))[0]
    grid = np.arange(90, 270) / 100
    np.testing.assert_array_equal(estimates(y + 0.01, grid, 1), estimates(y, grid, 1))
    assert estimates(y + 0.01, grid, 1, zero_mean=True)[0] == pytest.approx(1.01, abs=0.02)


def test_interpolation_error_is_least_at_the_truth():
    assert interpolation_error(2.5, 2.5, 9, zero_mean=True) == pytest.approx(1.956761e-14, rel=1e-6, abs=0)
    assert interpolation_error(2.0, 2.5, 9, zero_mean=True) == pytest.approx(1.986659e-14, rel=1e-6, abs=0)
    for dim, s, q in (1, 2.5, 9), (1, 2.5, 16), (2, 4.0, 5):
        grid = s + np.array([-1, -0.1, -0.01, 0, 0.01, 0.1, 1, 20])
        assert np.argmin([interpolation_error(t, s, q, dim) for t in grid]) == 3


@pytest.mark.parametrize(("dim", "s", "q"), [(1, 2.5, 15), (2, 5.0, 7)])
def test_the_rate_saturates_at_kernel_flows_limit(dim, s, q):
    for t in kernel_flow_limit(s, dim) + np.array([-0.35, 0.4, 1.0, 3.0]):
        slope = np.log2(interpolation_error(t, s, q, dim) / interpolation_error(t, s, q + 1, dim))
        assert slope == pytest.approx(error_exponent(t, s, dim), abs=0.03)
    assert error_exponent(kernel_flow_limit(s, dim), s, dim) == error_exponent(s, s, dim)


@pytest.mark.parametrize(
    ("rows", "dim", "words"),
    [(100, 1, "64 and 128"), (512, 2, "256 and 1024"), (36, 2, "16 and 64"), (1, 1, "is 2"), (3, 2, "is 4")],
)
def test_a_size_that_is_no_lattice_names_the_nearest(rows, dim, words):
    with pytest.raises(InputError, match=words):
        lattice.require_side(rows, dim)


def test_a_field_of_infinite_variance_is_refused():
    with pytest.raises(InputError, match="exceed d/2"):
        interpolation_error(1.0, 2.5, 4, dim=2)
