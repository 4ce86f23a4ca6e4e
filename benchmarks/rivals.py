"""A constant, ridge regression and an ARD Matérn GP, written without fl. They take standardised rows."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.optimize import OptimizeResult, minimize
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import euclidean_distances

STARTS = ((1.0, 0.3), (4.0, 0.1), (0.25, 0.1), (0.05, 0.1))
"""The GP's lengthscale, over the root of the number of inputs, and its noise."""


def _matern(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Matérn-5/2 of scaled inputs, and −2 times its derivative in the squared distance."""
    r = np.sqrt(5) * euclidean_distances(a, b)
    decay = np.exp(-r)
    return (1 + r + r * r / 3) * decay, 5 / 3 * (1 + r) * decay


def matern_loss(logs: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """−log evidence, but for a constant, and its gradient in the log variance, log σ² and log l."""
    (variance, noise), a = np.exp(np.minimum(logs[:2], 50)), x / np.exp(logs[2:])
    gram, slope = _matern(a, a)
    lower, failed = lapack.dpotrf(variance * gram + noise * np.eye(len(x)), lower=True)
    if failed:
        return 1e10, np.zeros_like(logs)
    inverse = lapack.dpotri(lower, lower=True)[0]
    inverse += np.tril(inverse, -1).T
    alpha = inverse @ y
    pull = (inverse - np.outer(alpha, alpha)) / 2
    weights = variance * pull * slope
    in_lengths = 2 * (weights.sum(1) @ a**2 - ((weights @ a) * a).sum(0))
    gradient = np.r_[variance * (pull * gram).sum(), noise * np.trace(pull), in_lengths]
    return y @ alpha / 2 + np.log(np.diag(lower)).sum(), gradient


def matern_gp(x: np.ndarray, y: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The mean under the hyperparameters of greatest evidence from four starts.

    Beyond 400 rows, each start gets 60 gradients and the best then goes on until it has converged.
    """
    dim = x.shape[1]
    # With every bound finite, L-BFGS-B's first step would be the whole gradient.
    bounds = [(-12, 12), (-16, None)] + [(-7, 10)] * dim

    def fit(logs: np.ndarray, gradients: int) -> OptimizeResult:
        options = {"maxfun": gradients, "ftol": 1e-6}
        return minimize(matern_loss, logs, (x, y), "L-BFGS-B", True, bounds=bounds, options=options)

    starts = (np.log(np.r_[1, noise**2, np.full(dim, length * dim**0.5)]) for length, noise in STARTS)
    best = min((fit(start, 60 if len(x) > 400 else 300) for start in starts), key=lambda found: found.fun)
    logs = fit(best.x, 1000).x
    (variance, noise), lengths = np.exp(logs[:2]), np.exp(logs[2:])
    a = x / lengths
    alpha = cho_solve(cho_factor(variance * _matern(a, a)[0] + noise * np.eye(len(x))), y)
    return variance * _matern(at / lengths, a)[0] @ alpha


def predictions(x: np.ndarray, y: np.ndarray, at: np.ndarray) -> dict[str, np.ndarray]:
    ridge = RidgeCV(np.logspace(-8, 6, 57)).fit(x, y)
    return {"constant": np.full(len(at), y.mean()), "ridge": ridge.predict(at), "gp": matern_gp(x, y, at)}
