"""fl shows what kernel a model learns.

Each public name is imported on first use, so that `import fl` loads neither JAX nor MLflow.
"""

from typing import TYPE_CHECKING

from fl import compat
from fl.lazy import lazy_names

if TYPE_CHECKING:
    from fl import data, finite_width, inference, kernels, likelihoods, models
    from fl.config import Config, DataConfig, DownstreamConfig, InferenceConfig, ModelConfig
    from fl.errors import FitWarning, InputError
    from fl.fitting import fit
    from fl.options import Prior
    from fl.runs.compare import compare
    from fl.runs.result import Result, load
    from fl.runs.training import run
    from fl.studies.calibration import Calibration, calibrate
    from fl.studies.study import Study
    from fl.studies.sweep import load_sweep, sweep

__all__ = [
    "Calibration",
    "Config",
    "DataConfig",
    "DownstreamConfig",
    "FitWarning",
    "InferenceConfig",
    "InputError",
    "ModelConfig",
    "Prior",
    "Result",
    "Study",
    "calibrate",
    "compare",
    "data",
    "finite_width",
    "fit",
    "inference",
    "kernels",
    "likelihoods",
    "load",
    "load_sweep",
    "models",
    "run",
    "sweep",
]

_HOMES = {
    **dict.fromkeys(("Config", "DataConfig", "DownstreamConfig", "InferenceConfig", "ModelConfig"), "config"),
    **{name: name for name in ("data", "finite_width", "inference", "kernels", "likelihoods", "models")},
    "Calibration": "studies.calibration",
    "FitWarning": "errors",
    "InputError": "errors",
    "Prior": "options",
    "Result": "runs.result",
    "Study": "studies.study",
    "calibrate": "studies.calibration",
    "compare": "runs.compare",
    "fit": "fitting",
    "load": "runs.result",
    "load_sweep": "studies.sweep",
    "run": "runs.training",
    "sweep": "studies.sweep",
}

__getattr__ = lazy_names(__name__, {name: f"fl.{home}" for name, home in _HOMES.items()})
compat.install()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
