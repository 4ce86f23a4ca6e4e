"""The candidates that a kernel search tries, in order, each with a start that is taken from the rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fl.inference.optimise.spectral_starts import SET_STARTS
from fl.inference.search.space import Parts, Space, Vector
from fl.periodogram import likeliest_period, strongest_wave

SHORT, IDLE = np.log(0.2), 2.5
"""Log ratios to the usual lengthscale: of a short start, and of inputs that show no wave when others do."""
LOOSE = 10.0
MOST_WAVES = 5


class Start(NamedTuple):
    vector: Vector
    parts: Parts
    looseness: float = 1.0
    """If it is above 1, the fit is first made under a penalty so much looser."""


Trial = Callable[[Start], Start | None]
"""From the best candidate so far to the next start, if there is anything to try."""


class Trials:
    def __init__(self, space: Space, x: np.ndarray, y: np.ndarray, given: Vector) -> None:
        self.space, self.x, self.y, self.given = space, x, y, given
        self.period = likeliest_period(x, y) if space.named("period") else None
        self.all = frozenset(range(len(space.terms)))
        self.kept = frozenset(term for term in self.all if space.variances[term] is None)
        """A term whose variance is fixed cannot be left out."""

    def listed(self) -> list[Trial]:
        """The noise; the first term from several starts; the others, alone and added; growth; all."""
        space, optional = self.space, sorted(self.all - self.kept)
        trials: list[Trial] = [
            lambda _: self.alone(0)._replace(parts=Parts(self.kept)),
            lambda _: self.alone(0),
        ]
        if space.distances:
            trials += [lambda _: self.alone(0, SHORT, 0.1), lambda _: self.on_waves()]
        if space.levels:
            trials += [lambda _: self.on_pair(), lambda _: self.alone(0)._replace(looseness=LOOSE)]
        trials += [partial(lambda term, _: self.alone(term), term) for term in optional if term]
        trials += [partial(self.with_term, term) for term in reversed(optional)]
        if space.spectral:
            trials += [partial(self.on_peaks, *each) for each in self.mixtures()]
        if space.named("growth"):
            trials.append(lambda best: Start(best.vector, best.parts._replace(growth=True)))
        return [*trials, lambda _: Start(self.given, Parts(self.all, True), LOOSE)]

    def alone(self, term: int, length: float = 0.0, noise: float = 0.3) -> Start:
        """`length` is the log ratio to the usual lengthscale, and `noise` the ratio to the targets' size."""
        space, vector = self.space, np.zeros(self.space.length)
        for name in space.distances:
            vector[space.level(name)] = length
        for name in space.named("noise"):
            vector[space.places[name]] = np.log(noise)
        for name in set(space.named("period")) - set(space.peaks) if self.period else ():
            vector[space.places[name]] = np.log(self.period / np.ravel(space.hypers[name].centre.get_value()))
        return Start(vector, Parts(self.kept | {term}))

    def on_waves(self) -> Start:
        """Each input along which the periodogram has a clear peak starts with a quarter of its period."""
        space, start = self.space, self.alone(0)
        waves = [strongest_wave(column, self.y) for column in self.x.T]
        order = np.argsort([-wave.power for wave in waves], kind="stable")
        clear = [order[0], *(axis for axis in order[1:MOST_WAVES] if waves[axis].chance < 0.5 / space.dim)]
        lengths = np.full(space.dim, IDLE)
        for axis in (axis for axis in clear if np.isfinite(waves[axis].period)):
            lengths[axis] = np.log(waves[axis].period / 4 / space.spread[axis] / space.dim**0.5)
        for name in space.distances:
            start.vector[space.level(name)] = IDLE if name in space.levels else lengths[order[0]]
            if name in space.levels:
                start.vector[space.places[name]] = lengths - IDLE
        return start

    def mixtures(self) -> list[tuple[int, int]]:
        """Each of the `SpectralStarts` that is not random, with each number of terms."""
        return [(number, terms) for terms in range(1, len(self.all) + 1) for number in range(SET_STARTS)]

    def on_peaks(self, number: int, terms: int, _: Start) -> Start:
        """The first few terms together, with their spectral components on the periodogram's peaks."""
        theta = self.space.theta(self.alone(0).vector) | self.space.spectral(number)
        return Start(self.space.vector(theta), Parts(self.kept | frozenset(range(terms))))

    def on_pair(self) -> Start:
        """Two inputs that matter only together show in no periodogram, but their product goes with y."""
        space, start = self.space, self.alone(0)
        z, y = (self.x - self.x.mean(0)) / space.spread, self.y - self.y.mean(0)
        sums = sum((z.T @ (z * task[:, None])) ** 2 for task in y.T)
        scores = np.triu(sums / np.maximum((z**2).T @ z**2, 1), 1)
        pair = list(np.unravel_index(scores.argmax(), scores.shape))
        for name in (name for name in space.distances if name in space.levels):
            start.vector[space.levels[name]] = IDLE
            start.vector[space.places[name][pair]] = np.log(2 / space.dim**0.5) - IDLE
        return start

    def with_term(self, term: int, best: Start) -> Start | None:
        """The new term starts with the noise's variance, which it may turn out to explain."""
        if term in best.parts.terms:
            return None
        space, vector = self.space, best.vector.copy()
        fresh = self.alone(term).vector
        for name in space.terms[term]:
            vector[space.places[name]], vector[space.level(name)] = (
                fresh[space.places[name]],
                fresh[space.level(name)],
            )
        noises = [vector[space.places[name]].item() for name in space.named("noise")]
        vector[space.variances[term]] = 2 * min(noises, default=-1.0)
        return Start(vector, best.parts._replace(terms=best.parts.terms | {term}))
