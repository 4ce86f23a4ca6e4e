"""f = Σ β_j f_j with independent members, so K = Σ β_j² K_j. β is normal or Dirichlet."""

from typing import Literal

from jaxtyping import PRNGKeyArray

from fl.errors import InputError
from fl.models.weighted_sum import WeightedSum, WeightedSumSpec, weighted_sum


class Mixture(WeightedSumSpec):
    """A mixture, f = Σ β_j f_j with independent members, so that K = Σ β_j² K_j.

    It takes the `member`, `kernels`, `lengthscale_ratios` and `copies` of `Average`, and a member may also
    be a `bnn`.

    Parameters
    ----------
    beta
        The prior of β: `dirichlet`, or standard `normal`.
    concentration
        Of the Dirichlet. Below 1 it favours few members.

    Examples
    --------
    >>> fl.models.Mixture(width=100, beta="normal").lengthscale_ratios
    (0.5, 1.0, 2.0)
    """

    beta: Literal["dirichlet", "normal"] = "dirichlet"

    def build(self, dim: int, key: PRNGKeyArray) -> WeightedSum:
        if self.beta == "normal" and "concentration" in self.given():
            raise InputError("`model.concentration` belongs to `model.beta='dirichlet'`; leave it out")
        return weighted_sum(self, dim, key, power=2, dirichlet=self.beta == "dirichlet")
