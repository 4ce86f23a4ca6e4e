"""Random features: the hidden weights are drawn once from their prior and frozen."""

from jaxtyping import PRNGKeyArray

from fl.models.kernel_spec import ReadoutSpec
from fl.models.network import NetworkModel


class RFF(ReadoutSpec):
    """Random features: a `BNN` whose hidden weights are drawn once from their prior, and then frozen.

    With one layer of cosines these are random Fourier features, Φ = √(2·variance/M)·cos(xW/l + b). It takes
    the options of `BNN`. With nothing learned, its posterior is a closed form.

    Examples
    --------
    >>> x = np.linspace(-2, 2, 20)
    >>> posterior = fl.fit(fl.models.RFF(width=64, kernel="matern32"), x, np.sin(x), seed=1)
    >>> bool(abs(posterior.predict([1.0]).mean.item() - np.sin(1.0)) < 0.2)
    True
    """

    def build(self, dim: int, key: PRNGKeyArray) -> NetworkModel:
        return NetworkModel(self, dim, key, learned=False)
