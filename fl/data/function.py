"""Draws of a Gaussian process as functions, which can be asked for any points in any order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_solve, cholesky, solve_triangular

from fl.backend import on_all_cores
from fl.kernels import Kernel
from fl.kernels.expansion import Expansion, Inputs
from fl.memory import require_memory

ROWS, TASKS = 64, 8
"""Rows and tasks go through in padded blocks of one shape, so a value's rounding never depends on how many
others were asked for."""
JITTER = 1e-9


@dataclass(frozen=True)
class Process:
    """f(x) = φ(x)·ξ + k(x, Z)K⁻¹(u − φ(Z)·ξ), with ξ ~ N(0, I) and u ~ N(0, K) at the anchors Z.

    That is an exact draw at the anchors, carried to other points by Matheron's rule, so the expansion φ
    supplies only what the anchors leave undecided. With no anchors it supplies everything.
    """

    kernel: Kernel
    features: Expansion
    anchors: Inputs

    @cached_property
    def _anchored(self) -> tuple[Float[np.ndarray, "anchors width"], Float[np.ndarray, "anchors anchors"]]:
        """φ(Z), and the Cholesky factor of K."""
        if not len(self.anchors):
            return self.features(np.zeros((ROWS, self.anchors.shape[1])))[:0], np.zeros((0, 0))
        blocks = _blocks(self.anchors, ROWS)
        features, gram = (np.vstack([part(x) for x in blocks]) for part in (self.features, self._cross))
        return features, cholesky(gram + JITTER * gram.diagonal().mean() * np.eye(len(gram)), lower=True)

    def _cross(self, x: Inputs) -> Float[np.ndarray, "rows anchors"]:
        return np.asarray(self.kernel(x, self.anchors)) if len(self.anchors) else x[:, :0]

    def covariance(self, x: Inputs) -> Float[np.ndarray, "rows rows"]:
        """The covariance that the draws really have."""
        at_anchors, lower = self._anchored
        cross = self._cross(x).T
        explained = solve_triangular(lower, cross, lower=True)
        left_over = self.features(x) - cho_solve((lower, True), cross).T @ at_anchors
        return explained.T @ explained + left_over @ left_over.T

    def draw(self, streams: list[np.random.SeedSequence], *inputs: Inputs) -> list[np.ndarray]:
        """One function for each stream, as a (rows, tasks) array for each set of inputs."""
        at_anchors, lower = self._anchored
        anchors, width = at_anchors.shape
        require_memory(3 * len(streams) * (anchors + width), "the teacher's functions", "lower `data.tasks`")

        def coefficients(white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            readout, exact = white.T[:width], lower @ white.T[width:]
            return readout, cho_solve((lower, True), exact - at_anchors @ readout)

        white = np.stack(
            [np.random.default_rng(stream).standard_normal(width + anchors) for stream in streams]
        )
        groups = on_all_cores(coefficients, _blocks(white, TASKS))

        def values(x: Inputs) -> np.ndarray:
            features, cross = self.features(x), self._cross(x)
            return np.hstack([features @ readout + cross @ pull for readout, pull in groups])[
                :, : len(streams)
            ]

        return [np.vstack(on_all_cores(values, _blocks(x, ROWS)))[: len(x)] for x in inputs]


def _blocks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    count = max(-(-len(rows) // size), 1)
    return np.split(np.pad(rows, ((0, count * size - len(rows)), (0, 0))), count)
