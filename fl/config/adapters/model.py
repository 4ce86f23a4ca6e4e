"""`--model.*` flags as a `ModelSpec`, and back."""

import importlib
from dataclasses import fields, replace
from typing import Any

import numpy as np

from fl import models
from fl.config import Config, ModelConfig, Prior, resolve_model
from fl.config.adapters.likelihood import OPTIONS, likelihood_flags, likelihood_in
from fl.config.adapters.shared import label, own_class, own_function, refuse_twice, showing
from fl.config.files import Settings, flag, settings_of
from fl.config.likelihood import OF_CLASSES
from fl.config.references import Reference, is_reference
from fl.config.user_code import Code
from fl.data.dataset import Dataset, Units
from fl.errors import InputError
from fl.expression import reads_smoothness, with_period
from fl.likelihoods import likelihood_of
from fl.models import Model, ModelSpec
from fl.models.kernel_spec import USUAL_SMOOTHNESS
from fl.models.observing import Rows
from fl.models.spec import built

KINDS: dict[str, type[ModelSpec]] = {
    "bnn": models.BNN,
    "rff": models.RFF,
    "gp": models.GP,
    "average": models.Average,
    "mixture": models.Mixture,
    "mkl": models.MKL,
    "deep-kernel": models.DeepKernel,
    "cnn": models.CNN,
    "module": models.Module,
}
NOT_OPTIONS = ("kind", "widths", "table_defaults")


def _flags(config: ModelConfig, code: Code) -> dict[str, Any]:
    """The values that the flags give, as a spec's options."""
    names = (entry.name for entry in fields(config) if not entry.name.endswith("_prior"))
    values = {n: v for n in names if n not in NOT_OPTIONS and (v := getattr(config, n)) is not None}
    if likelihood := likelihood_in(config, code):
        values = {name: v for name, v in values.items() if name not in OPTIONS} | {"likelihood": likelihood}
    if config.widths:
        values["width"] = config.widths
    for name in ("kernel", "module"):
        if is_reference(values.get(name)):
            values[name] = own_function(code, f"model.{name}", values[name])
    if config.kernels:
        own = (own_function(code, "model.kernels", k) if is_reference(k) else k for k in config.kernels)
        values["kernels"] = tuple(own)
    priors = {name: prior for name, prior in config.priors.items() if prior != Prior()}
    return values | ({"priors": priors} if priors else {})


def _refuse_idle_flags(config: ModelConfig) -> None:
    """A convolution or a module has no kernel, and a module has its own layers."""
    usual = ModelConfig()
    if config.kind == "cnn" and config.kernel != usual.kernel:
        raise InputError(f"--model.kernel {config.kernel} does nothing in a cnn; leave it out")
    for name in ("width", "depth", "activation", "kernel") if config.kind == "module" else ():
        if getattr(config, name) != getattr(usual, name):
            raise InputError(
                f"--model.{name} does nothing in a module, which has its own layers; leave it out"
            )
    if config.smoothness != USUAL_SMOOTHNESS and not reads_smoothness(
        [config.kernel], config.smoothness or 0
    ):
        raise InputError(f"--model.smoothness does nothing with --model.kernel {config.kernel}; leave it out")


def spec_of(config: ModelConfig, code: Code, units: Units | None = None) -> ModelSpec:
    """The model that resolved flags describe. `units` are those of the inputs, if they are standardised."""
    if is_reference(config.kind):
        return _own_spec(config, code, {})
    features = code.objects.get("model.module")
    if features is not None and config.kind != "module":
        raise InputError(f"a {config.kind} model has features of its own; leave out `features` or the kind")
    if config.kind not in KINDS:
        return importlib.import_module("fl.compat.models").spec_in_package(config)
    if config.kind in ("cnn", "module"):
        _refuse_idle_flags(config)
    cls, values = KINDS[config.kind], _flags(config, code)
    if config.period:
        periods = tuple((config.period / (units.scale if units else np.ones(1))).tolist())
        values["kernel"] = with_period(config.kernel, periods if len(set(periods)) > 1 else periods[0])
    if config.kind == "module" and values.setdefault("module", features) is None:
        raise InputError(
            "--model.kind module needs a Flax module; name one as --model.module file.py:name, or give it "
            "from Python, as in fl.run(config, features=module)"
        )
    return cls(**{name: value for name, value in values.items() if name in cls.option_names()})


