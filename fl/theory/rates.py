"""Learning curves at large n: the law for Matérn kernels with its constants, and the known rates."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import beta, gammaln

from fl.errors import InputError


class Matern(NamedTuple):
    """A Matérn kernel of unit variance; RBF when ν is infinite."""

    smoothness: float
    lengthscale: float

    def periodic(self, length: float = 1.0, modes: int = 200_000) -> Float[np.ndarray, " modes"]:
        """Its eigenvalues when wrapped onto a circle of this length, with uniform inputs."""
        nu, ratio = self.smoothness, self.lengthscale / length
        square = (2 * np.pi * ratio * ((np.arange(modes) + 1) // 2)) ** 2
        if np.isinf(nu):
            return ratio * np.sqrt(2 * np.pi) * np.exp(-square / 2)
        return ratio / np.sqrt(2 * nu) * _height(nu) * (1 + square / (2 * nu)) ** -(nu + 0.5)

    def tail(self, length: float) -> tuple[float, float]:
        """A and r, where the eigenvalues of the frequencies ±k tend to A·k^−r, and r = 1 + 2ν."""
        nu, ratio = self.smoothness, self.lengthscale / length
        return _height(nu) * (2 * nu / ratio**2) ** nu / (2 * np.pi) ** (2 * nu + 1), 2 * nu + 1


def _height(nu: float) -> float:
    return float(2 * np.sqrt(np.pi) * np.exp(gammaln(nu + 0.5) - gammaln(nu)))


def asymptotic_terms(
    student: Matern, teacher: Matern, rows: int | float, noise: float, length: float = 1.0
) -> tuple[float, float]:
    """The two terms of the error at large n, for uniform inputs on an interval of this length.

    With h = σ²/n, the student has learned the frequencies below k = (A/h)^(1/r). The noise in those costs
    C₁(nl/σ²)^(−(r−1)/r), and the teacher's power beyond them C₂(l/l⋆)^(r⋆−1)(nl/σ²)^(−(r⋆−1)/r). The second
    is of higher order than the first, and is given as zero, when r⋆ ≥ 2r + 1.
    """
    if np.isinf(student.smoothness):
        raise InputError("an RBF student has no power law; see `decay_rate`")
    (height, r), h = student.tail(length), noise**2 / rows
    edge = (height / h) ** (1 / r)
    # Both sums become ∫ u^(a−1)/(1 + u^r)² du = B(a/r, 2 − a/r)/r over u = k/edge.
    noisy = 2 * h * edge * beta(1 / r, 2 - 1 / r) / r
    if teacher.smoothness >= r:
        return float(noisy), 0.0
    true_height, true_r = teacher.tail(length)
    missed = 2 * true_height * edge ** (1 - true_r) * beta(2 - (true_r - 1) / r, (true_r - 1) / r) / r
    return float(noisy), float(missed)


class Rate(NamedTuple):
    """A decay as n^−power·(log n)^−logarithm."""

    power: float
    logarithm: float = 0.0


def decay_rate(student: Matern, teacher: Matern, dim: int = 1) -> Rate:
    """How the error falls with noisy data. Between two RBF kernels it holds up to logarithms."""
    nu, true_nu = student.smoothness, teacher.smoothness
    if np.isfinite(nu):
        return Rate(2 * min(nu, true_nu) / (2 * nu + dim))
    if np.isfinite(true_nu):
        return Rate(0.0, true_nu)
    return Rate(min((teacher.lengthscale / student.lengthscale) ** 2, 1.0))


def contraction_rate(smoothness: float, regularity: float, dim: int = 1) -> Rate:
    """Van der Vaart and van Zanten's bound on the squared risk, for a fixed function of regularity β.

    It is n^(−2 min(ν, β)/(2ν + d)) under a Matérn-ν prior, and (log n)^−(β − d/2) under an RBF prior.
    """
    if not min(smoothness, regularity) > dim / 2:
        raise InputError(f"these rates hold only for a smoothness and regularity above d/2 = {dim / 2:g}")
    if np.isinf(smoothness):
        return Rate(0.0, regularity - dim / 2)
    return Rate(2 * min(smoothness, regularity) / (2 * smoothness + dim))
