"""Methods that turn a model and data into a `Posterior`. Nothing here knows of disks or MLflow."""

import importlib
import typing
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fl.backend import key_from
from fl.config import InferenceConfig
from fl.config.names import MethodName
from fl.errors import InputError
from fl.inference.exact import prior
from fl.inference.guards import check_conditioning, check_memory, checked
from fl.inference.loop import Callback, Chunk, run_method
from fl.inference.method import Method, Plan, Problem, Progress
from fl.inference.posterior import Draw, Posterior
from fl.inference.prediction import Prediction
from fl.models import Model, Offer

__all__ = [
    "Callback",
    "Chunk",
    "Draw",
    "Method",
    "Plan",
    "Posterior",
    "Prediction",
    "Problem",
    "Progress",
    "build_method",
    "checked",
    "chosen_method",
    "fit",
    "method_class",
    "prior",
    "run_method",
]


def method_class(name: str) -> type[Method]:
    return importlib.import_module(f"fl.inference.{name.replace('-', '_')}").METHOD


def _methods_for(model: Model) -> list[str]:
    names = (name for name in typing.get_args(MethodName) if name != "auto")
    return [name for name in names if method_class(name).refusal(model) is None]


def chosen_method(problem: Problem, config: InferenceConfig, stream: np.random.SeedSequence) -> Method:
    """The method, with its resolved options in `.config`, or an `InputError` if it cannot fit the model."""
    model = problem.model
    if config.method == "auto":
        config = replace(config, method="exact" if Offer.ENUMERABLE in model.offers() else "hmc")
    cls = method_class(config.method)
    if reason := cls.refusal(model):
        others = _methods_for(model)
        remedy = f"use {', '.join(others)}" if others else "no method can; see --model.learn"
        raise InputError(f"--inference.method {config.method} cannot fit this model: {reason}; {remedy}")
    return cls(problem, config, key_from(stream))


def build_method(problem: Problem, config: InferenceConfig, stream: np.random.SeedSequence) -> Method:
    """`chosen_method`, once it is known to fit in memory and in float64."""
    method = chosen_method(problem, config, stream)
    check_memory(method)
    check_conditioning(method)
    return method


def fit(method: Method, progress: Progress | None = None, callbacks: Sequence[Callback] = ()) -> Posterior:
    """Run a method to its end, from the start or from a checkpoint's `progress`."""
    return checked(method.finish(run_method(method, progress, callbacks)))
