"""How fast a GP learns a function drawn from another GP. Stars mark the teacher.

The error is the mean squared error of the posterior mean, averaged over functions, inputs and noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float

from fl.errors import InputError

Covariance = Callable[[np.ndarray, np.ndarray], object]
"""A kernel: the Gram matrix of two sets of rows."""


class Spectra(NamedTuple):
    """The student's eigenvalues Λ, and the teacher's power Λ⋆ along each of the same eigenfunctions."""

    student: Float[np.ndarray, " modes"]
    teacher: Float[np.ndarray, " modes"]

    @classmethod
    def of_grams(cls, student: Float[np.ndarray, "n n"], teacher: Float[np.ndarray, "n n"]) -> "Spectra":
        """From Grams at equally weighted points that stand for the inputs' distribution."""
        values, vectors = scipy.linalg.eigh(student, driver="evd")
        powers = (teacher @ vectors * vectors).sum(0)
        return cls(np.maximum(values, 0)[::-1] / len(values), np.maximum(powers, 0)[::-1] / len(values))

    def threshold(self, rows: int | float, noise: float) -> tuple[float, float]:
        """h, the eigenvalue below which modes are not yet learned, and γ, the share of rows they take up.

        They solve nh = σ² + Σ Λh/(Λ + h) and γ = Σ Λ²/(Λ + h)²/n.
        """
        values = self.student
        if not noise > 0:
            raise InputError("the predicted learning curve needs a student with some noise")
        # nh − σ² − Σ Λh/(Λ + h) is convex with the slope n(1 − γ), so Newton's steps fall to its root.
        h, last = float(noise**2 + values.sum()) / rows, np.inf
        while h < last:
            shares = values / (values + h)
            last, h = h, float((noise**2 + values @ (h / (values + h)) ** 2) / (rows - shares @ shares))
        return h, float(((values / (values + h)) ** 2).sum() / rows)

    def error(self, rows: int | float, noise: float, student_noise: float | None = None) -> float:
        """[Σ Λ⋆h²/(Λ + h)² + σ⋆²γ]/(1 − γ), for a noise of this sd. The student assumes it unless told."""
        if rows == 0:
            return float(self.teacher.sum())
        h, gamma = self.threshold(rows, noise if student_noise is None else student_noise)
        return float((self.teacher @ (h / (self.student + h)) ** 2 + noise**2 * gamma) / (1 - gamma))


def quadrature(count: int, dim: int) -> Float[np.ndarray, "count dim"]:
    """A Sobol' set in the open unit cube, which in one dimension is the midpoint rule."""
    if dim == 1 and count.bit_count() == 1:  # These runs are spared the import of SciPy's statistics.
        return (np.arange(count)[:, None] + 0.5) / count
    from scipy.stats import qmc

    return qmc.Sobol(dim, scramble=False).random(count) + 0.5 / count


def expected_error(
    student: Covariance,
    teacher: Covariance,
    x: Float[np.ndarray, "rows dim"],
    test: Float[np.ndarray, "test dim"],
    noise: float,
    student_noise: float | None = None,
) -> float:
    """The exact error given these training inputs. Its mean over draws of them is the simulated curve."""
    rows, both = len(x), np.vstack([x, test])
    own, true = np.asarray(student(x, both)), np.asarray(teacher(both, both))
    assumed = noise if student_noise is None else student_noise
    weights = scipy.linalg.solve(own[:, :rows] + assumed**2 * np.eye(rows), own[:, rows:], assume_a="pos")
    spread = true[:rows, :rows] @ weights + noise**2 * weights - 2 * true[:rows, rows:]
    return float(np.mean(np.diagonal(true)[rows:] + (weights * spread).sum(0)))
