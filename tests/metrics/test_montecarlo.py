import numpy as np
import pytest
from scipy.signal import lfilter

from fl.inference import Posterior
from fl.metrics.montecarlo import batched
from fl.models import Model


def mean_of(values, weights=None, **kind):
    weights = np.full(len(values), 1 / len(values)) if weights is None else weights
    posterior = Posterior(Model.__new__(Model), np.empty((0, 1)), np.empty((0, 1)), {}, weights, **kind)
    return batched(posterior, lambda draws: np.average(values[draws], axis=0, weights=weights[draws]))


def square(a, b):
    return float(np.mean((a - b) ** 2))


@pytest.mark.parametrize("chains", [1, 3, 4])
def test_the_error_of_autocorrelated_chains_is_their_known_one(chains):
    rho, draws = 0.8, 2000
    white = np.random.default_rng(0).normal(size=(chains, draws, 600))
    values = lfilter([np.sqrt(1 - rho**2)], [1, -rho], white, axis=1).reshape(-1, 600)
    batches = mean_of(values, chains=chains)
    known = (1 + rho) / (1 - rho) / (chains * draws)
    np.testing.assert_allclose(batches.mean, values.mean(0), atol=1e-12)
    # Three sds of a mean of 600 χ² variables, with two degrees of freedom for the error and one for a stray.
    assert batches.error(square) == pytest.approx(known, rel=0.13)
    assert batches.divergence(square) == pytest.approx(known, rel=0.13)
    assert np.mean(batches.stray() ** 2) == pytest.approx(known, rel=0.18)


def test_chains_stuck_apart_count_as_one_draw_each():
    modes = np.array([0.0, 1.0, 3.0, 8.0])
    batches = mean_of(np.repeat(modes, 100)[:, None], chains=4)
    assert batches.error(square) == pytest.approx(modes.var(ddof=1) / 4)


def test_a_few_independent_draws_have_their_standard_error():
    values = np.random.default_rng(1).normal(size=(5, 1))
    assert mean_of(values, independent=True).error(square) == pytest.approx(values.var(ddof=1) / 5)


def test_an_enumeration_has_no_error():
    batches = mean_of(np.arange(3.0)[:, None], np.array([0.2, 0.0, 0.8]))
    assert batches.mean == pytest.approx(1.6)
    assert batches.error(square) == batches.divergence(square) == 0


def test_a_chain_without_weight_is_passed_over():
    values = np.random.default_rng(2).normal(size=(60, 1))
    batches = mean_of(values, np.repeat([0.5, 0.0, 0.5], 20) / 20, chains=3)
    assert batches.mean == pytest.approx(np.delete(values, np.s_[20:40]).mean())
    assert 0 < batches.error(square) < 1
