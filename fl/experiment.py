"""From a config to a method that is ready to run, with no tracking. Bad input is refused here."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import jax

from fl.backend import cache_compilation, key_from
from fl.config import Config, resolve_model
from fl.data import load_dataset
from fl.data.dataset import Dataset
from fl.data.downstream import Downstream, load_downstream
from fl.inference import Method, Problem, build_method
from fl.inference.guards import check_size
from fl.models import build_model

if TYPE_CHECKING:
    from fl.models.flax_function import Module

Given = TypeVar("Given", Config, dict[str, Any])


@dataclass(frozen=True)
class Experiment:
    config: Config
    """With every default resolved."""
    dataset: Dataset
    method: Method
    downstream: Downstream


def with_default_kind(given: Given, features: "Module | None") -> Given:
    """With `features`, the kind of model is `module` unless another is named."""
    if features is None:
        return given
    if not isinstance(given, Config):
        return {"model.kind": "module"} | given
    unset = given.model.kind == Config().model.kind
    return replace(given, model=replace(given.model, kind="module")) if unset else given


def prior_key(config: Config) -> jax.Array:
    """For the prior draws that a fit is measured against."""
    return key_from(config.stream("sampler").spawn(1)[0])


def prepare(config: Config, dataset: Dataset | None = None, features: "Module | None" = None) -> Experiment:
    """`dataset` stands in for the rows that the config would draw or read. `features` is a Flax module."""
    cache_compilation()
    if dataset is None and config.data.file is not None:
        dataset = load_dataset(config)
    rows, dim = dataset.x_train.shape if dataset else (config.data.n_train, config.data.dim)
    config = replace(config, model=resolve_model(config))
    model = build_model(config.model, dim, config.stream("features"), features)
    # A teacher's rows take long to draw, so too many are refused first.
    check_size(model, rows)
    dataset = dataset or load_dataset(config)
    model.check_rows(dataset.x_train, dataset.y_train)
    problem = Problem(model, *jax.device_put((dataset.x_train, dataset.y_train, dataset.probes)))
    method = build_method(problem, config.inference, config.stream("sampler"))
    return Experiment(
        replace(config, inference=method.config), dataset, method, load_downstream(config, dataset)
    )
