"""Models of earlier releases: a file in `fl/models` whose `build` takes the config."""

import importlib
from typing import Any

from jaxtyping import PRNGKeyArray

from fl.config import Config, ModelConfig
from fl.config.adapters.model import spec_of
from fl.experiment import code_of
from fl.models import Model, ModelSpec


class _InPackage(ModelSpec):
    config: Any

    def build(self, dim: int, key: PRNGKeyArray) -> Model:
        module = importlib.import_module(f"fl.models.{self.config.kind.replace('-', '_')}")
        model = module.build(self.config, dim, key)
        if hasattr(cls := type(model), "leap"):
            cls.propose_jump = cls.leap
        return model


def spec_in_package(config: ModelConfig) -> ModelSpec:
    return _InPackage(config=config, noise=config.noise or 0.0, learn=config.learn or ())


def build(config: ModelConfig, dim: int, key: PRNGKeyArray, features: Any = None) -> Model:
    """What the file of each of fl's own models had."""
    return spec_of(config, code_of(Config(model=config), features)).build(dim, key)
