"""f = Σ β_j f_j with independent members, so K = Σ β_j² K_j. β is normal or Dirichlet."""

from jaxtyping import PRNGKeyArray

from fl.config import ModelConfig
from fl.models.weighted_sum import WeightedSum, weighted_sum


def build(config: ModelConfig, dim: int, key: PRNGKeyArray) -> WeightedSum:
    return weighted_sum(config, dim, key, power=2)
