"""Integrals over the prior of one hidden unit, by quasi-Monte Carlo."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.special import log_softmax, ndtri
from scipy.stats import qmc

from fl.errors import InputError
from fl.finite_width.normal_mixture import NormalMixture
from fl.finite_width.setting import Gram, Points, Rows, Setting
from fl.inference.collapsed.moves.proposals import Proposal
from fl.memory import require_memory
from fl.models.network import NetworkModel

PerNode = Float[np.ndarray, " nodes"]
Features = Float[np.ndarray, "nodes rows"]

USUAL_NODES = 2**15
SHARES = (0.6, 0.3, 0.1)
"""Of the nodes, from the prior and from two wider copies of it, since data draw units into its tails."""
FEWEST_EFFECTIVE = 100
"""Nodes. An integral that rests on fewer is refused."""
POINTS_AT_ONCE = 256


def _proposal(model: NetworkModel) -> Proposal:
    layer = model.network.layers[0]
    return Proposal.around(layer.law(), layer.value.shape[1], SHARES)


@jax.jit
def _sample(model: NetworkModel, white: Array, uniform: Array) -> Array:
    return _proposal(model).sample(white, uniform)


@jax.jit
def _log_densities(model: NetworkModel, units: Array) -> tuple[Array, Array]:
    proposal = _proposal(model)
    return proposal.law.log_prob_each(units), proposal.log_prob(units)


@jax.jit
def _features(model: NetworkModel, x: Array, units: Array) -> Array:
    return model.width() ** 0.5 * model.units(x)[0].features(units).T


class UnitNodes:
    """Weighted units that stand for the prior. φ is a unit's feature without the 1/√M, so K = E[φφᵀ]."""

    def __init__(self, setting: Setting, count: int, seed: int) -> None:
        if not isinstance(count, int | np.integer) or count < 2**9 or count & (count - 1):
            raise InputError(f"`nodes` {count!r}: should be a power of 2, and at least 512")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"`seed` {seed!r}: should be a whole number, and at least 0")
        rows, dim = setting.x.shape
        if dim + 2 > qmc.Sobol.MAXDIM:
            raise InputError(f"a unit's law can be integrated for at most {qmc.Sobol.MAXDIM - 2:,} inputs")
        require_memory(5 * count * (rows + dim + POINTS_AT_ONCE), "the theory's units", "lower `nodes`")
        # Half a step of the sequence's resolution keeps every coordinate above 0.
        cube = qmc.Sobol(dim + 2, seed=seed).random(count) + 2.0**-31
        self.setting, self._white, self._uniform = setting, ndtri(cube[:, 1:]), cube[:, 0]
        self.units = np.array(_sample(setting.model, self._white, self._uniform))
        self._weigh(*jax.device_get(_log_densities(setting.model, self.units)))

    def move_towards(self, law: PerNode) -> None:
        """Draw the second half of the nodes anew, from a fit to this law of the present ones."""
        has_phase = self.setting.model.network.layers[0].activation == "cos"
        half, free = slice(len(law) // 2, None), slice(-1 if has_phase else None)
        mixture, self.units = NormalMixture.fitted(self.units[:, free], law), self.units.copy()
        self.units[half, free] = mixture.sample(self._white[half, free], self._uniform[half])
        log_prior, log_first = jax.device_get(_log_densities(self.setting.model, self.units))
        log_second = mixture.log_prob(self.units[:, free]) - has_phase * np.log(2 * np.pi)
        self._weigh(log_prior, np.logaddexp(log_first, log_second))

    def _weigh(self, log_prior: PerNode, log_proposal: PerNode) -> None:
        self.log_prior = log_softmax(log_prior - log_proposal)
        self.prior = np.exp(self.log_prior)
        self.train = self.features(self.setting.x)

    def features(self, x: Rows) -> Features:
        return np.asarray(_features(self.setting.model, x, self.units))

    def blocks(self, at: Points) -> Iterator[tuple[slice, Features]]:
        """The features of a few points at a time, with their place among `at`."""
        for start in range(0, len(at), POINTS_AT_ONCE):
            block = slice(start, start + POINTS_AT_ONCE)
            yield block, self.features(at[block])

    def gram(self, x: Rows, z: Points, weights: PerNode) -> Gram:
        """The mean of φ(x)·φ(z) under these weights. Only its change from the prior is left to the nodes."""
        gram = self.setting.limit(x, z)
        for rows, left in self.blocks(x):
            for columns, right in self.blocks(z):
                gram[rows, columns] += ((weights - self.prior) * left.T) @ right
        return gram


def effective_nodes(*terms: PerNode) -> float:
    """The least of Kish's effective sample sizes of some sums over the nodes."""
    return float(min(np.abs(each).sum() ** 2 / (each**2).sum() for each in terms if each.any()))


def require_enough(effective: float, nodes: int) -> None:
    if not effective >= FEWEST_EFFECTIVE:
        raise InputError(
            f"the law of a unit rests on about {effective:.0f} of its {nodes:,} nodes, and needs "
            f"{FEWEST_EFFECTIVE}; raise `nodes`, or use fewer inputs or more noise"
        )
