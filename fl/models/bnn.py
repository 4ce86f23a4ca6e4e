"""The Bayesian neural network: every hidden weight is part of θ."""

from jaxtyping import PRNGKeyArray

from fl.config import ModelConfig
from fl.models.network import NetworkModel


def build(config: ModelConfig, dim: int, key: PRNGKeyArray) -> NetworkModel:
    return NetworkModel(config, dim, key, learned=True)
