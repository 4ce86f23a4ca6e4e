"""Priors over kernels. The model named `a-b` is `build(config, dim, key)` in `fl/models/a_b.py`."""

import importlib

import numpy as np

from fl.backend import key_from
from fl.config import ModelConfig
from fl.errors import InputError
from fl.models.base import FeatureModel, Model, Offer, Theta
from fl.models.latent import Hyper

__all__ = ["FeatureModel", "Hyper", "Model", "Offer", "Theta", "build_model"]


def build_model(config: ModelConfig, dim: int, stream: np.random.SeedSequence) -> Model:
    """The model of a resolved config, for inputs of `dim` columns. `stream` draws its frozen features."""
    module = importlib.import_module(f"fl.models.{config.kind.replace('-', '_')}")
    model: Model = module.build(config, dim, key_from(stream))
    labels = [latent.name for latent in model.latents().values() if isinstance(latent, Hyper)]
    for name in config.learn or ():
        if not any(name in label for label in labels):
            raise InputError(
                f"--model.learn {name}: this {config.kind} model with --model.kernel {config.kernel} "
                f"has no {name} to learn"
            )
    if "noise" in labels and config.noise == 0:
        raise InputError("a learned noise needs a positive --model.noise as the centre of its prior")
    return model
