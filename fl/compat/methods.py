"""Methods of earlier releases, which read `self.config`, list their `defaults`, and may `resolve` others."""

import importlib
from dataclasses import MISSING, fields
from functools import cache
from typing import Any

from jaxtyping import PRNGKeyArray

from fl.config import InferenceConfig
from fl.inference import Method, Problem

UNSET = {entry.name: entry.default for entry in fields(InferenceConfig) if entry.name != "method"}


class _ReadsConfig(Method):
    @property
    def config(self) -> InferenceConfig:
        return InferenceConfig(method=self.name, **{n: getattr(self, n) for n in UNSET})

    @config.setter
    def config(self, config: InferenceConfig) -> None:
        vars(self).update({name: getattr(config, name) for name in UNSET})

    def option(self, name: str) -> Any:
        return getattr(self, name)

    def resolve(self, config: InferenceConfig) -> InferenceConfig:
        return config


def defaults_of(cls: Any) -> dict[str, Any]:
    values = {each.name: each.default for each in fields(cls)}
    return {name: value for name, value in values.items() if value is not None and value is not MISSING}


@cache
def _configured(cls: Any, name: str) -> Any:
    """A subclass that has every `--inference` flag as an option."""

    def derived(self: Any) -> dict[str, Any]:
        vars(self).update(cls.derived(self))
        return {option: value for option, value in vars(self.resolve(self.config)).items() if option in UNSET}

    defaults = {option: getattr(cls, option, unset) for option, unset in UNSET.items()} | cls.defaults
    body = {"__annotations__": dict.fromkeys(UNSET, Any), "__module__": cls.__module__, **defaults}
    body |= {"name": name, "defaults": cls.defaults, "derived": derived}
    return type(cls)(cls.__name__, (cls, _ReadsConfig) if cls is not Method else (_ReadsConfig,), body)


def class_in_package(name: str) -> type[Method]:
    """The class `METHOD` of a file that the user has put in `fl/inference`."""
    return _configured(importlib.import_module(f"fl.inference.{name.replace('-', '_')}").METHOD, name)


def construct(cls: Any, problem: Problem, config: InferenceConfig, key: PRNGKeyArray) -> Method:
    given = {name: getattr(config, name) for name, unset in UNSET.items() if getattr(config, name) != unset}
    return _configured(cls, config.method)(**given).bind(problem, key)
