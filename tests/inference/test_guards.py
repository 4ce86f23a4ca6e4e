import jax.numpy as jnp
import pytest

from fl.config import Config, InferenceConfig, ModelConfig, resolve_model
from fl.errors import InputError
from fl.inference import Problem, chosen_method, guards
from fl.models import build_model


@pytest.mark.parametrize(("method", "option"), [("hmc", "chains"), ("empirical-bayes", "starts")])
def test_batched_copies_all_count_against_memory(method, option, monkeypatch):
    config, x = Config(model=ModelConfig(kind="gp", learn=("noise",))), jnp.zeros((1000, 1))
    model = build_model(resolve_model(config), 1, config.stream("features"))
    options = InferenceConfig(method=method, **{option: 8})
    chosen = chosen_method(Problem(model, x, x, x[:1]), options, config.stream("sampler"))
    room_for_four = 4 * 8 * model.working_floats(len(x)) / 0.8
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": room_for_four}))
    monkeypatch.setattr(guards, "cores", lambda: 2)

    monkeypatch.setattr(guards, "batched", lambda: False)
    guards.check_memory(chosen)
    monkeypatch.setattr(guards, "batched", lambda: True)
    with pytest.raises(InputError, match=f"lower `method.{option}`"):
        guards.check_memory(chosen)
