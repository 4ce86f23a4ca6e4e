"""A `Dataset` and a `Posterior` as .npz files, which NumPy reads without pickle."""

import contextlib
import dataclasses
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fl.config import Config
from fl.config.adapters.data import true_kernel_of
from fl.config.references import is_reference
from fl.config.user_code import Code
from fl.data.dataset import Dataset, Truth, Units
from fl.errors import InputError
from fl.inference import Posterior
from fl.models import Model
from fl.runs import FORMAT
from fl.runs.trees import Arrays, leaves_of, require_format, with_leaves

DATASET, POSTERIOR, MONITORS = "dataset.npz", "posterior.npz", "monitors.npz"
PLAIN = "json"
"""The entry that holds, as UTF-8 JSON, whatever is not an array."""
ADDED = ("subspace", "classes", "errors_train", "errors_test", "image", "probe_rows", "noise_law", "layers")
"""Fields of a data set that the first release of this format lacks. They are written only when set."""


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """The file appears whole or not at all. With nothing to write, an older one is removed."""
    if not arrays:
        return path.unlink(missing_ok=True)
    draft = path.with_name(path.name + ".new")
    with draft.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    draft.replace(path)


def write_dataset(folder: Path, dataset: Dataset) -> None:
    fields = _set_in(dataset) | {"x_units": _fields(dataset.x_units), "y_units": _fields(dataset.y_units)}
    if dataset.truth:
        fields["truth"] = _set_in(dataset.truth) | {"kernel": leaves_of(dataset.truth.kernel)}
    _write(folder / DATASET, fields)


def read_dataset(folder: Path, config: Config, code: Code | None = None) -> Dataset:
    """A true kernel of the user's own is left out, unless its `code` is at hand."""
    fields = _read(folder / DATASET)
    if truth := fields["truth"]:
        code, teacher = code or Code(), config.data.teacher
        known = not config.data.planted and (
            not is_reference(teacher) or code.offers("data.teacher", teacher)
        )
        kernel = (
            with_leaves(true_kernel_of(config, code), truth["kernel"], "the teacher's kernel")
            if known
            else None
        )
        fields["truth"] = Truth(**truth | {"kernel": kernel})
    fields |= {name: Units(**fields[name]) for name in ("x_units", "y_units")}
    return Dataset(**fields)


def write_posterior(folder: Path, posterior: Posterior, y_units: Units) -> None:
    """The monitors are large, so `posterior.npz` holds only the one that `monitors.npz` changes."""
    monitors, own = dict(posterior.monitors), dict.fromkeys(posterior.monitors)
    if "f" in monitors:
        own["f"], monitors["f"] = monitors["f"], y_units.to_user(monitors["f"])
    write_arrays(folder / MONITORS, monitors)
    fields = {name: value for name, value in _fields(posterior).items() if name != "inputs"}
    _write(folder / POSTERIOR, fields | {"model": leaves_of(posterior.model), "monitors": own})


def read_posterior(folder: Path, template: Model) -> Posterior:
    """Only the structure of `template` is used: every array in it is replaced by the stored one."""
    fields = _read(folder / POSTERIOR)
    model = with_leaves(template, fields["model"], "the model")
    shared = read_arrays(folder / MONITORS) if fields["monitors"] else {}
    monitors = {name: shared[name] if own is None else own for name, own in fields["monitors"].items()}
    x, y = jax.device_put((fields["x"], fields["y"]))
    fields |= {"model": model, "monitors": monitors, "x": x, "y": y}
    return Posterior(**fields)


class Damaged(InputError):
    """A stored file is there, but cannot be decoded."""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise Damaged(f"cannot read {path}: it is damaged or cut short") from error
    except OSError as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {cause}; a store needs both mlflow.db and mlruns/") from error


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def _set_in(instance: Dataset | Truth) -> dict[str, Any]:
    def is_unset(name: str, value: Any) -> bool:
        return name in ADDED and not isinstance(value, np.ndarray) and value == getattr(type(instance), name)

    return {name: value for name, value in _fields(instance).items() if not is_unset(name, value)}


def _write(path: Path, fields: dict[str, Any]) -> None:
    arrays: Arrays = {}
    text = json.dumps({"format": FORMAT, "fields": _without_arrays(fields, "", arrays)})
    write_arrays(path, arrays | {PLAIN: np.frombuffer(text.encode(), np.uint8)})


def _without_arrays(value: Any, name: str, arrays: Arrays) -> Any:
    """`value` as JSON, with None for each array, which moves into `arrays` under its path."""
    if isinstance(value, dict):
        return {
            key: _without_arrays(entry, f"{name}/{key}".lstrip("/"), arrays) for key, entry in value.items()
        }
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "shape"):
        arrays[name] = np.asarray(value)
        return None
    return value


def _with_arrays(value: Any, name: str, arrays: Arrays) -> Any:
    if isinstance(value, dict):
        return {key: _with_arrays(entry, f"{name}/{key}".lstrip("/"), arrays) for key, entry in value.items()}
    return arrays.get(name) if value is None else value


def read_arrays(path: Path) -> Arrays:
    with reading(path), path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        return dict(arrays)


def _read(path: Path) -> dict[str, Any]:
    arrays = read_arrays(path)
    plain = json.loads(arrays[PLAIN].tobytes())
    require_format(plain["format"], str(path))
    fields = _with_arrays(plain["fields"], "", arrays)
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
