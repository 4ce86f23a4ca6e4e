"""fl shows what kernel a model learns.

Each public name is imported on first use, so that `import fl` loads neither JAX nor MLflow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fl.config import Config, DataConfig, DownstreamConfig, InferenceConfig, ModelConfig, Prior
    from fl.errors import InputError
    from fl.runs.compare import compare
    from fl.runs.result import Result, load
    from fl.runs.training import run
    from fl.studies.study import Study
    from fl.studies.sweep import load_sweep, sweep

__all__ = [
    "Config",
    "DataConfig",
    "DownstreamConfig",
    "InferenceConfig",
    "InputError",
    "ModelConfig",
    "Prior",
    "Result",
    "Study",
    "compare",
    "load",
    "load_sweep",
    "run",
    "sweep",
]

_HOMES = {
    "InputError": "errors",
    "Result": "runs.result",
    "compare": "runs.compare",
    "load": "runs.result",
    "run": "runs.training",
    "Study": "studies.study",
    "load_sweep": "studies.sweep",
    "sweep": "studies.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fl.{_HOMES.get(name, 'config')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
