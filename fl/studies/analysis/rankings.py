"""Which arm does best, and which of the others are shown to do worse."""

import math
from dataclasses import dataclass, replace

from fl.studies.analysis.intervals import TAIL
from fl.studies.analysis.results import Results
from fl.studies.analysis.verdicts import Verdict, verdicts
from fl.studies.planning.selection import Absent, rivals_of
from fl.studies.planning.spec import Ranking


@dataclass(frozen=True)
class Standing:
    when: str
    metric: str
    best: str
    others: list[Verdict]
    """Each one's paired contrast with the best, nearest first. It is supported if that one is worse."""


def _standing(ranking: Ranking, results: Results) -> Standing:
    among, sign = ranking.among, 1 if ranking.best == "lowest" else -1

    def badness(verdict: Verdict) -> float:
        return math.inf if verdict.effect is None else sign * (verdict.effect - ranking.log)

    def contrasts(base: object) -> dict[object, Verdict]:
        found = {}
        for level in (level for level in levels if level != base):
            (verdict,) = verdicts((ranking.hypothesis(contrast={among: (level, base)}),), results, tail)
            found[level] = replace(verdict, case=str(level))
        return dict(sorted(found.items(), key=lambda pair: badness(pair[1])))

    levels = rivals_of(ranking, results.design, strict=False)
    # Any of a level's rivals may come first by luck, so they share its chance of being called worse.
    tail = TAIL / (len(levels) - 1)
    means = verdicts((ranking.hypothesis(each=among),), results)
    first = min(means, key=badness)
    if first.effect is None:
        raise Absent("no cell has a result")
    # A mean leaves out other replicates than a paired contrast does, so the contrasts have the last word.
    leader, verdict = next(iter(contrasts(first.labels[among]).items()))
    best = leader if badness(verdict) < 0 else first.labels[among]
    (metric,) = ranking.metrics.values()
    return Standing(ranking.when, metric, str(best), list(contrasts(best).values()))


def standings(rankings: tuple[Ranking, ...], results: Results) -> list[Standing]:
    """A ranking that lacks cells or results has none."""
    found = []
    for ranking in rankings:
        try:
            found.append(_standing(ranking, results))
        except Absent:
            continue
    return found
