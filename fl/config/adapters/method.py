"""`--inference.*` flags as a `Method`, and back."""

import importlib
from dataclasses import fields, replace
from typing import Any

import numpy as np

from fl.backend import key_from
from fl.config import InferenceConfig
from fl.config.adapters.shared import label, own_class, refuse_twice, showing
from fl.config.files import Settings
from fl.config.references import Reference, is_reference
from fl.config.user_code import Code
from fl.errors import InputError
from fl.inference import Method, Problem, method_class
from fl.inference.binding import HOMES, bound, exact_method, require_suitable

TRAINING_FLAGS = ("momentum", "weight_decay", "rate_schedule", "validation", "patience")


def _shown(method: Method) -> dict[str, Any]:
    """The options that fill in the flags.

    A user's method may have had an option such as `momentum` before there was a flag for it. Filling that in
    would change the config of its stored runs, which could then not be resumed.
    """
    hidden = () if set(TRAINING_FLAGS) <= set(method.option_names()) else TRAINING_FLAGS
    return {name: value for name, value in method.options().items() if name not in ("method", *hidden)}


def _class_and_options(config: InferenceConfig, code: Code) -> tuple[type[Method], dict[str, Any]]:
    if is_reference(config.method):
        found = code.find("inference.method", config.method)
        return own_class(found, Method, Reference.of(config.method))  # type: ignore[type-abstract]
    if config.method in HOMES:
        return method_class(config.method), {}
    return importlib.import_module("fl.compat.methods").class_in_package(config.method), {}


def takes_missing_targets(config: InferenceConfig, code: Code) -> bool:
    return config.method == "auto" or _class_and_options(config, code)[0].likelihoods in ("gaussian", "any")


def method_of(
    config: InferenceConfig, problem: Problem, stream: np.random.SeedSequence, code: Code
) -> Method:
    """The bound method, whose `config` holds the flags with every default filled in.

    It ignores the flags of other methods, so that one file can serve several. A precision that it ignores is
    left out of `config`, which would otherwise misreport the arithmetic.
    """
    if config.method == "auto":
        config = replace(config, method=exact_method(problem.model))
    cls, options = _class_and_options(config, code)
    require_suitable(cls, problem.model)
    given = (entry.name for entry in fields(config) if getattr(config, entry.name) != entry.default)
    flags = {name: getattr(config, name) for name in given if name in cls.option_names() and name != "method"}
    method = cls(**options | flags)
    if is_reference(config.method):
        refuse_twice(Reference.of(config.method), flags, method)
    method = bound(method, problem, key_from(stream))
    if config.precision == "float32" and "precision" not in cls.option_names():
        config, vars(method)["float32_ignored"] = replace(config, precision=None), True
    vars(method)["config"] = showing(config, _shown(method))
    return method


def flags_of(method: Method) -> InferenceConfig:
    """Of a method that `method_of` has made."""
    return vars(method)["config"]


def idle_flags(method: Method) -> list[str]:
    """Sentences on the flags that a user might expect this method to read."""
    config, notes = flags_of(method), []
    if vars(method).get("float32_ignored"):
        notes.append(f"--inference.precision float32 had no effect: {method.name} computes in float64.")
    if config.method == "smc" and (config.draws or config.warmup):
        notes.append(
            "--inference.draws and --inference.warmup had no effect: smc spends --inference.particles."
        )
    optimises = "steps" in method.option_names() and "block_size" not in method.option_names()
    if optimises and (config.block_size or np.inf) < len(method.problem.x):
        notes.append("--inference.block-size had no effect: only empirical-bayes fits blocks of rows.")
    return notes


def method_settings(method: Method) -> tuple[Settings, dict[str, Any]]:
    """The flags that describe this method, and the object itself if they cannot."""
    if not isinstance(method, Method):
        raise InputError(f"{method!r} is not a method; give one such as fl.inference.HMC()")
    shown = vars(showing(InferenceConfig(), _shown(method)))
    settings = {f"inference.{name}": shown[name] for name in method.option_names() if name in shown}
    if method.name in HOMES and type(method) is method_class(method.name):
        return settings | {"inference.method": method.name}, {}
    return settings | {"inference.method": label(method)}, {"inference.method": method}
