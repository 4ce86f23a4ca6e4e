"""Pytrees as named arrays, so that storing one needs no pickle: the code supplies the structure again."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

import fl.backend  # noqa: F401  (arrays are restored as float64)
from fl.errors import InputError
from fl.runs import FORMAT

Arrays = dict[str, np.ndarray]


def require_format(version: int, what: str) -> None:
    if version > FORMAT:
        raise InputError(f"{what} has format {version}, and this fl reads up to {FORMAT}; upgrade fl")


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    return {f"{prefix}/{name}": np.asarray(array) for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def leaves_of(tree: Any) -> Arrays:
    named = _named(tree).items()
    return {name: np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf) for name, leaf in named}


def with_leaves(template: Any, arrays: Arrays, what: str) -> Any:
    """The structure of `template` with these leaves, whose shapes may differ from its own."""
    named = _named(template)
    if differing := sorted(named.keys() ^ arrays.keys()):
        raise InputError(
            f"{what} was stored by a version of fl that lays it out differently (at {differing[0]}); "
            "use that version, or start a new run from the run's config.toml"
        )
    leaves = [_like(leaf, arrays[name]) for name, leaf in named.items()]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def _named(tree: Any) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(tree)
    named = {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in pairs}
    assert len(named) == len(pairs), "two leaves have one name"
    return named


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _like(leaf: Any, array: np.ndarray) -> Any:
    if _is_key(leaf):
        return jax.random.wrap_key_data(jax.device_put(array), impl=jax.random.key_impl(leaf))
    if isinstance(leaf, jax.Array):
        return jax.device_put(array)
    return array.item() if type(leaf) in (bool, int, float) and array.ndim == 0 else array
