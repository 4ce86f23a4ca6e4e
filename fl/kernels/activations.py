"""E[φ(u)φ(v)] for normal u and v with variances a and b and covariance c, for each activation φ."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fl.kernels.distance import TINY, sum_over

TANH_NODES = 7


def linear(a: Array, b: Array, c: Array) -> Array:
    return c


def relu(a: Array, b: Array, c: Array) -> Array:
    """√(ab)(sin θ + (π − θ) cos θ)/2π, where cos θ = c/√(ab)."""
    # Between equal points ab − c² is rounding noise. Keeping θ above 1e-6 changes the value by θ³.
    sine = jnp.sqrt(jnp.maximum(a * b - c**2, 1e-12 * a * b + TINY))
    return (sine + (jnp.pi - jnp.arctan2(sine, c)) * c) / (2 * jnp.pi)


def erf(a: Array, b: Array, c: Array) -> Array:
    return 2 / jnp.pi * jnp.arcsin(c * jax.lax.rsqrt(0.5 + a) * jax.lax.rsqrt(0.5 + b))


def tanh(a: Array, b: Array, c: Array) -> Array:
    """tanh u = E erf(u/√2K) for Kolmogorov's K, so this is a quadrature of `erf`, as good at any variance."""
    squares, weights = _kolmogorov_rule()

    def term(s: Array, t: Array, weight: Array) -> Array:
        return weight * jnp.arcsin(c * jax.lax.rsqrt(s + a) * jax.lax.rsqrt(t + b))

    pairs = (*np.meshgrid(squares, squares), 2 / np.pi * np.outer(weights, weights))
    return sum_over(term, *(jnp.asarray(array.ravel()) for array in pairs))


@cache
def _kolmogorov_rule() -> tuple[np.ndarray, np.ndarray]:
    """Values of K² and their weights: Gauss's rule for the law of log K, by Lanczos on a fine grid."""
    log_k, n = np.linspace(-2, 2, 400), np.arange(1, 60)[:, None]
    mass = ((-1.0) ** (n - 1) * n**2 * np.exp(2 * log_k - 2 * n**2 * np.exp(2 * log_k))).sum(0).clip(0)
    basis = np.linalg.qr(np.sqrt(mass)[:, None] * np.vander(log_k, TANH_NODES, increasing=True))[0]
    nodes, vectors = np.linalg.eigh(basis.T @ (log_k[:, None] * basis))
    return np.exp(2 * nodes), vectors[0] ** 2
