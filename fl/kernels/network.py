"""The kernels of networks whose layers are h′ = activation(σ_w·h·w + σ_b·b)/√M, starting from h = x/l."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, ScalarLike

from fl.kernels import activations
from fl.kernels.base import Density, Frequencies, Gram, Kernel, Lengthscale, Points, Rows, per_input, static
from fl.kernels.layers import ACTIVATIONS, hidden_layer
from fl.kernels.nodes import Spectrum
from fl.kernels.stationary import RBF, Matern, Radial


class FiniteNetwork(Kernel):
    """k = ΦΦᵀ for the last hidden layer Φ of one network. `InfiniteNetwork.draw` makes one.

    Examples
    --------
    >>> limit = fl.kernels.InfiniteNetwork(1.0, activation="tanh")
    >>> limit.draw(np.random.default_rng(0), width=8, dim=2).features(np.ones((3, 2))).shape
    (3, 8)
    """

    lengthscale: Lengthscale
    layers: tuple[Float[Array | np.ndarray, "width _"], ...]
    """A row (σ_w·w, σ_b·b) for each unit; a cosine has its phase in place of σ_b·b."""
    activation: str = static()

    def features(self, x: Rows) -> Float[Array, "rows width"]:
        h = jnp.asarray(x) / per_input(self.lengthscale, x.shape[1])[None, :]
        for units in self.layers:
            h = hidden_layer(h, units[:, :-1], units[:, -1], ACTIVATIONS[self.activation], len(units))
        return h

    def gram(self, x: Rows, z: Points) -> Gram:
        return self.features(x) @ self.features(z).T


class InfiniteNetwork(Kernel):
    """The limit of ΦΦᵀ as every layer widens: K′ = E[φ(u)φ(v)], where (u, v) has covariance σ_w²K + σ_b².

    Parameters
    ----------
    lengthscale
        l. The first layer reads x/l.
    weight_scale, bias_scale
        σ_w and σ_b.
    activation, depth
        φ, which is `cos`, `relu`, `tanh`, `erf` or `linear`, and the number of hidden layers.

    Examples
    --------
    >>> kernel = fl.kernels.InfiniteNetwork(1.0, activation="cos")
    >>> round(kernel(np.array([[0.0]]), np.array([[1.0]])).item(), 3)
    0.607
    """

    lengthscale: Lengthscale
    smoothness: ScalarLike | None = None
    """ν for Matérn frequencies in a first layer of cosines; None for normal weights."""
    weight_scale: ScalarLike = 1.0
    bias_scale: ScalarLike = 1.0
    activation: str = static(default="cos")
    depth: int = static(default=1)

    def gram(self, x: Rows, z: Points) -> Gram:
        if self.activation == "cos":
            # Every layer has unit variance, so exp(−Var(u − v)/2) = exp(−σ_w²(1 − K)).
            def deepen(_: Array, gram: Array) -> Array:
                return jnp.exp(self.weight_scale**2 * (gram - 1))

            return jax.lax.fori_loop(1, self.depth, deepen, self._first_cosines().gram(x, z))

        def layer(_: Array, moments: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            a, b, c = (self.weight_scale**2 * moment + self.bias_scale**2 for moment in moments)
            expectation = getattr(activations, self.activation)
            return expectation(a, a, a), expectation(b, b, b), expectation(a, b, c)

        scale = per_input(self.lengthscale, x.shape[1])[None, :]
        h, g = x / scale, z / scale
        moments = (h**2).sum(1)[:, None], (g**2).sum(1)[None, :], h @ g.T
        return jax.lax.fori_loop(0, self.depth, layer, moments)[2]

    def spectral_density(self, omega: Frequencies, axis: int = 0) -> Density | None:
        return self._first_cosines().spectral_density(omega, axis) if self._radial else None

    def spectrum(self, rng: np.random.Generator, count: int, dim: int) -> Spectrum | None:
        return self._first_cosines().spectrum(rng, count, dim) if self._radial else None

    def draw(self, rng: np.random.Generator, width: int, dim: int) -> FiniteNetwork:
        """A network from the prior whose limit this is."""
        layers = []
        for index in range(self.depth):
            weights = np.asarray(self.weight_scale) * rng.standard_normal((width, width if index else dim))
            if index == 0 and self.smoothness is not None:
                nu = np.asarray(self.smoothness)
                weights /= np.sqrt(rng.gamma(nu, 1 / nu, (width, 1)))
            if self.activation == "cos":
                bias = rng.uniform(0, 2 * np.pi, (width, 1))
            else:
                bias = np.asarray(self.bias_scale) * rng.standard_normal((width, 1))
            layers.append(np.hstack([weights, bias]))
        return FiniteNetwork(self.lengthscale, tuple(layers), self.activation)

    @property
    def _radial(self) -> bool:
        return self.activation == "cos" and self.depth == 1

    def _first_cosines(self) -> Radial:
        lengthscale = self.lengthscale / self.weight_scale
        return RBF(lengthscale) if self.smoothness is None else Matern(lengthscale, self.smoothness)