def _own_spec(config: ModelConfig, code: Code, usual: dict[str, Any]) -> ModelSpec:
    """Flags win over the object's options, and those over what is `usual` for this kind of data."""
    reference, flags = Reference.of(config.kind), _flags(config, code)
    cls, options = own_class(code.find("model.kind", config.kind), ModelSpec, reference)
    for name in (name for name in flags if name not in cls.option_names()):
        raise InputError(f"{flag('model.' + name)} does nothing in {cls.__name__}, which has no such option")
    declared = {name for each in cls.__mro__ if not each.__module__.startswith("fl.") for name in vars(each)}
    usual = {name: v for name, v in usual.items() if name not in declared}
    if "learn" in usual:
        usual["learn"] = [
            n for n in usual["learn"] if n in cls.option_names() and n not in {*flags, *options}
        ]
    if "likelihood" in flags and config.likelihood is None:  # Only an option of the object's own is given.
        own = likelihood_of(options.get("likelihood", cls.likelihood))
        flags["likelihood"] = own.replace(**flags["likelihood"].given())
    if "priors" in flags:
        flags["priors"] = {**options.get("priors", {}), **flags["priors"]}
    spec = cls(**usual | options | flags)
    refuse_twice(reference, flags, spec)
    return spec


def resolved_model(config: Config, code: Code, units: Units | None = None) -> tuple[ModelConfig, ModelSpec]:
    """The flags with every default filled in, and their model."""
    likelihood = likelihood_in(config.model, code)
    noisy = likelihood is None or likelihood.has_noise
    model = resolve_model(config, len(units.scale) if units else None, noisy)
    if not is_reference(model.kind):
        return model, spec_of(model, code, units)
    learn = ("noise",) if "noise" in (model.learn or ()) else None
    usual = resolve_model(replace(config, model=ModelConfig(learn=learn, table_defaults=False)), noisy=noisy)
    spec = _own_spec(model, code, {"learn": usual.learn} | ({"noise": usual.noise} if noisy else {}))
    shown = {name: value for name, value in spec.options().items() if name not in (*NOT_OPTIONS, "module")}
    return showing(model, shown), spec


def takes_raw_targets(config: Config, code: Code) -> bool:
    """A likelihood of the user's own is given a table's targets in their own units, as counts must be."""
    if config.data.file is None or not any(map(is_reference, (config.model.kind, config.model.likelihood))):
        return False
    return likelihood_flags(resolved_model(config, code)[1].likelihood) is None


def built_for(spec: ModelSpec, config: Config, dataset: Dataset) -> Model:
    rows = Rows(dataset.x_train, dataset.y_train, dataset.errors_train, dataset.classes)
    return built(spec, len(dataset.inputs), config.stream("features"), rows)


def model_settings(spec: ModelSpec) -> tuple[Settings, dict[str, Any]]:
    """The flags that describe this model, and the object itself if they cannot."""
    if not isinstance(spec, ModelSpec):
        raise InputError(f"{spec!r} is not a model; give one such as fl.models.BNN() or fl.models.GP(kernel)")
    kind, values = next((name for name, cls in KINDS.items() if type(spec) is cls), None), spec.options()
    priors, likelihood = values.pop("priors"), likelihood_flags(values.pop("likelihood"))
    kernels = values.get("kernel", ""), *values.get("kernels", ())
    has_flags = all(hasattr(ModelConfig(), f"{name}_prior") for name in priors) and likelihood is not None
    if kind in (None, "module") or not has_flags or not all(isinstance(each, str) for each in kernels):
        return settings_of({"model": {"kind": label(spec), **(likelihood or {})}}), {"model.kind": spec}
    values |= likelihood or {}
    if values.get("likelihood") in OF_CLASSES:
        del values["noise"]
    if isinstance(widths := values.get("width"), tuple):
        values |= (
            {"width": widths[0]}
            if len(set(widths)) == 1
            else {"width": ModelConfig().width, "widths": widths}
        )
    if values.get("beta") == "normal":
        del values["concentration"]
    values |= {f"{name}_prior": vars(prior) for name, prior in priors.items()}
    return settings_of({"model": {"kind": kind, **values}}), {}
