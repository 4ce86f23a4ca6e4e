import jax.numpy as jnp
import pytest

from fl.config import Config, ModelConfig, resolve_model
from fl.inference.diagnostics import Diagnosis
from fl.inference.effort import Spending, raised
from fl.inference.moves import Target
from fl.models import build_model

FINE, SLOW, STUCK = (Diagnosis(rhat, ess, ess, "f") for rhat, ess in [(1.0, 300), (1.05, 40), (1.5, 8)])


@pytest.mark.parametrize(
    ("rows", "model", "now", "asked", "diagnosis", "expected"),
    [
        (40, {}, (1, 1), (0, 0), FINE, (1, 1)),
        (40, {}, (1, 1), (0, 0), SLOW, (5, 1)),
        (40, {}, (1, 1), (0, 0), STUCK, (5, 1)),
        (40, {}, (5, 1), (0, 0), FINE, (5, 1)),
        (40, {}, (5, 1), (0, 0), SLOW, (5, 6)),
        (40, {}, (5, 1), (5, 0), SLOW, (5, 1)),
        (40, {"depth": 2, "width": 8}, (1, 1), (0, 0), SLOW, (1, 1)),
        (40, {}, (5, 1), (0, 0), STUCK, (5, 6)),
        (40, {}, (5, 6), (0, 0), STUCK, (5, 6)),
        (40, {}, (5, 1), (0, 1), STUCK, (5, 1)),
        (40, {}, (1, 1), (1, 0), STUCK, (1, 6)),
        (40, {"depth": 2, "width": 8}, (1, 1), (0, 0), STUCK, (1, 6)),
        (300, {"depth": 2}, (1, 1), (0, 0), STUCK, (1, 1)),
        (10_000, {}, (1, 1), (0, 0), STUCK, (1, 1)),
    ],
)
def test_warm_up_spends_more_only_where_it_is_needed_allowed_and_affordable(
    rows, model, now, asked, diagnosis, expected
):
    config = Config(model=ModelConfig(**model))
    network = build_model(resolve_model(config), 1, config.stream("features"))
    target = Target(network, jnp.zeros((rows, 1)), jnp.zeros((rows, 1)))
    assert raised(target, Spending(*now), Spending(*asked), diagnosis, 600) == expected
