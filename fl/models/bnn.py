"""The Bayesian neural network: every hidden weight is part of θ."""

from jaxtyping import PRNGKeyArray

from fl.models.kernel_spec import ReadoutSpec
from fl.models.network import NetworkModel


class BNN(ReadoutSpec):
    """A Bayesian neural network, whose kernel is K = ΦΦᵀ for its last hidden layer Φ.

    From h = x/l, each layer of M units computes h′ = activation(σ_w·hW + σ_b·b)/√M, with W and b standard
    normal. Φ is √variance times the last layer, and f = Φv with v ~ N(0, I). It also takes the options of
    `ModelSpec`.

    Parameters
    ----------
    width
        M, for every layer; or a tuple with each layer's.
    depth
        The number of hidden layers.
    activation
        `cos`, `relu`, `tanh`, `erf` or `linear`. A `cos` unit is √2·cos(σ_w·hw + b), with a uniform phase b.
    kernel
        For cosine units, the prior mean kernel of the first layer, which sets the law of its frequencies:
        `rbf`, `matern12`, `matern32`, `matern52` or `matern`.
    smoothness
        ν of `matern`.
    lengthscale
        l; 0.5 unless given.
    variance
        The factor on K.
    ard
        Give a learned lengthscale an entry for each input.
    weight_scale
        σ_w; √2 for `relu` and otherwise 1, unless given.
    bias_scale
        σ_b, which may be 0.
    scaling
        `standard` unless given. `mean-field` divides Φ by a further √M, for the last layer's M, so it is the
        standard network with variance/M in place of `variance`. It leaves the noise as it is.

    Examples
    --------
    >>> model = fl.models.BNN(width=(32, 16), activation="tanh", noise=0.1, learn="lengthscale")
    >>> model.depth
    2
    """

    def build(self, dim: int, key: PRNGKeyArray) -> NetworkModel:
        return NetworkModel(self, dim, key, learned=True)
