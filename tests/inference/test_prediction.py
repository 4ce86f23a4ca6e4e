import numpy as np
import pytest
from scipy import integrate, optimize, stats

from fl.inference import Prediction

WEIGHTS, MEANS, VARIANCES, NOISES = np.array([[0.3, 0.7], [-1.0, 2.0], [0.25, 0.04], [0.1, 0.3]])
MIXTURE = Prediction(WEIGHTS, MEANS[:, None, None], VARIANCES[:, None, None], NOISES[:, None])


def density(y):
    return WEIGHTS @ stats.norm.pdf(y, MEANS, np.sqrt(VARIANCES + NOISES**2))


def test_moments_include_the_spread_of_the_means():
    mean, square = (integrate.quad(lambda y, p=p: y**p * density(y), -10, 10)[0] for p in (1, 2))
    assert MIXTURE.mean.item() == pytest.approx(mean)
    assert MIXTURE.sd_y.item() ** 2 == pytest.approx(square - mean**2)
    assert MIXTURE.sd_f.item() ** 2 == pytest.approx(square - mean**2 - WEIGHTS @ NOISES**2)


@pytest.mark.parametrize("level", [0.025, 0.4, 0.975])
def test_quantiles_and_densities_are_the_mixtures(level):
    y = MIXTURE.quantile(level)
    assert integrate.quad(density, -10, y.item())[0] == pytest.approx(level, abs=1e-7)
    assert MIXTURE.cdf(y).item() == pytest.approx(level, abs=1e-7)
    assert MIXTURE.log_density(y).item() == pytest.approx(np.log(density(y.item())))


def test_a_change_of_units_carries_its_jacobian():
    scaled = MIXTURE.rescaled(np.array([5.0]), np.array([1e9]))
    assert scaled.log_density(np.array([[5 + 1e9]])).item() == pytest.approx(np.log(density(1.0) / 1e9))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_member_of_vanishing_weight_may_fit_best():
    means, ones = np.array([1.0, 0.0, 0.0])[:, None, None], np.ones((3, 1))
    mixture = Prediction(np.array([1, 1e-320, 0]), means, 0 * means, ones)
    assert mixture.log_density(np.zeros((1, 1))).item() == pytest.approx(-0.5 - np.log(2 * np.pi) / 2)


@pytest.mark.parametrize("level", [1e-4, 0.025, 0.5, 0.975])
def test_quantiles_of_smooth_separated_and_nearly_discrete_mixtures_are_scipys_roots(level):
    rng = np.random.default_rng(0)
    spreads, widths = np.meshgrid([0.01, 1, 30], [1e-9, 0.03, 1])
    weights, means = rng.dirichlet(np.ones(7)), spreads * rng.standard_normal((7, 3, 3))
    sds = widths * rng.lognormal(size=(7, 3, 3))
    found = Prediction(weights, means, sds**2, np.zeros((7, 3))).quantile(level)
    for point, task in np.ndindex(3, 3):
        parts = stats.norm(means[:, point, task], sds[:, point, task])
        root = optimize.brentq(lambda q, parts=parts: weights @ parts.cdf(q) - level, -999, 999)
        assert abs(found[point, task] - root) < 1e-8 * (spreads + widths)[point, task]
