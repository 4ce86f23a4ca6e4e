from dataclasses import replace

import numpy as np
import pytest

from fl.config import Config, DataConfig, ModelConfig, resolve_model
from fl.data.dataset import Dataset, Units
from fl.draws import to_arviz
from fl.inference import Posterior
from fl.models import build_model

pytest.importorskip("arviz")

X, Y = np.zeros((3, 1)), np.zeros((3, 1))
DATASET = Dataset(X, Y, X, Y, X, Units.identity(1), Units(np.array([10.0]), np.array([2.0])), ("x",), ("y",))
NOISES = np.arange(1, 7) / 10
F = np.arange(18.0).reshape(2, 3, 3)


@pytest.fixture(scope="module")
def posterior():
    """Two chains of three draws."""
    config = Config(model=ModelConfig(width=4, noise=0.5, learn=("noise",)), data=DataConfig())
    model = build_model(resolve_model(config), 1, config.stream("features"))
    theta = {name: np.stack([value] * 6) for name, value in model.theta().items()}
    theta[model.name_of(model.noise)] = np.log(NOISES / 0.5)
    return Posterior(model, X, Y, theta, np.full(6, 1 / 6), chains=2, monitors={"f": F})


def test_chains_keep_their_draws_in_natural_units(posterior):
    draws = to_arviz(posterior, DATASET).posterior
    assert set(draws.data_vars) == {"noise", "f"}
    np.testing.assert_allclose(draws["noise"], NOISES.reshape(2, 3))
    np.testing.assert_array_equal(draws["f"].sel(target="y"), 10 + 2 * F)
    assert len(to_arviz(posterior, DATASET, weights=True).posterior.data_vars) == len(posterior.theta) + 1


def test_weighted_draws_are_resampled(posterior):
    weights = np.array([0.5, 0, 0.25, 0, 0.05, 0.2])
    draws = to_arviz(replace(posterior, weights=weights, chains=0), DATASET).posterior
    assert float(draws["noise"].mean()) == pytest.approx(weights @ NOISES)
