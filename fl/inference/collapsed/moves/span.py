"""The covariance that the other units leave, while a few are being replaced.

If C is the covariance without some units and U holds candidate features, the evidence with any of those
added depends on them only through UᵀC⁻¹U and UᵀC⁻¹y. C is factored afresh for every use. Updating its inverse
would be a little cheaper, but loses all accuracy when the noise is small.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fl.gaussian import Dense, Features, Scalar, cholesky, inner, invert_lower, logdet_from, plus_identity

Columns = Float[Array, "rows k"]


def _products(lower: Float[Array, "n n"], columns: Float[Array, "n k"]) -> Float[Array, "k k"]:
    """Vᵀ(LLᵀ)⁻¹V. Solving from the right suits BLAS's layout, and is a third faster."""
    white = jax.lax.linalg.triangular_solve(lower, columns.T, lower=True, transpose_a=True)
    return white @ white.T


class Span(NamedTuple):
    covariance: Features
    gram: Float[Array, "n n"]
    """ΦΦᵀ or ΦᵀΦ, whichever is smaller."""

    @classmethod
    def of(cls, covariance: Features) -> "Span":
        return cls(covariance, covariance._replace(variance=jnp.zeros(())).smaller().matrix)

    @property
    def variance(self) -> Scalar:
        return self.covariance.variance

    def columns(self, start: Array, count: int) -> Columns:
        return jax.lax.dynamic_slice_in_dim(self.covariance.features, start, count, axis=1)

    def without(self, start: Array, count: int) -> "Span":
        """With these features zero."""
        old = self.columns(start, count)
        if self.covariance.wide:
            # The stale features are never read, since `filled` overwrites them.
            return Span(self.covariance, self.gram - old @ old.T)
        kept = (jnp.arange(len(self.gram)) < start) | (jnp.arange(len(self.gram)) >= start + count)
        return Span(self._written(start, jnp.zeros_like(old)), self.gram * (kept[:, None] & kept[None, :]))

    def filled(self, start: Array, new: Columns) -> "Span":
        """Undo `without`, with new features."""
        covariance = self._written(start, new)
        if covariance.wide:
            return Span(covariance, self.gram + new @ new.T)
        cross = (new.T @ covariance.features).T
        gram = jax.lax.dynamic_update_slice_in_dim(self.gram, cross, start, axis=1)
        return Span(covariance, jax.lax.dynamic_update_slice_in_dim(gram, cross.T, start, axis=0))

    def replaced(self, start: Array, new: Columns) -> "Span":
        """With these features in place of the old ones."""
        if not self.covariance.wide:
            return self.without(start, new.shape[1]).filled(start, new)
        old = self.columns(start, new.shape[1])
        return Span(self._written(start, new), self.gram + jnp.hstack([new, old]) @ jnp.hstack([new, -old]).T)

    def pivots(self, start: Array, count: int, new: Columns) -> tuple[Float[Array, "all all"], Scalar]:
        """VᵀC⁻¹V − J and log|C|, where V is these features and then `new`, and J is 1 on their diagonal.

        In weight space, with P = ΦᵀΦ + σ²I, the features' own block is −σ²P⁻¹, which has no cancellation.
        """
        lower = cholesky(plus_identity(self.gram, self.variance))
        logdet, size = logdet_from(lower), len(lower)
        if self.covariance.wide:
            products = _products(lower, jnp.hstack([self.columns(start, count), new]))
            return products - jnp.diag((jnp.arange(len(products)) < count).astype(products.dtype)), logdet
        own = -self.variance * (jnp.arange(size)[:, None] == start + jnp.arange(count)[None, :])
        explained = _products(lower, jnp.hstack([own, inner(new, self.covariance.features).T]))
        products = jnp.pad(inner(new, new), (count, 0)) - explained
        return products / self.variance, logdet + (len(new) - size) * jnp.log(self.variance)

    def whiten(self, u: Columns) -> "Whitened":
        projected = u if self.covariance.wide else inner(self.covariance.features, u)
        white = Dense(plus_identity(self.gram, self.variance)).whiten(projected)
        return Whitened(None if self.covariance.wide else u, white, self.variance)

    def whitener(self) -> Callable[[Columns], "Whitened"]:
        """`whiten`, for many calls after one factorisation."""
        root = invert_lower(cholesky(plus_identity(self.gram, self.variance)))
        if self.covariance.wide:
            return lambda u: Whitened(None, root @ u, self.variance)
        root = root @ self.covariance.features.T
        return lambda u: Whitened(u, root @ u, self.variance)

    def _written(self, start: Array, new: Columns) -> Features:
        features = jax.lax.dynamic_update_slice_in_dim(self.covariance.features, new, start, axis=1)
        return self.covariance._replace(features=features)


class Whitened(NamedTuple):
    """Columns U, ready for products under C⁻¹: UᵀC⁻¹U is WᵀW, or in weight space (UᵀU − WᵀW)/σ²."""

    raw: Columns | None
    white: Float[Array, "n k"]
    variance: Scalar

    def cross(self, left: slice, right: slice) -> Float[Array, "left right"]:
        """The products of every left column with every right one."""
        white = (self.white[:, right].T @ self.white[:, left]).T
        if self.raw is None:
            return white
        return ((self.raw[:, right].T @ self.raw[:, left]).T - white) / self.variance

    def paired(self, left: slice, right: slice) -> Float[Array, " pairs"]:
        """The diagonal of `cross`."""
        white = (self.white[:, left] * self.white[:, right]).sum(0)
        if self.raw is None:
            return white
        return ((self.raw[:, left] * self.raw[:, right]).sum(0) - white) / self.variance
