"""The null models: a network keeps its limit kernel, or only rescales it."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from fl.finite_width.scaled_gp import ScaledGP
from fl.finite_width.setting import Gram, Points, Rows, Setting
from fl.finite_width.theory import Theory
from fl.inference import Prediction
from fl.models import Model
from fl.models.spec import ModelSpec


class InfiniteWidth(Theory):
    scale = 1.0

    def __init__(self, setting: Setting) -> None:
        self.setting, self.gp = setting, ScaledGP(setting)
        self.metrics = {"log_marginal_likelihood": self.gp.log_evidence(np.ones(1)).item()}

    def _gram(self, x: Rows, z: Points, layer: int) -> Gram:
        return self.scale * self.setting.limit(x, z, layer)

    def _predict(self, at: Points) -> Prediction:
        return self.gp.predict(at, np.array([self.scale]), np.ones(1))


class KernelRescaling(InfiniteWidth):
    def __init__(self, setting: Setting) -> None:
        setting.require_one_layer("kernel rescaling")
        super().__init__(setting)
        (width,) = setting.widths

        def action(log_scales: np.ndarray) -> np.ndarray:
            return np.expm1(log_scales) - log_scales - 2 * self.gp.log_evidence(np.exp(log_scales)) / width

        # There may be several minima. At each, 1/(1 + tr B⁻¹K/M) ≤ Q ≤ 1 + yᵀB⁻¹y/M.
        bounds = -np.log1p(self.gp.values.sum() / width), np.log1p((self.gp.targets**2).sum() / width)
        grid, step = np.linspace(*bounds, 201, retstep=True)
        near = grid[np.argmin(action(grid))] + np.array([-step, step])
        best = minimize_scalar(lambda u: action(np.array([u])).item(), bounds=near, options={"xatol": 1e-9})
        self.scale = float(np.exp(best.x))
        self.metrics = {"scale": self.scale}


def infinite_width(model: ModelSpec | Model, x: ArrayLike, y: ArrayLike) -> Theory:
    """The GP with a network's limit kernel, which the data do not move: the baseline of the other theories.

    Its `metrics` hold `log_marginal_likelihood`. Under mean-field scaling the kernel keeps its factor 1/M.

    Parameters
    ----------
    model
        A `BNN` of any depth, with no learned hyperparameter.
    x, y
        The training rows, as for `fl.fit`, with one target.

    Examples
    --------
    >>> model = fl.models.BNN(depth=2, activation="relu", bias_scale=0, lengthscale=1.0)
    >>> fl.finite_width.infinite_width(model, [1.0], [5.0]).gram([2.0], layer=0).round(3).tolist()
    [[4.0]]
    """
    return InfiniteWidth(Setting.of(model, x, y))


def kernel_rescaling(model: ModelSpec | Model, x: ArrayLike, y: ArrayLike) -> Theory:
    """The null model in which a network only rescales its limit kernel K (Pacelli et al., 2023).

    It is the GP of QK, where Q minimises Q − log Q + [log det(QK + σ²I) + yᵀ(QK + σ²I)⁻¹y]/M. That is meant
    for many rows and units in a fixed ratio. Its `gram` is QK, and its `metrics` hold Q as `scale`.

    Parameters
    ----------
    model
        A `BNN` with one hidden layer and no learned hyperparameter.
    x, y
        The training rows, as for `fl.fit`, with one target.

    Examples
    --------
    >>> theory = fl.finite_width.kernel_rescaling(fl.models.BNN(width=4, noise=1e-3), [0.0], [6.0])
    >>> round(theory.metrics["scale"], 2)  # The root of 4(Q − 1) + 1 = 36/Q.
    3.4
    """
    return KernelRescaling(Setting.of(model, x, y))
