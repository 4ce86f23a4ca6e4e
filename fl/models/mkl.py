"""Multiple kernel learning: K = Σ a_j K_j. a is Dirichlet, so the total variance is the model's own."""

from typing import Literal

from jaxtyping import PRNGKeyArray

from fl.models.members import Ratios
from fl.models.weighted_sum import WeightedSum, WeightedSumSpec, weighted_sum


class MKL(WeightedSumSpec):
    """Multiple kernel learning: K = variance·Σ a_j K_j, with a ~ Dirichlet(concentration).

    It takes the `member`, `kernels`, `lengthscale_ratios` and `copies` of `Average`. Its members are exact
    kernels at five lengthscales, unless those say otherwise.

    Parameters
    ----------
    concentration
        Below 1 it favours few kernels.

    Examples
    --------
    >>> fl.models.MKL(kernels=["rbf", fl.kernels.Matern32(0.5)]).kernels
    ('rbf', 'matern32(lengthscale=0.5)')
    """

    member: Literal["rff", "bnn", "gp"] = "gp"
    lengthscale_ratios: Ratios = (0.25, 0.5, 1.0, 2.0, 4.0)

    def build(self, dim: int, key: PRNGKeyArray) -> WeightedSum:
        return weighted_sum(self, dim, key, power=1, dirichlet=True)
