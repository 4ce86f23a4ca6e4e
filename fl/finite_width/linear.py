"""The exact posterior of a deep linear network."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from fl.errors import InputError
from fl.finite_width.scaled_gp import ScaledGP, Scales
from fl.finite_width.setting import Gram, Points, Rows, Setting
from fl.finite_width.theory import Theory
from fl.inference import Prediction
from fl.models import Model
from fl.models.spec import ModelSpec
from fl.theory.gamma_products import GammaProduct


class DeepLinear(Theory):
    def __init__(self, setting: Setting) -> None:
        first = setting.model.network.layers[0]
        if first.activation != "linear" or first.bias_scale.get_value() != 0:
            raise InputError(
                "the deep linear formula needs linear units without biases; set `model.activation` to linear "
                "and `model.bias_scale` to 0"
            )
        self.setting, self.gp = setting, ScaledGP(setting)
        self._quadratures: dict[int, tuple[Scales, Scales]] = {}
        self.scales, log_masses = self._quadrature(0)
        evidence = float(logsumexp(log_masses))
        self.weights = np.exp(log_masses - evidence)
        self.metrics = {"log_marginal_likelihood": evidence, "scale": float(self.weights @ self.scales)}

    def _predict(self, at: Points) -> Prediction:
        return self.gp.predict(at, self.scales, self.weights)

    def _gram(self, x: Rows, z: Points, layer: int) -> Gram:
        """The recursion runs in the last layer's units, in which every layer has the same prior mean."""
        setting, depth = self.setting, len(self.setting.widths)
        gram = setting.limit(x, z)
        for index, width in enumerate(setting.widths[: layer + 1]):
            scales, log_masses = self._quadrature(index)
            weights = np.exp(log_masses - self.metrics["log_marginal_likelihood"])
            gram = (1 - 1 / width) * gram + self.gp.second_moment(x, z, scales, weights) / width
        if layer == depth - 1:
            return gram
        weight_scale = float(setting.model.network.layers[0].weight_scale.get_value())
        return gram / (setting.variance * weight_scale ** (2 * (depth - 1 - layer)))

    def _quadrature(self, below: int) -> tuple[Scales, Scales]:
        """Values of s, and the log masses of E[p(y | s) × the product of c over the first `below` layers].

        ffᵀ/(cₗ⋯c_L) is ffᵀ/s times that product, and a factor c raises the shape of c's gamma law by 1.
        """
        if below not in self._quadratures:
            halves = np.array(self.setting.widths) / 2
            law = GammaProduct(halves + (np.arange(len(halves)) < below), halves)
            try:
                self._quadratures[below] = law.quadrature(self.gp.log_evidence)
            except OverflowError as error:
                raise InputError(f"in this network {error}; lower `model.depth`, or rescale y") from None
        return self._quadratures[below]


def deep_linear(model: ModelSpec | Model, x: ArrayLike, y: ArrayLike) -> Theory:
    """The exact posterior of a linear network without biases, at any depth and widths.

    Let cₗ ~ χ²(Mₗ)/Mₗ for each hidden layer, and let s be their product. Given s, f is a GP with s times the
    limit kernel, so p(y) and the predictions are integrals over s, which are done by quadrature. At unit
    scales, the layers' mean Grams follow E[Kₗ | y] = (1 − 1/Mₗ)·E[Kₗ₋₁ | y] + E[ffᵀ/(cₗ⋯c_L) | y]/Mₗ.

    Its `metrics` are `log_marginal_likelihood`, and `scale`, the posterior mean of s.

    Parameters
    ----------
    model
        A `BNN` with `activation="linear"`, `bias_scale=0` and no learned hyperparameter.
    x, y
        The training rows, as for `fl.fit`, with one target.

    Examples
    --------
    >>> model = fl.models.BNN(width=3, depth=2, activation="linear", bias_scale=0, lengthscale=1.0)
    >>> theory = fl.finite_width.deep_linear(model, [1.0, 2.0], [3.0, 6.0])
    >>> [theory.gram([1.0], layer=layer).round(2).item() for layer in (0, 1)]
    [1.91, 3.33]
    """
    return DeepLinear(Setting.of(model, x, y))
