"""Random features: the hidden weights are drawn once from their prior and frozen."""

from jaxtyping import PRNGKeyArray

from fl.config import ModelConfig
from fl.models.network import NetworkModel


def build(config: ModelConfig, dim: int, key: PRNGKeyArray) -> NetworkModel:
    return NetworkModel(config, dim, key, learned=False)
