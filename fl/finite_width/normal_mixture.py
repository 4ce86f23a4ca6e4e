"""A mixture of normals fitted to weighted points, from which to draw better ones."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, softmax

from fl.inference.prediction import resampled

Cloud = Float[np.ndarray, "points size"]
PerPoint = Float[np.ndarray, " points"]

COMPONENTS, EM_STEPS = 6, 8
LEAST_SHARE = 0.03
"""The weights are flattened until this share of the points is effective, so each fit goes part of the way."""


def _flattened(weights: PerPoint) -> PerPoint:
    while 1 / (weights**2).sum() < LEAST_SHARE * np.count_nonzero(weights):
        weights = weights**0.9 / (weights**0.9).sum()
    return weights


class NormalMixture(NamedTuple):
    shares: Float[np.ndarray, " components"]
    means: Float[np.ndarray, "components size"]
    roots: Float[np.ndarray, "components size size"]
    """The Cholesky factors of the covariances."""

    @classmethod
    def fitted(cls, points: Cloud, weights: PerPoint) -> "NormalMixture":
        """By expectation-maximisation. A component of few points is shrunk towards a unit covariance."""
        weights, size = _flattened(weights), points.shape[1]
        points = points[resampled(weights, len(points) // 8)]
        effective, identity = min(1 / (weights**2).sum(), len(points)), np.eye(size)
        starts = points[resampled(np.full(len(points), 1 / len(points)), COMPONENTS)]
        mixture = cls(np.full(COMPONENTS, 1 / COMPONENTS), starts, np.stack([identity] * COMPONENTS))
        for _ in range(EM_STEPS):
            members = softmax(mixture._log_terms(points), axis=0) * effective / len(points) + 1e-12
            counts = members.sum(1)
            means = members @ points / counts[:, None]
            covariances = [
                ((own * (points - mean).T) @ (points - mean) + size * identity) / (own.sum() + size)
                for own, mean in zip(members, means, strict=True)
            ]
            mixture = cls(counts / counts.sum(), means, np.linalg.cholesky(covariances))
        return mixture

    def sample(self, white: Cloud, uniform: PerPoint) -> Cloud:
        """From standard normals, and one uniform for each point."""
        which, points = np.searchsorted(np.cumsum(self.shares)[:-1], uniform), np.empty_like(white)
        for index, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            points[which == index] = mean + white[which == index] @ root.T
        return points

    def log_prob(self, points: Cloud) -> PerPoint:
        return logsumexp(self._log_terms(points), axis=0)

    def _log_terms(self, points: Cloud) -> Float[np.ndarray, "components points"]:
        return np.array(
            [
                np.log(share)
                - np.log(np.sqrt(2 * np.pi) * np.diagonal(root)).sum()
                - (((points - mean) @ np.linalg.inv(root).T) ** 2).sum(1) / 2
                for share, mean, root in zip(*self, strict=True)
            ]
        )
