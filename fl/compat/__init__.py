"""The module paths and names of earlier releases, which lead to today's.

`import fl` installs an import hook for them. So the rest of the package holds only today's names.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from fl.compat.names import MOVED, RENAMED


def _old_name(module: str, otherwise: Callable[[str], Any] | None, name: str) -> Any:
    if home := RENAMED.get(module, {}).get(name):
        where, _, new_name = home.partition(":")
        return getattr(importlib.import_module(where), new_name or name)
    if f"{module}.{name}" in MOVED:
        return importlib.import_module(f"{module}.{name}")
    if otherwise is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return otherwise(name)


class _Forwarder(ModuleType):
    """A module that has moved."""

    def __getattr__(self, name: str) -> Any:
        home = importlib.import_module(MOVED[self.__name__])
        if name == "__all__":
            return [
                each for each in (*vars(home), *RENAMED.get(self.__name__, ())) if not each.startswith("_")
            ]
        return _old_name(self.__name__, None if name.startswith("__") else home.__getattribute__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        elif not isinstance(value, ModuleType):
            setattr(importlib.import_module(MOVED[self.__name__]), name, value)


class _Hook:
    """Finds the modules that have moved, and gives the others their old names as they are loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in MOVED:
            is_package = any(other.startswith(name + ".") for other in MOVED)
            return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        if name not in RENAMED:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if not isinstance(finder, _Hook))
        if (spec := next(filter(None, others), None)) and spec.loader:
            spec.loader = _Renaming(spec.loader)  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Forwarder(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """A forwarder has no code."""


class _Renaming:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self.loader.exec_module(module)
        own = vars(module).get("__getattr__")
        vars(module)["__getattr__"] = lambda name: _old_name(module.__name__, own, name)


def install() -> None:
    if not any(isinstance(finder, _Hook) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Hook())
