"""A whole run's config, and the defaults that one section takes from another."""

import math
from dataclasses import field, fields, replace
from typing import Any

import numpy as np

from fl.config.data import DataConfig
from fl.config.downstream import DownstreamConfig
from fl.config.inference import InferenceConfig
from fl.config.likelihood import OF_CLASSES
from fl.config.model import ModelConfig
from fl.config.references import OwnObject, is_reference
from fl.config.table_defaults import has_table_defaults, with_table_defaults
from fl.config.unset import is_usual, unmarked
from fl.data.idx import image_shape
from fl.expression import MIXTURE, parse, slots
from fl.options import Seed, section, usual_weight_scale
from fl.seeds import Stream, Streams

CLASS_VARIANCE = 9.0
"""Of the logits, whose prior then covers chances from 5% to 95% within one sd."""


@section
class Seeds:
    """Each source of randomness has its own stream, which follows `--seed` unless set here."""

    teacher: Seed | None = None
    """The teacher function."""
    inputs: Seed | None = None
    """The inputs."""
    noise: Seed | None = None
    """The observation noise."""
    features: Seed | None = None
    """The frozen random features."""
    sampler: Seed | None = None
    """The sampler or optimiser."""
    split: Seed | None = None
    """Which rows of a table are held out, and which a new task sees."""


@section
class Config:
    """Everything that decides a run's results, as plain values. Each flag is one of its fields.

    Examples
    --------
    >>> config = fl.Config(model=fl.ModelConfig(width=64), data=fl.DataConfig(teacher="matern32"), seed=1)
    >>> config.model.width
    64
    """

    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    inference: InferenceConfig = field(default_factory=InferenceConfig)
    downstream: DownstreamConfig = field(default_factory=DownstreamConfig)
    seed: Seed = 0
    """Seeds every random stream."""
    seeds: Seeds = field(default_factory=Seeds)
    metrics: tuple[OwnObject, ...] | None = None
    """Your own metrics, as file.py:name: functions from a result to a number, logged as user/NAME."""

    @property
    def streams(self) -> Streams:
        """The run's sources of randomness."""
        return Streams(self.seed, {entry.name: getattr(self.seeds, entry.name) for entry in fields(Seeds)})

    def stream(self, name: Stream) -> np.random.SeedSequence:
        """The entropy of one stream. Streams are independent even when their seeds are equal."""
        return self.streams(name)


def _learned_on_a_file(model: ModelConfig) -> tuple[str, ...]:
    names: tuple[str, ...] = ("lengthscale", "variance", "noise")
    if model.kernel == "torus":
        names = ("variance", "noise")
    elif model.kind == "gp" and not model.has_own_kernel:
        # An expression may lack a hyperparameter, or give it a value.
        unset = {slot.name for slot in slots(parse(model.kernel)) if slot.value is None} | {"noise"}
        names = tuple(name for name in names if name in unset) + ("period",) * (MIXTURE in model.kernel)
    names += ("tail",) * (model.likelihood == "student-t")
    return tuple(name for name in names if getattr(model, name) is None)


def _for_classes(model: ModelConfig, dim: int) -> dict[str, Any]:
    """Labels say little of lengthscales, so there is one, centred on the length of a standardised row."""
    near = {"lengthscale": round(dim**0.5, 2), "variance": CLASS_VARIANCE}
    return ({} if model.has_own_kernel else near) | {"ard": False}


def resolve_model(config: Config, dim: int | None = None, noisy: bool = True) -> ModelConfig:
    """The model's options with the defaults that depend on the kind of data filled in.

    A model of the user's own is left as it is, since its defaults are in its code. `dim` counts a table's
    inputs, and `noisy` is false for a likelihood of the user's own that has no noise.
    """
    model, on_file = config.model, config.data.file is not None
    for_a_table = has_table_defaults(model, config.data.file)
    model = replace(model, table_defaults=None)  # A resolved model is its values, however it came by them.
    if is_reference(model.kind):
        return model
    learn, noisy = model.learn, noisy and model.likelihood not in OF_CLASSES
    if learn is None:
        learn = (
            tuple(name for name in _learned_on_a_file(model) if noisy or name != "noise") if on_file else ()
        )
    if for_a_table:
        model = with_table_defaults(model, dim or 1, learn)
    noise = 0.1 if on_file or ("noise" in learn and config.data.noise == 0) else config.data.noise
    # A table's inputs seldom matter equally. A deep kernel's network weighs them itself.
    image = image_shape(config.data.file)
    ard = on_file and "lengthscale" in learn and model.kind != "deep-kernel" and not image
    defaults: dict[str, Any] = {
        "ard": ard,
        "lengthscale": 1.0 if model.has_own_kernel else 0.5,
        "variance": 1.0,
        "noise": noise if noisy else None,
        "smoothness": 1.5,
        "weight_scale": usual_weight_scale(model.activation),
    }
    if on_file and dim and not noisy:
        defaults |= _for_classes(model, dim)
    if image and model.kind not in ("cnn", "module"):
        defaults["lengthscale"] = math.sqrt(math.prod(image))  # The length of a standardised image.
    filled = {name: value for name, value in defaults.items() if getattr(model, name) is None}
    filled |= {name: unmarked(v) for name, v in vars(model).items() if is_usual(v) and name != "kind"}
    if model.widths and model.depth == 1:
        filled["depth"] = len(model.widths)
    filled |= model.member_defaults()
    if image and model.kind == "cnn" and not model.image:
        filled["image"] = image
    return replace(model, learn=tuple(sorted(set(learn))), **filled)
