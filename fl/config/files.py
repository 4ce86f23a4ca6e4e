"""A config as dotted names and plain values, and as TOML."""

import dataclasses
import hashlib
import json
import os
import tomllib
import types
import typing
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pydantic
import tomli_w

from fl.config.references import ARRAYS, CODE, Reference, is_reference, reference_to, with_references
from fl.config.run import Config
from fl.config.wording import flag, in_flags
from fl.data.table.options import BUNDLED
from fl.errors import InputError, nearest
from fl.options import Options, complaint

Settings = dict[str, Any]
"""Values by dotted name, such as {"data.n_train": 8}. It need not name every option."""

PATHS = ("data.file", "data.test_file")
_ADDED = {
    "model": "module widths period scaling likelihood tail noise_varies_with table_defaults",
    "data": "planted input_law link indices tail outliers outlier_noise labels errors classes max_train "
    "max_test",
    "inference": "trajectory momentum weight_decay rate_schedule validation patience energy_variance",
}
ADDED = ("metrics", *(f"{section}.{name}" for section, names in _ADDED.items() for name in names.split()))
"""The options that the first release lacks."""


@cache
def options(section: Any = Config) -> dict[str, tuple[Any, ...]]:
    """Every option's dotted name, with the types that it may have."""
    found: dict[str, tuple[Any, ...]] = {}
    hints = typing.get_type_hints(section)
    for field in dataclasses.fields(section):
        hint = hints[field.name]
        if dataclasses.is_dataclass(hint):
            found |= {f"{field.name}.{name}": kinds for name, kinds in options(hints[field.name]).items()}
        else:
            union = typing.get_origin(hint) in (typing.Union, types.UnionType)
            found[field.name] = typing.get_args(hint) if union else (hint,)
    return found


def takes_several(name: str) -> bool:
    return any(typing.get_origin(kind) is tuple for kind in options()[name])


def included(folder: str) -> dict[str, Path]:
    """The TOML files that come with fl: inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    root = package if (package / folder).is_dir() else package.parent
    return {path.stem: path for path in sorted((root / folder).glob("*.toml"))}


def own_or_included(file: str | os.PathLike, folder: str) -> Path:
    """Where the user has no such file, NAME and FOLDER/NAME.toml mean fl's own."""
    path = Path(file).expanduser()
    named = not path.is_file() and path.as_posix() in (path.stem, f"{folder}/{path.stem}.toml")
    return included(folder).get(path.stem, path) if named else path


def settings_of(source: Config | Mapping[str, Any] | str | os.PathLike) -> Settings:
    """The settings in a config, a TOML file, or a mapping whose names are nested or dotted."""
    if isinstance(source, Config):
        return _dotted(dataclasses.asdict(source))
    if isinstance(source, Mapping):
        return _dotted(source)
    try:
        return _dotted(tomllib.loads(own_or_included(source, "configs").read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"cannot read the config {source}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"in the config {source}: {error}") from error


def build_config(settings: Settings) -> Config:
    """The config with these settings and defaults for the rest, or an `InputError` that names the flag."""
    for name, value in settings.items():
        if isinstance(value, bool) and bool not in options()[name]:
            raise InputError(f"{flag(name)} cannot be true or false")
    try:
        return Config(**_nested(settings))
    except pydantic.ValidationError as error:
        raise InputError(in_flags(_explained(error))) from None


def with_absolute_paths(config: Config) -> Config:
    settings = settings_of(config)
    paths = {
        name: settings[name]
        for name in PATHS
        if not (settings[name] or BUNDLED).startswith((BUNDLED, ARRAYS))
    }
    # Symbolic links stay as they are, since a table's format follows the name that the user gave.
    absolute = {name: str(Path(path).expanduser().absolute()) for name, path in paths.items()}
    return build_config(with_references(settings, Reference.absolute) | absolute)


def to_toml(config: Config) -> str:
    """TOML has no null, so unset options are left out."""
    return tomli_w.dumps(_nested(_set_in(config)))


def config_hash(config: Config) -> str:
    """Equal for equal configs. Resolve a config first to find its run by the tag `fl.config_hash`."""
    return hashlib.sha256(json.dumps(_set_in(config), sort_keys=True).encode()).hexdigest()


def stored_settings(config: Config) -> Settings:
    """The settings without those unset options that the first release of this format lacks."""
    return {name: v for name, v in settings_of(config).items() if v is not None or name not in ADDED}


def _set_in(config: Config) -> Settings:
    return {name: value for name, value in settings_of(config).items() if value is not None}


def _dotted(tree: Mapping[str, Any], prefix: str = "") -> Settings:
    settings: Settings = {}
    for key, value in tree.items():
        name = prefix + str(key).replace("-", "_")
        if name in options():
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            value = _as_references(name, value) if name in CODE else value
            settings[name] = (value,) if takes_several(name) and isinstance(value, str) else value
        elif isinstance(value, Mapping) and (
            value or any(known.startswith(name + ".") for known in options())
        ):
            settings |= _dotted(value, name + ".")
        else:
            raise InputError(f"there is no option {name}{nearest(name, options())}")
    return settings


def _as_references(name: str, value: Any) -> Any:
    """A function or a class is given by the name that imports it."""
    if isinstance(value, list | tuple):
        return tuple(_as_references(name, each) for each in value)
    try:
        return reference_to(value) if callable(value) or isinstance(value, Options) else value
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def _nested(settings: Settings) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, value in settings.items():
        *sections, last = name.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[last] = value
    return tree


def _explained(error: pydantic.ValidationError) -> str:
    # Where an option is one of fl's names or the user's own, the text shows which was meant.
    meant = [
        each for each in error.errors() if each["type"] != "literal_error" or not is_reference(each["input"])
    ]
    first = (meant or error.errors())[0]
    place = [str(part) for part in first["loc"]]
    names = (".".join(place[:length]) for length in range(len(place), 0, -1))
    name = next((name for name in names if name in options()), None)
    cause = first["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("Tuple ")
    if name is None or flag(name) in in_flags(cause):
        return cause
    value = "" if first["type"] == "too_short" else f" {first['input']}"
    return f"{flag(name)}{value}: {complaint(first)}"
