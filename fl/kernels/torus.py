"""The kernel of (−Δ + τ²)^−t on the unit torus: k(x, z) = Σ_{m≠0} (4π²|m|² + τ²)^−t cos 2πm·(x − z)."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, ScalarLike

from fl.kernels.base import Gram, Kernel, Points, Rows
from fl.theory import chebyshev
from fl.theory.aliasing import WIDTHS, Spectrum

SPLIT = np.pi**2 / (4 * 36)
"""Ewald's split, where the part summed in space has fallen to exp(−36) at half a period."""
FREQUENCIES = np.arange(25.0)
"""The part summed in frequency has fallen as far by the last."""
PIECES, DEGREE = 44, 16
"""The part in space is a polynomial on each unit interval of −log r², and constant for r below 3e-10."""


def _radial(weights: Float[Array, " u"], square: Float[Array, "rows points"]) -> Gram:
    """Σ_u weights·exp(−π²r²/u), through a table that costs the same for any number of pairs."""
    depths = np.arange(PIECES) + (1 + chebyshev.nodes(DEGREE)[:, None]) / 2
    bells = np.exp(-(np.pi**2) * np.exp(-depths)[:, :, None] / (SPLIT * WIDTHS))
    table = chebyshev.transform(DEGREE) @ (bells @ weights)
    depth = -jnp.log(jnp.maximum(square, np.exp(1e-9 - PIECES)))
    piece = depth.astype(int)
    values = chebyshev.evaluate([row[piece] for row in table], 2 * (depth - piece) - 1)
    return jnp.where(square > 0, values, weights.sum())


def _waves(x: Rows) -> Float[Array, "dim rows waves"]:
    angles = 2 * np.pi * (x.T % 1)[:, :, None] * FREQUENCIES[None, None, :]
    return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], -1)


class Torus(Kernel):
    """In one or two dimensions, for t > d/2. Its functions have period 1 along each axis, and mean zero."""

    smoothness: ScalarLike
    tau: ScalarLike = 0.0
    variance: ScalarLike = 1.0
    """σ², the factor on the operator. The variance of f is far smaller."""

    def gram(self, x: Rows, z: Points) -> Gram:
        spectrum = Spectrum(jnp.asarray(self.smoothness, float), self.tau, x.shape[1])
        in_frequency, in_space = spectrum.mixture(1, SPLIT)
        smooth = spectrum.eigenvalues(*[FREQUENCIES] * spectrum.dim)
        smooth -= spectrum.remainder(in_frequency, SPLIT, FREQUENCIES)
        # Each frequency has a cosine and a sine, and but for zero it stands for its negative too.
        twice = np.tile(np.where(FREQUENCIES > 0, 2.0, 1.0), 2)
        left, right = _waves(x) * twice[None, None, :], _waves(z)
        smooth = jnp.tile(smooth, (2,) * spectrum.dim)
        if spectrum.dim == 1:
            far = (left[0] * smooth[None, :]) @ right[0].T
        else:
            left, right = (both[0][:, :, None] * both[1][:, None, :] for both in (left, right))
            far = jnp.einsum("xab,zab->xz", left * smooth[None], right)
        gaps = x[:, None, :] - z[None, :, :]
        near = _radial(jnp.asarray(in_space), ((gaps - jnp.rint(gaps)) ** 2).sum(-1))
        return (far + near) * self.variance

    def variances(self, x: Rows) -> Float[Array, " rows"]:
        origin = jnp.zeros((1, x.shape[1]))
        return jnp.full(len(x), self.gram(origin, origin)[0, 0])
