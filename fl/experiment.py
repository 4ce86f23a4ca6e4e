"""From a config to a method that is ready to run, with no tracking. Bad input is refused here."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import jax

from fl.backend import cache_compilation
from fl.config import Config, resolve_model
from fl.data import load_dataset
from fl.data.dataset import Dataset
from fl.data.downstream import Downstream, load_downstream
from fl.inference import Method, Problem, build_method
from fl.models import build_model

if TYPE_CHECKING:
    from fl.models.flax_function import Module


@dataclass(frozen=True)
class Experiment:
    config: Config
    """With every default resolved."""
    dataset: Dataset
    method: Method
    downstream: Downstream


def prepare(config: Config, dataset: Dataset | None = None, features: "Module | None" = None) -> Experiment:
    """`dataset` stands in for the rows that the config would draw or read. `features` is a Flax module."""
    cache_compilation()
    dataset = dataset or load_dataset(config)
    config = replace(config, model=resolve_model(config))
    model = build_model(config.model, dataset.x_train.shape[1], config.stream("features"), features)
    model.check_rows(dataset.x_train, dataset.y_train)
    problem = Problem(model, *jax.device_put((dataset.x_train, dataset.y_train, dataset.probes)))
    method = build_method(problem, config.inference, config.stream("sampler"))
    return Experiment(
        replace(config, inference=method.config), dataset, method, load_downstream(config, dataset)
    )
