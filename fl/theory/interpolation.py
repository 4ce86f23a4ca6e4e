"""The GP posterior at any point of the torus, given values on a lattice, in O(N log N).

Write a point as (j + δ)/n, with j its nearest site. The mode k of the data reaches it through
exp(2πi k·j/n)·[λ_k exp(2πiκ·δ) + S(κ, δ)], where S is the twisted sum over aliases. Both terms are
polynomials in κ to rounding error, so that a few FFTs serve all points at once.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int, ScalarLike

from fl.theory import chebyshev
from fl.theory.aliasing import KAPPA, NODES, Spectrum, at_modes
from fl.theory.lattice import Either, mirrored
from fl.theory.torus import past_zero

POINTS_PER_CALL = 1024


def _moments(modes: Complex[Array, "..."], sites: Int[Array, "points dim"]) -> Complex[Array, "..."]:
    """Σ_k modes_k·T_r(2κ)·exp(2πi k·j/n) at each site j and degree r, as (…, points, r) or (…, points, r, r).

    The sums are real for an even total degree and imaginary for an odd one, as are the coefficients that
    they will meet. So T_2r and T_2r+1 share one FFT, and the real part of the product tells them apart.
    """
    side, dim = modes.shape[-1], sites.shape[1]
    z = 2 * jnp.fft.fftfreq(side)
    # The last mode is κ = ½ as much as −½, so its odd part is zero.
    inside = jnp.arange(side) != side // 2
    second = 2 * z**2 - 1

    def transform(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        before, both = pair
        values = jnp.fft.ifft(modes * both[(None,) * (modes.ndim - 1)], norm="forward")[..., sites[:, -1]]
        return (both, 2 * second * both - before), values if dim == 1 else along_first(values)

    def along_first(values: Array) -> Array:
        turns = jnp.arange(side)[:, None] * sites[None, :, 0] % side
        waves = jnp.exp(2j * np.pi * jnp.arange(side) / side)[turns]
        degree = np.arange(NODES)[:, None]
        basis = jnp.cos(degree * jnp.arccos(z)[None, :]) * (inside[None, :] | (degree % 2 == 0))
        return jnp.einsum("...kp,rk->...pr", values * waves[(None,) * (values.ndim - 2)], basis)

    pairs = jax.lax.scan(transform, (second + z * inside, 1 + z * inside), length=NODES // 2)[1]
    return jnp.repeat(jnp.moveaxis(pairs, 0, -1), 2, axis=-1)


def _coefficients(values: Complex[Array, "..."], dim: int) -> Complex[Array, "..."]:
    to_basis = chebyshev.transform(NODES)
    values = values @ to_basis.T
    return values if dim == 1 else jnp.einsum("rk,...kl->...rl", to_basis, values)


@partial(jax.jit, static_argnames="zero_mean")
def interpolate(
    smoothness: ScalarLike,
    tau: ScalarLike,
    modes: Complex[Either, "tasks ..."],
    at: Float[Either, "points dim"],
    noise: ScalarLike = 0.0,
    zero_mean: bool = False,
) -> tuple[Float[Array, "points tasks"], Float[Array, " points"]]:
    """The mean and variance of f under a kernel of unit amplitude, given modes = FFT(y)/N.

    `noise` is the variance of the noise in one mode, σ²/N. The mean of f has a flat prior unless `zero_mean`.
    """
    side, (count, dim) = modes.shape[-1], at.shape
    spectrum = Spectrum(jnp.asarray(smoothness), tau, dim)
    nearest = jnp.rint(at * side)
    offsets = at * side - nearest
    waves = jnp.exp(2j * np.pi * offsets.T[:, :, None] * KAPPA[None, None, :])
    wave = waves[0] if dim == 1 else waves[0][:, :, None] * waves[1][:, None, :]
    sums = spectrum.twisted(side, jnp.vstack([jnp.zeros((1, dim)), offsets]))
    tail, twisted = sums[:1].real, sums[1:]

    own, aliases = spectrum.parts(side)
    proper = past_zero(own.shape, jnp) | zero_mean
    inverse = jnp.where(proper, 1 / (own + aliases + noise), 0)
    share = jnp.where(proper, own * inverse, 1)
    weighted = jnp.stack([mirrored(share), mirrored(inverse)])[:, None] * modes[None]
    moments = _moments(weighted, nearest.astype(int) % side)
    terms = moments * _coefficients(jnp.stack([wave, twisted]), dim)[:, None]
    mean = terms.real.sum((0, *range(3, 3 + dim))).T

    # Each mode leaves M − |λ·wave + S|²/(M + noise). Expanded in M = λ + T, nothing large cancels.
    sum_with = jax.linear_transpose(lambda values: mirrored(at_modes(values, side)), tail[0])
    (first,), (second,) = sum_with(mirrored(share)), sum_with(mirrored(inverse))
    left = 2 * (tail - (twisted * wave.conj()).real) * first[None]
    left += (tail - jnp.abs(twisted)) * ((tail + jnp.abs(twisted)) * second[None])
    floor = noise * mirrored(share + aliases * inverse).sum()
    return mean, jnp.maximum(left.reshape(count, NODES**dim).sum(1), 0) + floor


def interpolate_many(
    smoothness: ScalarLike,
    tau: ScalarLike,
    modes: Complex[np.ndarray, "tasks ..."],
    at: Float[np.ndarray, "points dim"],
    noise: float = 0.0,
) -> tuple[Float[np.ndarray, "points tasks"], Float[np.ndarray, " points"]]:
    """The same for a field known to have mean zero, at more points than memory would take at once."""
    blocks = np.split(at, range(POINTS_PER_CALL, len(at), POINTS_PER_CALL))
    parts = [interpolate(smoothness, tau, modes, block, noise, zero_mean=True) for block in blocks]
    return np.concatenate([mean for mean, _ in parts]), np.concatenate([variance for _, variance in parts])
