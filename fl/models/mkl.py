"""Multiple kernel learning: K = Σ a_j K_j. a is Dirichlet, so the total variance is the model's own."""

from jaxtyping import PRNGKeyArray

from fl.config import ModelConfig
from fl.models.weighted_sum import WeightedSum, weighted_sum


def build(config: ModelConfig, dim: int, key: PRNGKeyArray) -> WeightedSum:
    return weighted_sum(config, dim, key, power=1)
