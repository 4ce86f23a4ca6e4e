"""Priors over kernels. The model named `a-b` is `build(config, dim, key)` in `fl/models/a_b.py`."""

import importlib

import numpy as np

from fl.backend import key_from
from fl.config import Config, ModelConfig, resolve_model
from fl.config.expression import HALF_INTEGERS, factors, parse, slots
from fl.errors import InputError
from fl.models.base import FeatureModel, Model, Offer, Theta
from fl.models.latent import Hyper

__all__ = ["FeatureModel", "Hyper", "Model", "Offer", "Theta", "build_model"]


UNSET_SMOOTHNESS = resolve_model(Config()).smoothness


def build_model(
    config: ModelConfig, dim: int, stream: np.random.SeedSequence, features: object = None
) -> Model:
    """The model of a resolved config, for inputs of `dim` columns. `stream` draws its frozen features."""
    if features is not None and config.kind != "module":
        raise InputError(f"a {config.kind} model has features of its own; leave out `features` or the kind")
    module = importlib.import_module(f"fl.models.{config.kind.replace('-', '_')}")
    model: Model = module.build(config, dim, key_from(stream), *([] if features is None else [features]))
    _refuse_unread_smoothness(config)
    labels = [hyper.name for hyper in model.learned_hypers().values()]
    for name in config.learn or ():
        if not any(name in label for label in labels):
            raise InputError(
                f"--model.learn {name}: this {config.kind} model with --model.kernel {config.kernel} "
                f"has no {name} to learn"
            )
    if "noise" in labels and config.noise == 0:
        raise InputError("a learned noise needs a positive --model.noise as the centre of its prior")
    return model


def _refuse_unread_smoothness(config: ModelConfig) -> None:
    """The default passes, since a resolved config holds it, and so does the ν in the kernel's name."""
    if config.kernel == "torus":
        return
    texts = config.kernels or (config.kernel,)
    expressions = [parse(text) for text in texts]
    read = any(slot.name == "smoothness" and slot.value is None for e in expressions for slot in slots(e))
    named = {HALF_INTEGERS.get(factor.kernel) for each in expressions for factor in factors(each)}
    if not read and config.smoothness not in {UNSET_SMOOTHNESS, *named}:
        remedy = "" if config.kind in ("cnn", "module") else ", or use --model.kernel matern"
        raise InputError(
            f"--model.smoothness does nothing with --model.kernel {' '.join(texts)}; leave it out{remedy}"
        )
