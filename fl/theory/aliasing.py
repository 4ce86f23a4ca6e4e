"""The spectrum λ_m = (4π²|m|² + τ²)^−t of the torus, λ_0 = 0, and its sums over aliases.

On a lattice of side n, the mode k stands for every m = k + nβ. With κ = k/n and a = τ/2πn,

    λ_m = (2πn)^−2t (|κ + β|² + a²)^−t,   and   (r² + a²)^−t = ∫ u^(t−1) exp(−u(r² + a²)) du / Γ(t).

The sum over β converges as slowly as t is near d/2, so it is split as Ewald did: the wide Gaussians of this
mixture are summed in space, where they are narrow, and the rest in frequency. Both need only a few terms.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Complex, Float, ScalarLike

import fl.backend  # noqa: F401
from fl.theory import chebyshev
from fl.theory.lattice import Either, mirrored

STEP = 0.25
"""Of the trapezoid rule in log u, whose error falls as exp(−π²/STEP)."""
WIDTHS = np.exp(-STEP * np.arange(160))
"""The rule's nodes u, as fractions of the one at which the sum is split."""
SHIFTS = np.arange(-3.0, 4.0)
"""The terms that count on either side of a split at u = π: the next is below exp(−π·3.5²) = 2e-17."""
NODES = 32
KAPPA = chebyshev.nodes(NODES) / 2
"""A sum over β ≠ 0 is analytic for |κ| < 1, so its values here give it at every mode to rounding error."""


class Spectrum(NamedTuple):
    """(−Δ + τ²)^−t on functions of mean zero."""

    smoothness: ScalarLike
    tau: ScalarLike = 0.0
    dim: int = 1
    unit: float = 1.0
    """Of frequency: λ is multiplied by unit^2t, which can keep a high power from underflowing."""

    @property
    def xp(self) -> Any:
        """JAX when the numbers are its own and may be traced; else NumPy, which needs no compiling."""
        return jnp if any(isinstance(value, jax.Array) for value in self) else np

    def eigenvalues(self, *frequencies: Either) -> Float[Either, "..."]:
        """λ on the grid that has these frequencies along its axes, and 0 at the origin."""
        xp = self.xp
        square = sum(along**2 for along in xp.meshgrid(*frequencies, indexing="ij", sparse=True))
        symbol = (4 * np.pi**2 * xp.where(square > 0, square, 1) + self.tau**2) / self.unit**2
        return xp.where(square > 0, xp.exp(self.smoothness * -xp.log(symbol)), 0)

    def mixture(self, side: int, split: float) -> tuple[Float[Either, " u"], Float[Either, " u"]]:
        """The weights of exp(−u|κ|²) in frequency and of exp(−π²|x|²/u) in space, at u = split·WIDTHS.

        The last node also stands for all those beyond it, whose weights form a geometric series.
        """
        xp, t, u = self.xp, self.smoothness, split * WIDTHS
        log_gamma = (jax.scipy if xp is jnp else scipy).special.gammaln(t)
        scaled = u / (2 * np.pi * side) ** 2
        weights = STEP * xp.exp(t * np.log(scaled * self.unit**2) - scaled * self.tau**2 - log_gamma)

        def closed(values: Either, power: ScalarLike) -> Either:
            return xp.where(u > u[-1], values, values / -xp.expm1(-STEP * power))

        return closed(weights, t), closed(weights * (np.pi / u) ** (self.dim / 2), t - self.dim / 2)

    def remainder(
        self, weights: Float[Either, " u"], split: float, kappa: np.ndarray
    ) -> Float[Either, "..."]:
        """The part of λ that the mixture carries, on the grid with these κ along each axis."""
        bells = np.exp(-split * WIDTHS[:, None] * kappa**2)
        return weights @ bells if self.dim == 1 else (bells.T * weights[None, :]) @ bells

    def twisted(
        self, side: int, offsets: Float[Either, "points dim"], beyond: int = 0
    ) -> Complex[Either, "points ..."]:
        """Σ λ_{n(κ+β)} exp(2πi(κ+β)·δ) over |β|∞ > beyond, on the grid of KAPPA, for δ in [−½, ½]^d."""
        xp, dim = self.xp, self.dim
        in_frequency, in_space = self.mixture(side, np.pi)
        kappa = (KAPPA[:, None] + SHIFTS).ravel()
        own = np.abs(kappa) < beyond + 0.5
        aliases = ~own if dim == 1 else ~np.outer(own, own)
        smooth = self.eigenvalues(*[side * kappa] * dim) * aliases - self.remainder(
            in_frequency, np.pi, kappa
        )
        smooth = smooth.reshape((NODES, len(SHIFTS)) * dim)

        delta = offsets.T[:, :, None, None]
        waves = xp.exp(2j * np.pi * delta * KAPPA[None, None, :, None]) * xp.exp(
            2j * np.pi * delta * SHIFTS[None, None, None, :]
        )
        bells = xp.exp(-np.pi * (delta - SHIFTS[None, None, :, None]) ** 2 / WIDTHS[None, None, None, :])
        images = np.exp(2j * np.pi * SHIFTS[:, None] * KAPPA)
        if dim == 1:
            return (smooth[None] * waves[0]).sum(-1) + (bells[0] @ in_space) @ images
        near = xp.einsum("pau,pbu->pab", bells[0] * in_space[None, None, :], bells[1])
        far = xp.einsum("kalb,pka->pklb", smooth, waves[0])
        return (far * waves[1][:, None]).sum(-1) + xp.einsum("pal,ak->pkl", near @ images, images)

    def parts(self, side: int) -> tuple[Float[Either, "..."], Float[Either, "..."]]:
        """λ_k and T(k), the sum over its aliases, at 0 ≤ k ≤ n/2."""
        k = self.xp.arange(side // 2 + 1.0)
        # The nearest aliases are summed one by one: at a high power they span too many digits to interpolate.
        shifts = itertools.product((0, -side, side), repeat=self.dim)
        own, *nearest = (self.eigenvalues(*(k + along for along in shift)) for shift in shifts)
        rest = self.twisted(side, np.zeros((1, self.dim)), beyond=1)[0].real
        return own, sum(nearest, at_modes(rest, side))

    def aliased(self, side: int) -> Float[Either, "..."]:
        """M(k) = Σ_{m ≡ k} λ_m at every mode. The Gram matrix of the N points has eigenvalues N·M(k)."""
        own, aliases = self.parts(side)
        return mirrored(own + aliases)


def at_modes(values: Float[Either, "..."], side: int) -> Float[Either, "..."]:
    """The even part of a function known on the grid of KAPPA, at 0 ≤ k ≤ n/2."""
    xp, even = values.__array_namespace__(), chebyshev.transform(NODES)[::2]
    # T_2r(z) = T_r(2z² − 1)
    z = 8 * (xp.arange(side // 2 + 1.0) / side) ** 2 - 1
    if values.ndim == 1:
        return chebyshev.evaluate(even @ values, z)
    basis = chebyshev.evaluate(np.eye(len(even))[:, :, None], z[None, :]).T @ even
    return basis @ values @ basis.T
