"""The first order in 1/M, for one hidden layer.

The Gram is K + δ, where δ is a mean over M independent units of φφᵀ − K. Each quantity is expanded to the
second order in δ, and averaged under the prior times the evidence.
"""

import numpy as np
from numpy.typing import ArrayLike

from fl.finite_width.setting import Gram, Points, Rows, Setting
from fl.finite_width.theory import Theory
from fl.finite_width.units import USUAL_NODES, UnitNodes, effective_nodes, require_enough
from fl.inference import Prediction
from fl.models import Model
from fl.models.spec import ModelSpec


class FirstOrder(Theory):
    def __init__(self, setting: Setting, nodes: int = USUAL_NODES, seed: int = 0) -> None:
        setting.require_one_layer("the first order in 1/width")
        self.setting, self.nodes, self.width = setting, UnitNodes(setting, nodes, seed), setting.widths[0]
        phi, prior = self.nodes.train, self.nodes.prior
        covariance = setting.train_gram + setting.background
        self.whiten = np.linalg.inv(np.linalg.cholesky(covariance)).T
        """W, with C⁻¹ = WWᵀ."""
        white_y, self.white = setting.y @ self.whiten, phi @ self.whiten
        self.alpha = self.whiten @ white_y
        self.fit, self.leverage = phi @ self.alpha, (self.white**2).sum(1)
        """φᵀα and φᵀC⁻¹φ, for each node."""
        tilt = (self.fit**2 - self.leverage) / (2 * self.width)
        self.tilt = tilt - prior @ tilt

        white_gram = self.whiten.T @ setting.train_gram @ self.whiten
        self.white_mean = white_gram @ white_y
        """WᵀKα."""
        limit = -0.5 * (white_y @ white_y + np.linalg.slogdet(2 * np.pi * covariance)[1])
        # E[tr(C⁻¹δC⁻¹δ)]/4 − E[αᵀδC⁻¹δα]/2, times M.
        curvature = (prior @ self.leverage**2 - (white_gram**2).sum()) / 4
        curvature -= (prior @ (self.fit**2 * self.leverage) - self.white_mean @ self.white_mean) / 2
        spread = prior @ self.tilt**2
        self.metrics = {
            "log_marginal_likelihood": float(limit + self.width * spread / 2 + curvature / self.width),
            "tilt": float(np.sqrt(spread)),
            "effective_nodes": effective_nodes(prior, prior * self.tilt),
        }
        require_enough(self.metrics["effective_nodes"], nodes)

    def _gram(self, x: Rows, z: Points, layer: int) -> Gram:
        return self.nodes.gram(x, z, self.nodes.prior * (1 + self.tilt))

    def _predict(self, at: Points) -> Prediction:
        """ψ is the part of a unit's feature at a new point that the limit GP does not infer from the rows."""
        setting, prior, width = self.setting, self.nodes.prior, self.width
        cross = setting.limit(at, setting.x) + setting.bias
        white_cross = cross @ self.whiten
        mean = cross @ self.alpha
        variance = setting.limit_variances(at) + setting.bias - (white_cross**2).sum(1)
        # E[ψφᵀ], which is k − (k + bias)C⁻¹K, written so that nothing cancels.
        moment = white_cross @ self.whiten.T @ setting.background - setting.bias
        white_moment = moment @ self.whiten
        mean += white_moment @ self.white_mean / width
        variance += ((white_moment**2).sum(1) - (moment @ self.alpha) ** 2) / width
        for block, features in self.nodes.blocks(at):
            psi = features - self.white @ white_cross[block].T
            mean[block] += prior * self.fit * (self.tilt - self.leverage / width) @ psi
            variance[block] += prior * (self.tilt + (self.fit**2 - self.leverage) / width) @ psi**2
        return Prediction.normal(mean[:, None], np.maximum(variance, 0), setting.noise)


def first_order(
    model: ModelSpec | Model, x: ArrayLike, y: ArrayLike, nodes: int = USUAL_NODES, seed: int = 0
) -> Theory:
    """The posterior of one hidden layer of M units, to the first order in 1/M.

    Let φ be a unit's feature at the rows, C = E[φφᵀ] + σ²I and α = C⁻¹y. The law of a unit is its prior times
    1 + t − E[t], where t = ((φᵀα)² − φᵀC⁻¹φ)/2M. The mean and variance of f and the marginal likelihood are
    corrected to the same order, and a negative variance is raised to 0.

    Its `metrics` are `log_marginal_likelihood`, `effective_nodes`, and `tilt`, the prior sd of t. The
    expansion needs a tilt well below 1, and fails when a few units carry the fit.

    Parameters
    ----------
    model
        A `BNN` with one hidden layer and no learned hyperparameter.
    x, y
        The training rows, as for `fl.fit`, with one target.
    nodes
        The number of units that stand for the prior in the integrals: a power of 2.
    seed
        It scrambles the nodes. The results of two seeds differ by about their numerical error.

    Examples
    --------
    >>> model = fl.models.BNN(width=100, activation="linear", bias_scale=0, lengthscale=1.0, noise=1e-3)
    >>> fl.finite_width.first_order(model, [1.0], [3.0]).gram([1.0]).round(2).tolist()  # 1 + (y² − 1)/M
    [[1.08]]
    """
    return FirstOrder(Setting.of(model, x, y), nodes, seed)
