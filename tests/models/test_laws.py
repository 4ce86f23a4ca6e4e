import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from fl.config import Prior
from fl.models.laws import Categorical, LogRatio, Normal, UnitLaw

WIDTH = 0.6
FAMILIES = {
    "lognormal": stats.lognorm(WIDTH),
    "gamma": stats.gamma(WIDTH**-2, scale=WIDTH**2),
    "inverse-gamma": stats.invgamma(WIDTH**-2, scale=WIDTH**-2),
    "half-normal": stats.halfnorm(),
}
POWERS = {"value": 1, "square": 2, "root": 0.5}
DRAWS = 20_000
UNLIKELY = 1e-4


def log_ratio(family, on):
    width = {} if family == "half-normal" else {"width": WIDTH}
    return LogRatio(Prior(family=family, on=on, **width))


def density(law, values):
    return np.exp(jax.vmap(law.log_prob)(jnp.asarray(values)))


@pytest.mark.parametrize("on", POWERS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_log_ratio_has_scipys_density_and_integrates_to_one(family, on):
    u = np.linspace(-50, 12, 6201)
    power = np.exp(POWERS[on] * u)
    found = density(log_ratio(family, on), u)
    np.testing.assert_allclose(found, FAMILIES[family].pdf(power) * POWERS[on] * power, atol=1e-12)
    assert integrate.trapezoid(found, u) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("on", POWERS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_log_ratio_samples_its_density(family, on):
    u = np.asarray(log_ratio(family, on).sample(jax.random.key(0), (DRAWS,)))
    assert stats.kstest(np.exp(POWERS[on] * u), FAMILIES[family].cdf).pvalue > UNLIKELY


@pytest.mark.parametrize("law", [Normal(), *(log_ratio(family, "square") for family in FAMILIES)])
def test_entries_are_independent(law):
    u = jnp.array([-0.7, 0.1, 0.9])
    assert law.log_prob(u) == pytest.approx(np.log(density(law, u)).sum())


def test_the_normal_law_is_standard():
    u = np.array([-0.7, 0.1, 0.9])
    np.testing.assert_allclose(density(Normal(), u), stats.norm.pdf(u))
    assert stats.kstest(np.asarray(Normal().sample(jax.random.key(0), (DRAWS,))), "norm").pvalue > UNLIKELY


def test_a_categorical_samples_its_probabilities_and_never_an_impossible_value():
    law = Categorical(jnp.log(jnp.array([0.2, 0.0, 0.8])))
    counts = np.bincount(np.asarray(law.sample(jax.random.key(0), (DRAWS,))))
    assert counts[1] == 0
    assert stats.binomtest(counts[0], DRAWS, 0.2).pvalue > UNLIKELY
    assert law.log_prob(jnp.array(2)) == pytest.approx(np.log(0.8))


@pytest.mark.parametrize(
    ("law", "radial", "last"),
    [
        (UnitLaw(periodic=False), stats.multivariate_normal(np.zeros(3)), stats.norm()),
        (UnitLaw(periodic=True), stats.multivariate_normal(np.zeros(3)), stats.uniform(0, 2 * np.pi)),
        (UnitLaw(True, 0.8), stats.multivariate_t(np.zeros(3), df=1.6), stats.uniform(0, 2 * np.pi)),
    ],
)
def test_units_have_scipys_density_and_sample_it(law, radial, last):
    drawn = law.sample(jax.random.key(0), (DRAWS, 4))
    units = np.asarray(drawn)
    expected = radial.logpdf(units[:, :3]) + last.logpdf(units[:, 3])
    np.testing.assert_allclose(law.log_prob_each(drawn), expected, rtol=1e-10)
    assert law.log_prob(drawn) == pytest.approx(expected.sum())
    length = stats.chi2(3, scale=1 / 3) if law.smoothness is None else stats.f(3, 2 * law.smoothness)
    assert stats.kstest((units[:, :3] ** 2).mean(1), length.cdf).pvalue > UNLIKELY
    assert stats.kstest(units[:, 3], last.cdf).pvalue > UNLIKELY


def test_only_phases_are_wrapped():
    units = jnp.array([[9.0, -1.0], [-9.0, 7.0]])
    np.testing.assert_allclose(UnitLaw(True).wrap(units), [[9, 2 * np.pi - 1], [-9, 7 - 2 * np.pi]])
    np.testing.assert_array_equal(UnitLaw(False).wrap(units), units)
