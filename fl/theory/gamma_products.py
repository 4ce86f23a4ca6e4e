"""Integrals over s = c₁⋯c_L, for independent cₗ ~ Gamma(aₗ, rate bₗ), that hold far into its tails.

u = log s has the cumulant function Λ(z) = Σ log Γ(a + z) − log Γ(a) − z·log b, and so the density
(1/2π)∫exp(Λ(z) − zu) dω along any line z = θ + iω. On the line through the saddle point, where Λ′(θ) = u,
nothing cancels, so the trapezoidal rule is accurate relative to the density, however small that is.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.special import digamma, loggamma, polygamma

Nodes = Float[np.ndarray, " nodes"]
Factors = Float[np.ndarray, " factors"]

NODES = 401
NEGLIGIBLE = 36.0
"""Terms this many nats below the largest are left out."""
REACH = 200.0
"""The largest |log s| that is looked at."""


class GammaProduct:
    """The law of u = log s. Equal factors are counted and not repeated, so depth costs nothing."""

    def __init__(self, shapes: Factors, rates: Factors) -> None:
        self.shapes, self.counts = np.unique(shapes, return_counts=True)
        self.log_rate = np.log(rates).sum()

    def log_density(self, u: Nodes) -> Nodes:
        tilted, sd, rough = self._saddle(u)
        corrections = np.empty(len(u))
        for node, shapes in enumerate(tilted):
            # The tilted law's tails fall at least as exp(−|u|/sd), which bounds the error of this step.
            step = 2 * np.pi / (NEGLIGIBLE * sd[node])
            omega = np.arange(step, 9 * shapes[0] ** 0.5 + 20, step)
            exponents = (loggamma(shapes + 1j * omega[:, None]) - loggamma(shapes)) @ self.counts
            waves = np.exp(exponents - 1j * omega * (u[node] + self.log_rate)).real
            corrections[node] = step * (1 + 2 * waves.sum()) * sd[node] / np.sqrt(2 * np.pi)
        return rough + np.log(corrections)

    def quadrature(self, log_likelihood: Callable[[Nodes], Nodes]) -> tuple[Nodes, Nodes]:
        """Values of s, and the logarithms of masses that sum to E[exp(log_likelihood(s))].

        The grid closes in on where the mass is, as judged by the saddle-point approximation.
        """
        low, high = -REACH, REACH
        while True:
            u = np.linspace(low, high, NODES)
            rough = self._saddle(u)[2] + log_likelihood(np.exp(u))
            first, last = np.flatnonzero(rough > rough.max() - NEGLIGIBLE)[[0, -1]]
            if max(-u[first], u[last]) == REACH:
                raise OverflowError(f"the scale lies beyond exp(±{REACH:g})")
            if last - first > NODES // 2:
                u = u[first : last + 1]
                return np.exp(u), self.log_density(u) + log_likelihood(np.exp(u)) + np.log(u[1] - u[0])
            low, high = u[max(first - 1, 0)], u[min(last + 1, NODES - 1)]

    def _saddle(self, u: Nodes) -> tuple[Float[np.ndarray, "nodes shapes"], Nodes, Nodes]:
        """The shapes a + θ, the sd √Λ″(θ), and the saddle-point approximation of the log density."""
        above = self.shapes - self.shapes[0]
        log_least = np.zeros(len(u))
        for step in 2.0 ** np.arange(7, -42, -1):  # Bisection in log(a + θ), for the least a.
            slopes = digamma(np.exp(log_least)[:, None] + above) @ self.counts - self.log_rate
            log_least += np.where(slopes < u, step, -step)
        tilted = np.exp(log_least)[:, None] + above
        theta, sd = tilted[:, 0] - self.shapes[0], np.sqrt(polygamma(1, tilted) @ self.counts)
        exponent = (loggamma(tilted) - loggamma(self.shapes)) @ self.counts - theta * (u + self.log_rate)
        return tilted, sd, exponent - np.log(np.sqrt(2 * np.pi) * sd)
