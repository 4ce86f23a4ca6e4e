"""What a program asks of `fl.run` or `fl.load`, as settings and the objects that settings cannot describe."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fl.config import Config
from fl.config.adapters.data import data_settings
from fl.config.adapters.method import method_settings
from fl.config.adapters.model import model_settings
from fl.config.adapters.shared import label
from fl.config.files import Settings, settings_of
from fl.config.references import IN_MEMORY
from fl.errors import InputError

Metrics = Sequence[Callable | str] | Mapping[str, Callable] | Callable | str
ADAPTERS = {"model": model_settings, "data": data_settings, "inference": method_settings}


def _metric_settings(metrics: Metrics) -> tuple[Settings, dict[str, Any]]:
    named: list[tuple[str, Any]]
    if isinstance(metrics, Mapping):
        named = [(f"{IN_MEMORY}:{name}", function) for name, function in metrics.items()]
    else:
        listed = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
        named = [(each if isinstance(each, str) else label(each), each) for each in listed]
    return {"metrics": tuple(name for name, _ in named)}, dict(named)


def handed_over(
    given: Config | Settings, metrics: Metrics | None = None, seed: int | None = None, **sections: Any
) -> tuple[Config | Settings, dict[str, Any]]:
    """Each object replaces its section of a `Config`. A mapping may not describe that section too."""
    parts = {name: ADAPTERS[name](each) for name, each in sections.items() if each is not None}
    if metrics is not None:
        parts["metrics"] = _metric_settings(metrics)
    if seed is not None:
        parts["seed"] = {"seed": seed}, {}
    if not parts:
        return given, {}
    settings = settings_of(given)
    twice = [name for name in settings if name.partition(".")[0] in parts and name != "data.planted"]
    if twice and not isinstance(given, Config):
        raise InputError(f"the config sets {twice[0]}, which an argument describes too; give it in one place")
    settings, objects = {name: v for name, v in settings.items() if name not in twice}, dict[str, Any]()
    for own_settings, own_objects in parts.values():
        settings, objects = settings | own_settings, objects | own_objects
    return settings, objects
