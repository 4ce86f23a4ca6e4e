"""Which arm does best, and which of the others are shown to do worse."""

from dataclasses import dataclass, replace

from fl.studies.results import Results
from fl.studies.selection import Absent, rivals_of
from fl.studies.spec import Ranking
from fl.studies.verdicts import Verdict, verdicts


@dataclass(frozen=True)
class Standing:
    when: str
    metric: str
    best: str
    others: list[Verdict]
    """Each one's paired contrast with the best, nearest first. It is supported if that one is worse."""


def _standing(ranking: Ranking, results: Results) -> Standing:
    among, sign = ranking.among, 1 if ranking.best == "lowest" else -1

    def contrasts(base: object) -> dict[object, Verdict]:
        found = {}
        for level in (level for level in levels if level != base):
            (verdict,) = verdicts((ranking.hypothesis(contrast={among: (level, base)}),), results)
            if verdict.effect is None:
                raise Absent(f"{level} has no result")
            found[level] = replace(verdict, case=str(level))
        return dict(sorted(found.items(), key=lambda pair: sign * (pair[1].effect or 0)))

    levels = rivals_of(ranking, results.design, strict=False)
    leader, verdict = next(iter(contrasts(levels[0]).items()))
    best = leader if sign * ((verdict.effect or 0) - ranking.log) < 0 else levels[0]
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
