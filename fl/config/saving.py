"""A fit in the forms that a user's program can save. The model is built again from its config."""

import copy
from dataclasses import asdict
from typing import Any

import cloudpickle
import jax
import numpy as np

from fl.config.adapters.model import built_for, spec_of
from fl.config.files import build_config, settings_of
from fl.config.references import references_in
from fl.config.run import Config
from fl.config.unset import unmarked
from fl.config.user_code import Code
from fl.data.dataset import Dataset, Units
from fl.errors import InputError
from fl.inference import Posterior
from fl.models import Model


class WithCode(dict):
    """State that holds functions, as Flax modules do, which `pickle` cannot find again by name."""

    def __reduce__(self) -> Any:
        return cloudpickle.loads, (cloudpickle.dumps(dict(self)),)

    def __deepcopy__(self, memo: dict) -> dict:
        return copy.deepcopy(dict(self), memo)


def has_code(config: Config) -> bool:
    """Whether the config alone cannot rebuild the model."""
    model = {name: value for name, value in settings_of(config).items() if name.startswith("model.")}
    return config.model.kind == "module" or bool(references_in(model))


def to_plain(config: Config, dataset: Dataset, posterior: Posterior) -> dict[str, Any]:
    """Nothing but dicts, tuples, text, numbers and NumPy arrays."""
    arrays = {"model": _leaves(posterior.model), "x": np.asarray(posterior.x), "y": np.asarray(posterior.y)}
    settings = {name: unmarked(value) for name, value in settings_of(config).items()}
    return {"config": settings, "dataset": asdict(dataset), "posterior": vars(posterior) | arrays}


@jax.enable_x64(True)
def from_plain(plain: dict[str, Any]) -> tuple[Config, Dataset, Posterior]:
    """It imports no code that the config names."""
    config, rows, fields = build_config(plain["config"]), plain["dataset"], plain["posterior"]
    dataset = Dataset(**rows | {name: Units(**rows[name]) for name in ("x_units", "y_units")})
    template = built_for(spec_of(config.model, Code()), config, dataset)
    names = _leaves(template).keys()
    if names != fields["model"].keys():
        raise InputError(
            "this fit was saved by a version of fl that lays the model out differently; refit it"
        )
    model = jax.tree.unflatten(jax.tree.structure(template), [fields["model"][name] for name in names])
    arrays = jax.device_put({"model": model, "x": fields["x"], "y": fields["y"]})
    return config, dataset, Posterior(**fields | arrays)


def _leaves(model: Model) -> dict[str, np.ndarray]:
    return {jax.tree_util.keystr(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(model)}
