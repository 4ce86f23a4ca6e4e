"""Parallel tempering over the noise: rung k adds the variance τ_k² to it, and τ₀ = 0.

A learned noise shrinks to make up for any τ below it, and such a rung would be no hotter than the first. So
there each τ is the whole sd that its rung should have, and an exchange leaves each rung its own noise.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, ScalarLike

from fl.gaussian import Scalar
from fl.inference.collapsed.moves import Info, Target
from fl.models import Model, Theta

HOTTEST = 3.0
"""The factor by which each tier of an automatic ladder raises the noise."""
MOST_RUNGS = 10
"""Of a first ladder."""
EXCHANGES, TOP_EVIDENCE = "ladder/exchanges", "ladder/top_evidence"
"""Records: one whose mean is each pair of neighbours' rate of exchange, and the hottest log evidence."""
REJECTION = 0.5
"""Between neighbours, at which θ makes the most round trips for the work (Syed et al. 2022)."""


def noise_gives_way(model: Model) -> bool:
    """With an explicit readout, a rung takes a power of the likelihood and adds no variance."""
    return model.noise.learned and not model.has_explicit_readout()


def _extras(noise: float, levels: np.ndarray, gives_way: bool) -> np.ndarray:
    """The τ_k² at which the logarithm of the whole sd is above that of the noise by these levels."""
    return noise**2 * (np.expm1(2 * levels) + gives_way * (levels > 0))


def _log_growth(observations: int) -> float:
    return 1.7 / np.sqrt(max(observations, 10))


def rungs_needed(observations: int) -> int:
    return min(1 + int(np.ceil(np.log(HOTTEST) / _log_growth(observations))), MOST_RUNGS)


def ladder(
    noise: float, observations: int, rungs: int, gives_way: bool = False
) -> Float[np.ndarray, " rungs"]:
    """The τ_k² for which the total sd grows geometrically, by steps that shrink as 1/√observations."""
    return _extras(max(noise, 1e-3), _log_growth(observations) * np.arange(rungs), gives_way)


class Barrier(NamedTuple):
    """How hard it is to climb a ladder: the sum of the rejection rates below each rung."""

    noise: float
    levels: Float[np.ndarray, " rungs"]
    """The logarithm of each rung's whole sd over the noise."""
    heights: Float[np.ndarray, " rungs"]
    gives_way: bool = False

    @classmethod
    def of(
        cls, noise: float, extras: np.ndarray, rejections: np.ndarray, gives_way: bool = False
    ) -> "Barrier":
        # No step is taken to be free, so that the rungs stay distinct.
        noise, steps = max(noise, 1e-3), np.maximum(rejections, 0.01)
        if gives_way:
            # The noise may have been found to be larger since the ladder was made.
            noise = min(noise, 0.99 * extras[1] ** 0.5)
        levels = 0.5 * np.log1p(extras / noise**2 - gives_way * (extras > 0))
        return cls(noise, levels, np.append(0, np.cumsum(steps)), gives_way)

    def hotter(self) -> "Barrier":
        """With one more tier, as steep as the top of this ladder."""
        slope, tier = np.diff(self.heights)[-1] / np.diff(self.levels)[-1], np.log(HOTTEST)
        levels, heights = self.levels[-1] + tier, self.heights[-1] + slope * tier
        return self._replace(levels=np.append(self.levels, levels), heights=np.append(self.heights, heights))

    def rungs_needed(self) -> int:
        return 1 + int(np.ceil(self.heights[-1] / REJECTION))

    def ladder(self, rungs: int) -> Float[np.ndarray, " new"]:
        """The τ_k² between which exchanges are rejected equally often."""
        levels = np.interp(np.linspace(0, self.heights[-1], rungs), self.heights, self.levels)
        return _extras(self.noise, levels, self.gives_way)


def exchange(
    key: PRNGKeyArray, target: Target, thetas: Theta, extras: Array, parity: Array
) -> tuple[Theta, Info]:
    """Offer each even (or odd) rung's θ to the rung above."""
    rung = jnp.arange(len(extras))
    partner = jnp.clip(jnp.where(rung % 2 == parity, rung + 1, rung - 1), 0, len(extras) - 1)

    staying = {target.model.name_of(target.model.noise)} if noise_gives_way(target.model) else set()

    def scores(entry: tuple[Theta, Array]) -> tuple[Array, Array]:
        theta, places = entry

        def on(place: Array) -> tuple[Scalar, Scalar]:
            placed = theta | {name: thetas[name][place] for name in staying}
            prior = target.model.at(placed).log_prior() if staying else jnp.zeros((), extras.dtype)
            return target._replace(extra_variance=extras[place]).log_evidence(placed), prior

        return jax.lax.map(on, places)

    evidences, priors = jax.lax.map(scores, (thetas, jnp.stack([partner, rung], axis=1)))
    there, here = (evidences + priors).T
    gains = there - here
    uniform = jax.random.uniform(key, rung.shape)[jnp.minimum(rung, partner)]
    traded = (jnp.log(uniform) < gains + gains[partner]) & (partner != rung)
    source = jnp.where(traded, partner, rung)
    rates = 2.0 * (traded & (partner > rung))[:-1]  # Each pair is tried every other time.
    info = {EXCHANGES: rates, TOP_EVIDENCE: evidences[-1, 1], "exchange_acceptance": rates.mean()}
    return {name: values if name in staying else values[source] for name, values in thetas.items()}, info


def annealing_variance(target: Target, done: Array, annealed: ScalarLike) -> Scalar:
    """What to add to the noise variance in iteration `done` of a warm-up: exactly 0 from `annealed` on.

    The whole sd falls geometrically from half that of y to the noise, or to a thousandth if that is learned.
    """
    first, progress = 0.5 * target.spread(), done / jnp.maximum(annealed, 1)
    if target.model.noise.learned:
        variance = (first * 2e-3**progress) ** 2
    else:
        noise = target.model.noise()
        variance = (first ** (1 - progress) * noise**progress) ** 2 - noise**2
    return jnp.where(done < annealed, jnp.maximum(variance, 0), 0)
