"""The law of one hidden unit in the field of all the others, each of which has that same law."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.special import logsumexp, softmax

from fl.errors import InputError
from fl.finite_width.setting import Gram, Points, Rows, Setting
from fl.finite_width.theory import Theory
from fl.finite_width.units import USUAL_NODES, PerNode, UnitNodes, effective_nodes, require_enough
from fl.inference import Prediction
from fl.models import Model
from fl.models.spec import ModelSpec

PerRow = Float[np.ndarray, " rows"]
Square = Float[np.ndarray, "rows rows"]

MOST_ITERATIONS, MOST_NEWTON_STEPS = 200, 50
TOLERANCE = 2e-4
"""Of the mean change in log g over an iteration."""
ROUGH_TOLERANCE = 2e-2
"""That of a law which only shows where the nodes should go, and of the law's change in a Newton step."""
MOST_MOVES, GOOD_SHARE = 6, 0.05
"""The nodes move towards the law, until this share of them is effective."""


class SelfConsistent(Theory):
    """Plain iteration diverges where the law is far from the prior. But for a given g, Cα = y marks the
    maximum of a concave function, so each iteration finds α by Newton's method, and then updates g."""

    def __init__(self, setting: Setting, nodes: int = USUAL_NODES, seed: int = 0) -> None:
        setting.require_one_layer("the self-consistent law of a unit")
        self.setting, self.nodes, self.width = setting, UnitNodes(setting, nodes, seed), setting.widths[0]
        self.alpha = np.zeros(len(setting.x))
        self._update_covariance(self.nodes.prior)
        self._settle(ROUGH_TOLERANCE)
        for _ in range(MOST_MOVES):
            if effective_nodes(self.law, self._shares_of_fit()) > GOOD_SHARE * nodes:
                break
            self.nodes.move_towards(0.2 * self.law + 0.8 * self._shares_of_fit())
            self._settle(ROUGH_TOLERANCE)
        settled = self._settle(TOLERANCE)
        self.metrics = {"effective_nodes": effective_nodes(self.law, self._shares_of_fit())}
        require_enough(self.metrics["effective_nodes"], nodes)
        if not settled:
            raise InputError(
                f"the law of a unit did not settle in {MOST_ITERATIONS} iterations; raise `model.width` or "
                "`model.noise`"
            )

    def _settle(self, tolerance: float) -> bool:
        following = self._next_g()
        for _ in range(MOST_ITERATIONS):
            self.g = following
            solved = self._solve_alpha()
            self._update_covariance(self.law / self.g)
            following = self._next_g()
            if solved and self.law @ np.abs(np.log(following / self.g)) < tolerance:
                return True
        return False

    def _update_covariance(self, weights: PerNode) -> None:
        """It is held as W, with C⁻¹ = WWᵀ."""
        self.whiten = np.linalg.inv(np.linalg.cholesky(self._outer(weights) + self.setting.background)).T

    def _next_g(self) -> PerNode:
        return 1 + ((self.nodes.train @ self.whiten) ** 2).sum(1) / self.width

    def _solve_alpha(self) -> bool:
        self.law = softmax(self._log_law(self.alpha, self.g))
        for _ in range(MOST_NEWTON_STEPS):
            self.alpha, is_whole = self._newton_step(self.alpha, self.g)
            before, self.law = self.law, softmax(self._log_law(self.alpha, self.g))
            if is_whole and np.abs(self.law - before).sum() < ROUGH_TOLERANCE:
                return True
        return False

    def _shares_of_fit(self) -> PerNode:
        """Of the squared mean readout, which a few units may hold even if the law is broad."""
        squares = self.law * (self.nodes.train @ self.alpha / self.g) ** 2
        return squares / squares.sum() if squares.any() else self.law

    def _log_law(self, alpha: PerRow, g: PerNode) -> PerNode:
        """Unnormalised."""
        return self.nodes.log_prior - np.log(g) / 2 + (self.nodes.train @ alpha) ** 2 / (2 * self.width * g)

    def _outer(self, weights: PerNode) -> Square:
        """The weighted sum of φφᵀ."""
        scaled = np.sqrt(weights)[:, None] * self.nodes.train
        return scaled.T @ scaled

    def _newton_step(self, alpha: PerRow, g: PerNode) -> tuple[PerRow, bool]:
        """Up yᵀα − ½αᵀBα − M·log Z(α), where Z normalises the law; and whether the whole step was taken."""
        y, background, phi = self.setting.y, self.setting.background, self.nodes.train

        def objective(at: PerRow) -> float:
            return y @ at - at @ background @ at / 2 - self.width * logsumexp(self._log_law(at, g))

        law, readout = softmax(self._log_law(alpha, g)), phi @ alpha / g
        fitted = law * readout @ phi
        gradient = y - background @ alpha - fitted
        curvature = (
            self._outer(law * (1 / g + readout**2 / self.width)) - np.outer(fitted, fitted) / self.width
        )
        step, start = np.linalg.solve(curvature + background, gradient), objective(alpha)
        rounding = 1e-12 * (self.width + abs(start))
        for length in 0.5 ** np.arange(40):
            if objective(alpha + length * step) >= start + 0.1 * length * gradient @ step - rounding:
                break
        return alpha + length * step, bool(length == 1)

    def _gram(self, x: Rows, z: Points, layer: int) -> Gram:
        return self.nodes.gram(x, z, self.law)

    def _predict(self, at: Points) -> Prediction:
        setting, weights = self.setting, self.law / self.g
        mean, variance = np.empty(len(at)), np.empty(len(at))
        for block, features in self.nodes.blocks(at):
            cross = (weights * features.T) @ self.nodes.train + setting.bias
            mean[block] = cross @ self.alpha
            variance[block] = weights @ features**2 + setting.bias - ((cross @ self.whiten) ** 2).sum(1)
        return Prediction.normal(mean[:, None], np.maximum(variance, 0), setting.noise)


def self_consistent(
    model: ModelSpec | Model, x: ArrayLike, y: ArrayLike, nodes: int = USUAL_NODES, seed: int = 0
) -> Theory:
    """The self-consistent law of a unit, in one hidden layer of M units.

    Let φ be a unit's feature at the rows. Its law is proportional to prior × g^−½·exp((φᵀα)²/2Mg), where
    g = 1 + φᵀC⁻¹φ/M, α = C⁻¹y, and C = E[φφᵀ/g] + σ²I under that same law. The Gram is E[φφᵀ], and the
    predictions are those of the GP of E[φφᵀ/g]. It is a heuristic, which holds up where units move far from
    their prior, as under mean-field scaling.

    Its `metrics` hold `effective_nodes`. It is refused if the law rests on too few nodes, or does not settle.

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
    >>> x = np.linspace(-2, 2, 20)
    >>> theory = fl.finite_width.self_consistent(fl.models.BNN(width=32, lengthscale=1.0), x, np.sin(4 * x))
    >>> bool(abs(theory.predict([0.5]).mean.item() - np.sin(2.0)) < 0.05)
    True
    """
    return SelfConsistent(Setting.of(model, x, y), nodes, seed)
