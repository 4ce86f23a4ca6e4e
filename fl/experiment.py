"""From a config to a method that is ready to run, with no tracking. Bad input is refused here."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import jax

from fl.backend import cache_compilation, key_from
from fl.config import Config
from fl.config.adapters.data import dataset_of, downstream_of
from fl.config.adapters.method import flags_of, method_of
from fl.config.adapters.model import resolved_model
from fl.config.files import settings_of
from fl.config.model import UsualKind
from fl.config.user_code import Code, explained
from fl.data.dataset import Dataset
from fl.data.downstream import Downstream
from fl.inference import Method, Problem
from fl.inference.binding import ready
from fl.inference.guards import check_size
from fl.metrics.planted import PLANTED, plant
from fl.models.own_code import check_rows
from fl.models.spec import built

if TYPE_CHECKING:
    from fl.models.flax_function import FlaxModule

Given = TypeVar("Given", Config, dict[str, Any])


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
    if dataset is None and config.data.file is not None:
        dataset = dataset_of(config, code)
    rows, dim = dataset.x_train.shape if dataset else (config.data.n_train, config.data.dim)
    flags, spec = resolved_model(config, code, dataset.x_units if dataset else None)
    model = built(spec, dim, config.stream("features"))
    # A teacher's rows take long to draw, so too many are refused first.
    check_size(model, rows)
    dataset = dataset or dataset_of(config, code)
    if config.data.planted and PLANTED not in dataset.source:
        check_rows(model, dataset.x_train, dataset.y_train)
        dataset = plant(model, dataset, key_from(config.stream("teacher").spawn(4)[3]))
    check_rows(model, dataset.x_train, dataset.y_train)
    problem = Problem(model, *jax.device_put((dataset.x_train, dataset.y_train, dataset.probes)))
    method = ready(method_of(config.inference, problem, config.stream("sampler"), code))
    config = replace(config, model=flags, inference=flags_of(method))
    return Experiment(config, dataset, method, downstream_of(config, dataset, code))
