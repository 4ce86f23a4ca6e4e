"""Kernels that depend on where the points are."""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, ScalarLike

from fl.kernels.base import Diagonal, Gram, Kernel, Lengthscale, Points, Rows, per_input, static
from fl.kernels.distance import sum_over
from fl.kernels.matern import NODES, log_gamma_range, matern


class Linear(Kernel):
    """k = Σ_d x_d z_d/l_d².

    Parameters
    ----------
    lengthscale
        l: a number, or one for each input.

    Examples
    --------
    >>> kernel = fl.kernels.Linear()
    >>> round(kernel(np.array([[2.0]]), np.array([[3.0]])).item(), 3)
    6.0
    """

    lengthscale: Lengthscale = 1.0

    def gram(self, x: Rows, z: Points) -> Gram:
        scale = per_input(self.lengthscale, x.shape[1])[None, :]
        return jnp.inner(x / scale, z / scale)


class Envelope(Kernel):
    """a(x)·a(z), with a(x) = Π_d g_d^asinh(x_d). In a product it scales the other kernel's functions by a.

    Near 0, a grows by the factor g_d per unit of input d. The asinh tames it to a power at outlying inputs.

    Parameters
    ----------
    growth
        g: a number, or one for each input.

    Examples
    --------
    >>> kernel = fl.kernels.Envelope(2.0)
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    1.842
    """

    growth: Lengthscale = 1.0

    def amplitude(self, x: Rows) -> Diagonal:
        return jnp.exp(jnp.arcsinh(x) @ jnp.log(per_input(self.growth, x.shape[1])))

    def gram(self, x: Rows, z: Points) -> Gram:
        return jnp.outer(self.amplitude(x), self.amplitude(z))


class Nonstationary(Kernel):
    """The Paciorek–Stein Matérn, whose lengthscale and smoothness change where the first input crosses 0.

    With a = l(x)²/ν(x), and bars for means over the two points,

        k = Π_d (a_d a′_d)^¼/√ā_d · Γ(ν̄)/√(Γ(ν)Γ(ν′)) · Matérn_ν̄(ρ² = Σ_d (x_d − z_d)²/ā_d ν̄).

    Parameters
    ----------
    lengthscale, smoothness
        l and ν on the left.
    right_lengthscale
        l on the right.

    Examples
    --------
    >>> kernel = fl.kernels.Nonstationary(1.0, 0.1, smoothness=0.5)
    >>> round(kernel(np.array([[-2.0]]), np.array([[-1.0]])).item(), 3)
    0.368
    """

    lengthscale: Lengthscale
    right_lengthscale: Lengthscale
    smoothness: ScalarLike
    right_smoothness: ScalarLike | None = None
    """None for one smoothness on both sides."""
    blend: float = static(default=0.0)
    """log l and log ν go from left to right as (1 + tanh(x/blend))/2. Zero is a step, with 0 on the right."""

    def share(self, x: Rows) -> Diagonal:
        """How far each point has gone from the left values to the right ones."""
        return jax.nn.sigmoid(2 * x[:, 0] / self.blend) if self.blend else jnp.where(x[:, 0] < 0, 0.0, 1.0)

    def local(self, share: Diagonal, dim: int) -> tuple[Float[Array, "dim rows"], Diagonal]:
        """a and ν."""
        left, right = (per_input(value, dim)[:, None] for value in (self.lengthscale, self.right_lengthscale))
        ratio = 1.0 if self.right_smoothness is None else self.right_smoothness / self.smoothness
        nu = jnp.power(ratio, share) * self.smoothness
        return (left * (right / left) ** share[None, :]) ** 2 / nu[None, :], nu

    def gram(self, x: Rows, z: Points) -> Gram:
        def distance(x: Array, z: Array, a: Array, b: Array) -> Array:
            return 2 * (x[:, None] - z[None, :]) ** 2 / (a[:, None] + b[None, :])

        def log_overlap(a: Array, b: Array) -> Array:
            ratio = jnp.sqrt(a)[:, None] / jnp.sqrt(b)[None, :]
            return -jnp.log((ratio + 1 / ratio) / 2) / 2

        (a, nu_x), (b, nu_z) = (self.local(self.share(rows), x.shape[1]) for rows in (x, z))
        square = sum_over(distance, jnp.asarray(x).T, jnp.asarray(z).T, a, b)
        if self.right_smoothness is None:
            correlation = matern(square / self.smoothness, self.smoothness)
        elif self.blend:
            correlation = self._blended(square, nu_x, nu_z)
        else:
            correlation = self._stepped(square, self.share(x)[:, None] + self.share(z)[None, :])
        return jnp.exp(sum_over(log_overlap, a, b)) * correlation

    def variances(self, x: Rows) -> Diagonal:
        return jnp.ones(len(x), x.dtype)

    def _stepped(self, square: Gram, on_right: Gram) -> Gram:
        left, right = self.smoothness, self.right_smoothness
        assert right is not None
        mean = (left + right) / 2
        overlap = jnp.exp(gammaln(mean) - (gammaln(left) + gammaln(right)) / 2)
        both_left, both_right, across = (matern(square / nu, nu) for nu in (left, right, mean))
        return jnp.where(on_right == 1, overlap * across, jnp.where(on_right == 0, both_left, both_right))

    def _blended(self, square: Gram, nu_x: Diagonal, nu_z: Float[Array, " points"]) -> Gram:
        """∫ √(p(G)p′(G)) exp(−square/2G) dG, where p is Gamma(ν, rate 1): every pair has its own ν̄."""
        ends = jnp.array([self.smoothness, self.right_smoothness])
        lows, highs = (
            jax.lax.stop_gradient(edge + jnp.log(ends)) for edge in jax.vmap(log_gamma_range)(ends)
        )
        log_g, step = jnp.linspace(lows.min(), highs.max(), NODES, retstep=True)

        def roots(nu: Array) -> Array:
            log_density = nu[None, :] * log_g[:, None] - jnp.exp(log_g)[:, None] - gammaln(nu)[None, :]
            return jnp.sqrt(step) * jnp.exp(log_density / 2)

        def term(rate: Array, left: Array, right: Array) -> Array:
            return left[:, None] * right[None, :] * jnp.exp(-rate * square)

        return jnp.where(square == 0, 1, sum_over(term, jnp.exp(-log_g) / 2, roots(nu_x), roots(nu_z)))
