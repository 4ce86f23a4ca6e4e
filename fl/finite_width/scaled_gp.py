"""The GPs whose kernel is s times a network's limit kernel K, for any number of scales s at once."""

import numpy as np
from jaxtyping import Float
from scipy.linalg import eigh

from fl.finite_width.setting import Gram, Points, Rows, Setting
from fl.inference import Prediction

Scales = Float[np.ndarray, " scales"]


class ScaledGP:
    """y has the covariance C = sK + B. With VᵀBV = I and VᵀKV = diag λ, C⁻¹ = V·diag(1/(1 + sλ))·Vᵀ."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        values, self.vectors = eigh(setting.train_gram, setting.background)
        # A large s must not magnify the rounding errors in the null space of K.
        rounding = 8 * np.finfo(float).eps * np.trace(setting.train_gram) / setting.noise**2
        self.values = np.where(values > rounding, values, 0.0)
        self.targets = self.vectors.T @ setting.y
        self.constant = np.linalg.slogdet(2 * np.pi * setting.background)[1]

    def log_evidence(self, scales: Scales) -> Scales:
        """log N(y; 0, C)."""
        shrink = self._shrink(scales)
        return -0.5 * (self.constant - np.log(shrink).sum(1) + shrink @ self.targets**2)

    def predict(self, at: Points, scales: Scales, weights: Scales) -> Prediction:
        """The mixture of these GPs."""
        setting, shrink, s = self.setting, self._shrink(scales), scales[:, None]
        cross, ones = self._cross(at), setting.bias * self.vectors.sum(0)
        solved = shrink * self.targets
        means = s * (solved @ cross.T) + (solved @ ones)[:, None]
        explained = s**2 * (shrink @ cross.T**2) + 2 * s * (shrink * ones @ cross.T)
        variances = s * setting.limit_variances(at) - explained + (setting.bias - shrink @ ones**2)[:, None]
        noises = np.full((len(scales), 1), setting.noise)
        return Prediction(weights, means[..., None], np.maximum(variances, 0)[..., None], noises)

    def second_moment(self, x: Rows, z: Points, scales: Scales, weights: Scales) -> Gram:
        """The weighted sum over s of E[f(x)·f(z) | y, s]/s, where f is without the output bias.

        With α = C⁻¹y, each term is K(x, z) + s·K(x, X)(ααᵀ − C⁻¹)K(X, z).
        """
        shrink, scaled = self._shrink(scales), weights * scales
        solved = shrink * self.targets
        middle = (scaled * solved.T) @ solved - np.diag(scaled @ shrink)
        return weights.sum() * self.setting.limit(x, z) + self._cross(x) @ middle @ self._cross(z).T

    def _shrink(self, scales: Scales) -> Float[np.ndarray, "scales rows"]:
        return 1 / (1 + np.outer(scales, self.values))

    def _cross(self, at: Points) -> Float[np.ndarray, "points rows"]:
        return self.setting.limit(at, self.setting.x) @ self.vectors * (self.values > 0)
