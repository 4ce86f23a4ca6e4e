"""Features φ with φ(x)·φ(z) ≈ k(x, z), so that φ(x)·ξ with normal ξ is a draw of a whole function."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import gammaincinv, gammaln, logsumexp, softmax

from fl.kernels import nodes
from fl.kernels.base import Kernel, Product, Scaled, Sum
from fl.kernels.network import FiniteNetwork, InfiniteNetwork
from fl.kernels.nonstationary import Envelope, Linear, Nonstationary

Inputs = Float[np.ndarray, "rows dim"]
Features = Float[np.ndarray, "rows width"]
Expansion = Callable[[Inputs], Features]

FREQUENCIES = 4096
DEEP_WIDTH = 1024
"""The width of the deep network that stands in for an infinite one, at a cost of its square."""

_network_features = jax.jit(lambda network, x: network.features(x))
_amplitude = jax.jit(lambda kernel, x: kernel.amplitude(x))
_local = jax.jit(lambda kernel, share, dim: kernel.local(share, dim), static_argnums=2)
_share = jax.jit(lambda kernel, x: kernel.share(x))


def expand(kernel: Kernel, rng: np.random.Generator, dim: int) -> Expansion:
    match kernel:
        case Scaled(variance, unit):
            inner = expand(unit, rng, dim)
            return inner if variance == 1 else lambda x: np.sqrt(np.asarray(variance)) * inner(x)
        case Sum(left, right):
            parts = expand(left, rng, dim), expand(right, rng, dim)
            return lambda x: np.hstack([part(x) for part in parts])
        case Product(left, right):
            return _product(expand(left, rng, dim), expand(right, rng, dim), rng, dim)
        case Linear(lengthscale):
            return lambda x: x / np.asarray(lengthscale)
        case Envelope():
            return lambda x: np.asarray(_amplitude(kernel, x))[:, None]
        case FiniteNetwork():
            return lambda x: np.asarray(_network_features(kernel, x))
        case Nonstationary():
            return _nonstationary(kernel, rng, dim)
    spectrum = kernel.spectrum(rng, FREQUENCIES, dim)
    if spectrum is not None:
        amplitudes = np.sqrt(spectrum.weights)
        return lambda x: _waves(x, spectrum.frequencies, amplitudes)
    assert isinstance(kernel, InfiniteNetwork)
    return expand(kernel.draw(rng, FREQUENCIES if kernel.depth == 1 else DEEP_WIDTH, dim), rng, dim)


def _waves(x: Inputs, frequencies: Float[np.ndarray, "count dim"], amplitudes: np.ndarray) -> Features:
    """Amplitudes times cos ω·x and sin ω·x, both from one half-angle tangent, which NumPy vectorises."""
    tangent = np.tan(np.dot(x / 2, frequencies.T))
    twice = 2 * amplitudes / (1 + tangent**2)
    waves = np.empty((len(x), 2, len(frequencies)))
    np.subtract(twice, amplitudes, out=waves[:, 0])
    np.multiply(twice, tangent, out=waves[:, 1])
    return waves.reshape(len(x), 2 * len(frequencies))


def _product(left: Expansion, right: Expansion, rng: np.random.Generator, dim: int) -> Expansion:
    """Products of pairs of features: all of them if they are few, else a uniform sample."""
    widths = [part(np.zeros((1, dim))).shape[1] for part in (left, right)]
    pairs = widths[0] * widths[1]
    chosen = np.sort(rng.choice(pairs, min(pairs, 4 * FREQUENCIES), replace=False))
    first, second = np.divmod(chosen, widths[1])
    return lambda x: (pairs / len(chosen)) ** 0.5 * left(x).take(first, 1) * right(x).take(second, 1)


def _nonstationary(kernel: Nonstationary, rng: np.random.Generator, dim: int) -> Expansion:
    """k(x, z) = ∫ √(p_x p_z) cos ω·(x − z), where p_x is the law of G ~ Gamma(ν(x)) and ω ~ N(0, 1/a(x)G).

    The nodes come from an equal mixture of these laws, taken along the way from left to right.
    """
    stops = np.linspace(0, 1, 4 if kernel.blend else 2)
    a, nu = map(np.asarray, _local(kernel, stops, dim))
    tail, weights = nodes.tail_probabilities(FREQUENCIES // len(stops))
    scales = [gammaincinv(shape, tail) for shape in nu]
    frequencies = np.concatenate(
        [
            nodes.normal_radii(1 - nodes.rotation(rng, len(g)), dim)[:, None]
            * nodes.directions(rng, len(g), dim)
            / np.sqrt(np.outer(g, squares))
            for g, squares in zip(scales, a.T, strict=True)
        ]
    )
    g = np.concatenate(scales)
    statistics = np.vstack([np.log(g), -g * frequencies.T**2 / 2])

    def log_density(a: np.ndarray, nu: np.ndarray) -> np.ndarray:
        """Up to a function of the node alone."""
        return np.vstack([nu, a]).T @ statistics + (np.log(a).sum(0) / 2 - gammaln(nu))[:, None]

    log_ratio = np.log(np.tile(weights, len(stops))) - logsumexp(log_density(a, nu), axis=0)

    def amplitudes(a: np.ndarray, nu: np.ndarray) -> np.ndarray:
        return np.sqrt(softmax(log_density(a, nu) + log_ratio, axis=1))

    if not kernel.blend:
        sides = amplitudes(a, nu)
        return lambda x: _waves(x, frequencies, sides[np.asarray(_share(kernel, x), int)])
    return lambda x: _waves(
        x, frequencies, amplitudes(*map(np.asarray, _local(kernel, _share(kernel, x), dim)))
    )
