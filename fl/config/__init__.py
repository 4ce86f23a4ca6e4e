"""Frozen, validated settings. Nothing here imports JAX, so `--help` answers at once."""

from fl.config.data import DataConfig
from fl.config.downstream import DownstreamConfig
from fl.config.inference import InferenceConfig
from fl.config.model import ModelConfig
from fl.config.run import Config, Seeds, resolve_model
from fl.options import Prior

__all__ = [
    "Config",
    "DataConfig",
    "DownstreamConfig",
    "InferenceConfig",
    "ModelConfig",
    "Prior",
    "Seeds",
    "resolve_model",
]
