"""Evidence and conditioning for y = f + noise, where f is Gaussian with a known covariance.

Targets are (rows, tasks): the tasks are independent given the covariance C of one column of y.
"""

from itertools import pairwise
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

import fl.backend  # noqa: F401
from fl.batching import only_if

Targets = Float[Array, "rows tasks"]
Scalar = Float[Array, ""]


@runtime_checkable
class Covariance(Protocol):
    """The covariance of one column of y, noise included."""

    def solve(self, b: Float[Array, "rows k"]) -> Float[Array, "rows k"]: ...

    def logdet(self) -> Scalar: ...

    def sample(self, key: PRNGKeyArray, tasks: int) -> Targets: ...

    def log_evidence(self, y: Targets) -> Scalar:
        """Σ over tasks of log N(y; 0, C), constants included."""

    def condition_number(self) -> Scalar:
        """That of the matrix that is factored, or a bound; NaN if it cannot be."""


def cholesky(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The transpose is the same matrix in LAPACK's layout, which XLA would otherwise force on its making."""
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def plus_identity(matrix: Float[Array, "n n"], scale: ScalarLike) -> Float[Array, "n n"]:
    return matrix + scale * jnp.eye(len(matrix), dtype=matrix.dtype)


def inner(a: Float[Array, "rows left"], b: Float[Array, "rows right"]) -> Float[Array, "left right"]:
    """aᵀb. XLA's product on a CPU is twice as fast if the transpose is written out first."""
    return jax.lax.optimization_barrier(a.T) @ b


def invert_lower(lower: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """By halves, since a matrix product runs several times faster than a triangular solve."""

    def halved(lower: Array, smallest: int) -> Array:
        n, half = len(lower), len(lower) // 2
        if n <= smallest:
            return jax.lax.linalg.triangular_solve(lower, jnp.eye(n, dtype=lower.dtype), lower=True)
        top, bottom = halved(lower[:half, :half], smallest), halved(lower[half:, half:], smallest)
        corner = -bottom @ (lower[half:, :half] @ top)
        return jnp.block([[top, jnp.zeros_like(corner.T)], [corner, bottom]])

    return halved(lower, max(48, len(lower) // (3 if len(lower) < 512 else 6)))


def inverse_from(lower: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """(LLᵀ)⁻¹. Working in panels skips the zeros of L⁻¹, which are two thirds of the arithmetic."""
    root, count = invert_lower(lower), 4 if len(lower) >= 384 else 1
    spans = list(pairwise(len(lower) * k // count for k in range(count + 1)))
    below = {
        (i, j): inner(root[a:, a:b], root[a:, c:d])
        for i, (a, b) in enumerate(spans)
        for j, (c, d) in enumerate(spans[: i + 1])
    }
    return jnp.block([[below[i, j] if j <= i else below[j, i].T for j in range(count)] for i in range(count)])


def logdet_from(lower: Float[Array, "n n"]) -> Scalar:
    return 2 * jnp.log(jnp.diagonal(lower)).sum()


def _log_normal(quadratic: Scalar, logdet: Scalar, y: Targets) -> Scalar:
    return -0.5 * (quadratic + y.shape[1] * logdet + y.size * jnp.log(2 * jnp.pi))


def _evidence_and_slope(matrix: Float[Array, "rows rows"], y: Targets) -> tuple[Scalar, Array, Targets]:
    """The log evidence, G = ααᵀ − T·C⁻¹ (twice its gradient in C), and α = C⁻¹y."""
    lower = cholesky(matrix)
    white = solve_triangular(lower, y, lower=True)
    alpha = solve_triangular(lower, white, lower=True, trans=1)
    slope = alpha @ alpha.T - y.shape[1] * inverse_from(lower)
    return _log_normal((white**2).sum(), logdet_from(lower), y), slope, alpha


@jax.custom_jvp
def _dense_evidence(matrix: Array, y: Array) -> Array:
    lower = cholesky(matrix)
    return _log_normal((solve_triangular(lower, y, lower=True) ** 2).sum(), logdet_from(lower), y)


@_dense_evidence.defjvp
def _dense_evidence_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, slope, alpha = _evidence_and_slope(*primals)
    return value, 0.5 * (slope * tangents[0]).sum() - (alpha * tangents[1]).sum()


class Dense(NamedTuple):
    """Any covariance, held as a matrix."""

    matrix: Float[Array, "rows rows"]

    def solve(self, b: Float[Array, "rows k"]) -> Float[Array, "rows k"]:
        return jax.scipy.linalg.cho_solve((cholesky(self.matrix), True), b)

    def logdet(self) -> Scalar:
        return logdet_from(cholesky(self.matrix))

    def sample(self, key: PRNGKeyArray, tasks: int) -> Targets:
        return cholesky(self.matrix) @ jax.random.normal(key, (len(self.matrix), tasks), self.matrix.dtype)

    def log_evidence(self, y: Targets) -> Scalar:
        return _dense_evidence(self.matrix, y)

    def condition_number(self) -> Scalar:
        norm = jnp.abs(self.matrix).sum(0).max(initial=0)
        return norm * jnp.abs(inverse_from(cholesky(self.matrix))).sum(0).max(initial=0)

    def whiten(self, b: Float[Array, "rows k"]) -> Float[Array, "rows k"]:
        """L⁻¹b, where C = LLᵀ."""
        lower = cholesky(self.matrix)
        return invert_lower(lower) @ b if b.shape[1] > len(b) else solve_triangular(lower, b, lower=True)

    def condition(
        self, y: Targets, cross: Float[Array, "rows points"]
    ) -> tuple[Float[Array, "points tasks"], Float[Array, "rows points"]]:
        """The mean of f at new points, and the W for which its covariance falls by WᵀW."""
        white = self.whiten(jnp.hstack([y, cross]))
        explained = white[:, y.shape[1] :]
        return explained.T @ white[:, : y.shape[1]], explained


def _ridge(features: Array, variance: Array, y: Array, lower: Array) -> tuple[Array, Array, Array]:
    """The log evidence, readout mean m and α = C⁻¹y, from the factor of P = ΦᵀΦ + σ²I.

    yᵀC⁻¹y = ‖y − Φm‖²/σ² + ‖m‖² has no cancellation, and log|C| = (N − M) log σ² + log|P|.
    """
    rows, width = features.shape
    mean = jax.scipy.linalg.cho_solve((lower, True), features.T @ y)
    residual = y - (mean.T @ features.T).T
    quadratic = (residual**2).sum() / variance + (mean**2).sum()
    logdet = (rows - width) * jnp.log(variance) + logdet_from(lower)
    return _log_normal(quadratic, logdet, y), mean, residual / variance


@jax.custom_jvp
def _feature_evidence(features: Array, variance: Array, y: Array) -> Array:
    covariance = Features(features, variance)
    if covariance.wide:
        return covariance.smaller().log_evidence(y)
    return _ridge(features, variance, y, cholesky(covariance.smaller().matrix))[0]


@_feature_evidence.defjvp
def _feature_evidence_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The gradients are GΦ in Φ and ½ tr G in σ². In weight space, GΦ = αmᵀ − T·ΦP⁻¹."""
    features, variance, y = primals
    covariance = Features(features, variance)
    if covariance.wide:
        value, slope, alpha = _evidence_and_slope(covariance.smaller().matrix, y)
        change, trace = ((slope @ features) * tangents[0]).sum(), jnp.trace(slope)
    else:
        (rows, width), tasks = features.shape, y.shape[1]
        lower = cholesky(covariance.smaller().matrix)
        value, mean, alpha = _ridge(features, variance, y, lower)
        inverse = inverse_from(lower)
        change = ((mean @ alpha.T - (tasks * inverse) @ features.T) * tangents[0].T).sum()
        trace = (alpha**2).sum() - tasks * ((rows - width) / variance + jnp.trace(inverse))
    return value, change + 0.5 * trace * tangents[1] - (alpha * tangents[2]).sum()


class Features(NamedTuple):
    """C = ΦΦᵀ + σ²I, worked in whichever of function space and weight space is smaller."""

    features: Float[Array, "rows width"]
    variance: Scalar
    """σ², the variance of the noise."""

    @property
    def wide(self) -> bool:
        return self.features.shape[1] >= self.features.shape[0]

    def smaller(self) -> Dense:
        """C itself when there are at least as many features as rows, else ΦᵀΦ + σ²I."""
        phi = self.features if self.wide else jax.lax.optimization_barrier(self.features.T)
        return Dense(plus_identity(phi @ phi.T, self.variance))

    def readout_mean(self, y: Targets) -> Float[Array, "width tasks"]:
        """ΦᵀC⁻¹y, the posterior mean of v in f = Φv with v ~ N(0, I)."""
        if self.wide:
            return self.features.T @ self.smaller().solve(y)
        return self.smaller().solve(self.features.T @ y)

    def draw_readout(self, key: PRNGKeyArray, y: Targets) -> Float[Array, "width tasks"]:
        """A posterior draw of v: a prior draw, moved by the fit to its own residual (Matheron's rule)."""
        prior, simulated = self._simulate(key, y.shape[1])
        return prior + self.readout_mean(y - simulated)

    def predict(
        self, y: Targets, at: Float[Array, "points width"], joint: bool = False
    ) -> tuple[Float[Array, "points tasks"], Float[Array, "points *others"]]:
        """The mean and variance of f at points whose features are `at`; if `joint`, its covariance."""
        if self.wide:
            mean, explained = self.smaller().condition(y, self.features @ at.T)
            if joint:
                return mean, at @ at.T - explained.T @ explained
            return mean, jnp.maximum((at**2).sum(1) - (explained**2).sum(0), 0)
        mean, white = self.smaller().condition(self.features.T @ y, at.T)
        return mean, self.variance * (white.T @ white if joint else (white**2).sum(0))

    def solve(self, b: Float[Array, "rows k"]) -> Float[Array, "rows k"]:
        if self.wide:
            return self.smaller().solve(b)
        return (b - self.features @ self.readout_mean(b)) / self.variance

    def logdet(self) -> Scalar:
        rows, width = self.features.shape
        return self.smaller().logdet() + (0 if self.wide else (rows - width) * jnp.log(self.variance))

    def sample(self, key: PRNGKeyArray, tasks: int) -> Targets:
        return self._simulate(key, tasks)[1]

    def log_evidence(self, y: Targets) -> Scalar:
        return _feature_evidence(self.features, self.variance, y)

    def condition_number(self) -> Scalar:
        singular = not self.wide and self.variance == 0
        return jnp.where(singular, jnp.nan, self.smaller().condition_number())

    def _simulate(self, key: PRNGKeyArray, tasks: int) -> tuple[Float[Array, "width tasks"], Targets]:
        rows, width = self.features.shape
        white = jax.random.normal(key, (width + rows, tasks), self.features.dtype)
        return white[:width], self.features @ white[:width] + jnp.sqrt(self.variance) * white[width:]


def draw_normal(
    key: PRNGKeyArray, mean: Float[Array, "points tasks"], covariance: Float[Array, "points points"]
) -> Float[Array, "points tasks"]:
    """A draw from a normal whose covariance may be singular, as a smooth kernel's is on a grid."""

    def by_eigenvalues() -> Array:
        values, vectors = jnp.linalg.eigh(covariance)
        return vectors * jnp.sqrt(jnp.maximum(values, 0))[None, :]

    lower = cholesky(plus_identity(covariance, 1e-9 * jnp.diagonal(covariance).mean()))
    root = only_if(~jnp.isfinite(lower).all(), by_eigenvalues, lower)
    return mean + root @ jax.random.normal(key, mean.shape, mean.dtype)
