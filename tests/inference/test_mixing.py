import arviz
import numpy as np
import pytest
from scipy.signal import lfilter

from fl.inference.mcmc.mixing import mixing, mixing_of_each, standard_error


@pytest.mark.parametrize("memory", [-0.4, 0.0, 0.8, 0.995])
@pytest.mark.parametrize("shape", [(4, 501), (2, 60)])
def test_diagnostics_match_arviz(memory, shape):
    series = lfilter([1], [1, -memory], np.random.default_rng(0).standard_t(5, shape))
    expected = arviz.rhat(series), arviz.ess(series, method="bulk"), arviz.ess(series, method="tail")
    np.testing.assert_allclose(mixing(series), expected, rtol=0.02)
    assert mixing(series)[0] == pytest.approx(expected[0], rel=1e-10)
    assert standard_error(series) == pytest.approx(arviz.mcse(series).item(), rel=0.02)


def test_series_that_are_judged_together_do_not_affect_each_other():
    smooth = lfilter([1], [1, -0.7], np.random.default_rng(1).normal(size=(3, 4, 201)))
    broken = np.where(np.arange(201) == 100, np.nan, smooth[0])
    series = np.array([smooth[0], smooth[1].round(), broken, smooth[2] > 0, smooth[2]])
    found = mixing_of_each(series)
    assert np.isnan(found[2]).all()
    for place in 0, 1, 3, 4:
        assert found[place, 0] == pytest.approx(arviz.rhat(series[place]), rel=1e-10)
        assert found[place, 1] == pytest.approx(arviz.ess(series[place], method="bulk"), rel=0.02)


def test_chains_that_never_move_have_not_mixed():
    rhat, bulk, _ = mixing(np.repeat([[0.0], [1.0]], 100, axis=1))
    assert rhat > 2
    assert bulk < 10
