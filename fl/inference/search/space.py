"""A GP's hyperparameters as one vector that is measured against the rows, and the penalty on that vector."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fl.inference.optimise.spectral_starts import SpectralStarts
from fl.models import Hyper, Model

Vector = Float[np.ndarray, " coordinates"]
OFF = -60.0
"""The log variance of a term that is left out."""
RELEVANCE, GROWTH = 2.0, 0.1
"""Over the number of inputs, the squared scales of the Cauchy priors on what varies from input to input."""
BROAD = 3.0
"""The scale of the Cauchy prior on any other logarithm."""
ROWS_PER_INPUT = 10
LEAST_RELEVANCE, LEAST_GROWTH = 0.5, 0.15
"""With fewer rows per input than that, smaller logarithms than these are set to zero."""


class Parts(NamedTuple):
    """What a candidate kernel keeps."""

    terms: frozenset[int]
    growth: bool = False


class Space:
    """The coordinates are logarithms of ratios to what the rows suggest.

    At zero, the noise sd is the targets' sd, each term's variance is their mean square, and
    each lengthscale is √d times its input's sd. Other hyperparameters have their given values. A lengthscale
    with an entry per input has one more coordinate, a level, which is added to all of its entries.
    """

    def __init__(self, model: Model, x: np.ndarray, y: np.ndarray) -> None:
        self.hypers, self.dim, self.count = model.learned_hypers(), x.shape[1], y.size
        self.spread, self.size = (
            np.where(np.ptp(x, axis=0) > 0, x.std(0), 1),
            float(np.sqrt(np.mean(y**2))) or 1.0,
        )
        self.scatter = float(np.sqrt(y.var(0).mean())) if np.ptp(y, axis=0).any() else self.size
        ends = np.cumsum([hyper.value.size for hyper in self.hypers.values()])
        self.places = dict(zip(self.hypers, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        lengths = [name for name, hyper in self.hypers.items() if hyper.kind == "lengthscale"]
        listed = [name for name in lengths if len(self.places[name]) == self.dim > 1]
        self.levels = {name: ends[-1] + number for number, name in enumerate(listed)}
        self.length = ends[-1] + len(listed)
        self.distances = [name for name in lengths if model.is_distance(self.hypers[name])]
        """The lengthscales that are in the inputs' units."""
        self.terms = [[model.name_of(hyper) for hyper in term if hyper.learned] for term in model.terms()]
        self.variances = [
            self.places[model.name_of(term[0])][0] if term[0].learned else None for term in model.terms()
        ]
        """The coordinate that scales each term, if one does."""
        self.spectral = SpectralStarts(model, x, y)
        self.peaks = {n: u for n, u in self.spectral().items() if self.hypers[n].kind == "period"}
        """The periods of a spectral mixture, which are measured from the periodogram's peaks."""
        self.origin = np.concatenate([self._origin(name, hyper) for name, hyper in self.hypers.items()])

    def _origin(self, name: str, hyper: Hyper) -> np.ndarray:
        if name in self.peaks:
            return np.ravel(self.peaks[name])
        centre = np.asarray(hyper.centre.get_value())
        suggested: Any = {"noise": self.scatter, "growth": 1.0}.get(hyper.kind, centre)
        if name in self.distances:
            suggested = self.spread * self.dim**0.5 if name in self.levels else np.linalg.norm(self.spread)
        return np.broadcast_to(np.log(suggested / centre), hyper.value.shape).ravel()

    def named(self, kind: str, term: int | None = None) -> list[str]:
        among = self.hypers if term is None else self.terms[term]
        return [name for name in among if self.hypers[name].kind == kind]

    def level(self, name: str) -> np.ndarray:
        """The coordinates that move the whole of this hyperparameter."""
        return np.array([self.levels[name]]) if name in self.levels else self.places[name]

    def theta(self, vector: Vector) -> dict[str, np.ndarray]:
        flat = self.origin + vector[: len(self.origin)]
        return {
            name: (flat[place] + (vector[self.levels[name]] if name in self.levels else 0)).reshape(
                self.hypers[name].value.shape
            )
            for name, place in self.places.items()
        }

    def vector(self, theta: dict[str, np.ndarray]) -> Vector:
        vector = np.zeros(self.length)
        for name, place in self.places.items():
            vector[place] = np.ravel(theta[name]) - self.origin[place]
            if name in self.levels:
                vector[self.levels[name]] = level = np.median(vector[place])
                vector[place] -= level
        return vector

    def pulled_back(self, gradient: np.ndarray) -> Vector:
        """A gradient in the flattened θ, as one in the coordinates."""
        return np.concatenate([gradient, [gradient[self.places[name]].sum() for name in self.levels]])

    def moving(self, parts: Parts) -> list[str]:
        dropped = {name for term, names in enumerate(self.terms) if term not in parts.terms for name in names}
        flat = set() if parts.growth else set(self.named("growth"))
        return [name for name in self.hypers if name not in dropped | flat]

    def free(self, parts: Parts) -> Bool[np.ndarray, " coordinates"]:
        free = np.zeros(self.length, bool)
        for name in self.moving(parts):
            free[self.places[name]] = free[self.level(name)] = True
        return free

    @property
    def crowded(self) -> bool:
        """With so many inputs for the rows, even small entries for each can together fit the noise."""
        return bool(self.levels) and self.count < ROWS_PER_INPUT * self.dim

    def negligible(self, vector: Vector) -> Bool[np.ndarray, " coordinates"]:
        """The inputs' own entries that hardly set them apart."""
        least = np.zeros(self.length)
        for names, size in ((list(self.levels), LEAST_RELEVANCE), (self.named("growth"), LEAST_GROWTH)):
            for name in names:
                least[self.places[name]] = size
        return np.abs(vector) < least

    def restricted(self, vector: Vector, parts: Parts) -> Vector:
        vector = np.where(self.free(parts), vector, 0.0)
        for term, place in enumerate(self.variances):
            if term not in parts.terms:
                vector[place] = OFF
        return vector

    def penalty(self, vector: Vector, parts: Parts, looseness: float = 1.0) -> tuple[float, Vector]:
        """−log prior, but for a constant, plus a charge for what is kept; and its gradient.

        The noise variance is exponential, so that in its logarithm the mode is never at zero noise. Each
        other coordinate u costs log(1 + u²/s²). For an input's own entry s² ∝ 1/d, so that setting one input
        apart costs about log d, which is what the luckiest of d idle inputs gains. `looseness` multiplies
        that s. The first term is charged 1 nat and each further one 2; each hyperparameter beyond two, ½ log
        N.
        """
        squares, moving = np.full(self.length, BROAD**2), self.moving(parts)
        for name in self.levels:
            squares[self.places[name]] = looseness**2 * RELEVANCE / self.dim
        for name in self.named("growth"):
            squares[self.places[name]] = looseness**2 * GROWTH / self.dim
        costs, gradient = np.log1p(vector**2 / squares), 2 * vector / (squares + vector**2)
        for place in (self.places[name] for name in self.named("noise")):
            ratio = np.exp(2 * np.minimum(vector[place], 20))
            costs[place], gradient[place] = ratio - 2 * vector[place], 2 * ratio - 2
        free, kept = self.free(parts), len(moving) - len(self.named("noise"))
        charge = max(2 * len(parts.terms) - 1, 0) + max(kept - 2, 0) * np.log(self.count) / 2
        return costs[free].sum() + charge, gradient * free
