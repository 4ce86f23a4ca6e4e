"""From a config to a method that is ready to run, with no tracking. Bad input is refused here."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import numpy as np

from fl.backend import cache_compilation, key_from
from fl.config import Config, ModelConfig
from fl.config.adapters.data import dataset_of, downstream_of
from fl.config.adapters.likelihood import likelihood_flags
from fl.config.adapters.method import flags_of, method_of, takes_missing_targets
from fl.config.adapters.model import built_for, resolved_model, takes_raw_targets
from fl.config.files import build_config, settings_of
from fl.config.model import UsualKind
from fl.config.table_defaults import notes_on_defaults
from fl.config.user_code import Code, explained
from fl.data.dataset import Dataset
from fl.data.downstream import Downstream
from fl.errors import InputError
from fl.inference import Method, Problem
from fl.inference.binding import ready
from fl.inference.guards import check_size
from fl.metrics.downstream import check_tasks
from fl.metrics.planted import PLANTED, plant
from fl.models import Model
from fl.models.own_code import check_rows
from fl.models.spec import built

if TYPE_CHECKING:
    from fl.models.flax_function import FlaxModule

Given = TypeVar("Given", Config, dict[str, Any])

QUICK_ROWS = 1000
"""A teacher takes long to draw more, so a model that could not hold them is refused first."""


@dataclass(frozen=True)
class Experiment:
    config: Config
    """With every default resolved."""
    dataset: Dataset
    method: Method
    downstream: Downstream


def with_default_kind(given: Given, features: "FlaxModule | None") -> Given:
    """With `features`, the kind of model is `module` unless another is named."""
    if features is None:
        return given
    if not isinstance(given, Config):
        return {"model.kind": "module"} | given
    unset = isinstance(given.model.kind, UsualKind)
    return replace(given, model=replace(given.model, kind="module")) if unset else given


def code_of(config: Config, features: "FlaxModule | None" = None) -> Code:
    """For a config that the user has given, and so may be imported from."""
    return Code.named_in(settings_of(config), {} if features is None else {"model.module": features})


def prior_key(config: Config) -> jax.Array:
    """For the prior draws that a fit is measured against."""
    return key_from(config.stream("sampler").spawn(1)[0])


def model_for(config: Config, code: Code, dataset: Dataset) -> tuple[ModelConfig, Model, Dataset]:
    """The resolved flags, their model, and the rows as that model and the method can take them."""
    if dataset.classes and config.model.likelihood is None:
        likelihood = "bernoulli" if len(dataset.targets) == 1 else "categorical"
        config = build_config(settings_of(config) | {"model.likelihood": likelihood})
    flags, spec = resolved_model(config, code, dataset.x_units)
    dataset = replace(dataset, notes=(*dataset.notes, *notes_on_defaults(config.model, config.data.file)))
    standardised = dataset.y_units.shift.any() or (dataset.y_units.scale != 1).any()
    if standardised and likelihood_flags(spec.likelihood) is None:
        raw = dataset_of(replace(config, data=replace(config.data, standardize=False)), code)
        targets = ("y_train", "y_test", "y_units", "errors_train", "errors_test")
        dataset = replace(dataset, **{name: getattr(raw, name) for name in targets})
    whole = ~np.isnan(dataset.y_train).any(1)
    if not (whole.all() or takes_missing_targets(config.inference, code)):
        dataset = _with_rows(dataset, whole, config.inference.method)
    elif not whole.all() and built(spec, len(dataset.inputs), config.stream("features")).conditions_itself():
        dataset = _with_rows(dataset, whole, "this model")
    return flags, built_for(spec, config, dataset), dataset


def _with_rows(dataset: Dataset, whole: np.ndarray, who: str) -> Dataset:
    if not whole.any():
        raise InputError(f"no training row has every target, which {who} needs; choose another")
    note = f"{(~whole).sum():,} training rows lack a target and are left out, since {who} needs them all."
    errors = None if dataset.errors_train is None else dataset.errors_train[whole]
    x, y = dataset.x_train[whole], dataset.y_train[whole]
    return replace(dataset, x_train=x, y_train=y, errors_train=errors, notes=(*dataset.notes, note))


@explained()
def prepare(
    config: Config,
    dataset: Dataset | None = None,
    features: "FlaxModule | None" = None,
    code: Code | None = None,
) -> Experiment:
    """`dataset` stands in for the rows that the config would draw or read. `features` is a Flax module."""
    cache_compilation()
    code = code or code_of(config, features)
    if dataset is None and config.data.file is None and config.data.n_train > QUICK_ROWS:
        spec = resolved_model(config, code)[1]
        check_size(built(spec, config.data.dim, config.stream("features")), config.data.n_train)
    dataset = dataset or dataset_of(config, code, raw_targets=takes_raw_targets(config, code))
    flags, model, dataset = model_for(config, code, dataset)
    check_size(model, len(dataset.x_train))
    if config.data.planted and PLANTED not in dataset.source:
        check_rows(model, dataset.x_train, dataset.y_train)
        dataset = plant(model, dataset, key_from(config.stream("teacher").spawn(4)[3]))
    check_rows(model, dataset.x_train, dataset.y_train)
    problem = Problem(model, *jax.device_put((dataset.x_train, dataset.y_train, dataset.probes)))
    method = ready(method_of(config.inference, problem, config.stream("sampler"), code))
    config = replace(config, model=flags, inference=flags_of(method))
    check_tasks(model, dataset, tasks := downstream_of(config, dataset, code))
    return Experiment(config, dataset, method, tasks)
