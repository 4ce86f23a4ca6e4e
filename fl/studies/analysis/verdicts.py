"""A hypothesis's verdict, from one effect per replicate."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

from fl.errors import nearest
from fl.studies.analysis.results import Results
from fl.studies.planning.design import METRIC, described
from fl.studies.planning.selection import Absent, Case, cases_of
from fl.studies.planning.spec import FEWEST_REPLICATES, Hypothesis, several

MOST_REPLICATES = 10_000
POWER = 0.8
Outcome = Literal["supported", "refuted", "undecided"]


class Interval(NamedTuple):
    """A mean, and Student's 95% interval for it. What too few values leave undefined is NaN."""

    mean: float
    low: float
    high: float
    count: int  # type: ignore[assignment]

    @classmethod
    def of(cls, values: Float[np.ndarray, " values"]) -> "Interval":
        values = values[np.isfinite(values)]
        count = len(values)
        mean = values.mean() if count else np.nan
        half = stats.t.ppf(0.975, count - 1) * values.std(ddof=1) / count**0.5 if count > 1 else np.nan
        return cls(float(mean), float(mean - half), float(mean + half), count)

    def exp(self) -> "Interval":
        return Interval(*np.exp(self[:3]).tolist(), self.count)  # type: ignore[call-arg]


@dataclass(frozen=True)
class Finding:
    verdict: Outcome
    effect: float | None
    low: float | None
    high: float | None
    replicates: int


@dataclass(frozen=True)
class Verdict(Finding):
    claim: str
    case: str
    labels: dict[str, Any]
    """The case, by axis."""
    table: str
    measure: str
    """What the effect is."""
    expected: str
    standardised: float | None
    """The effect's distance from the hypothesis's value, in sds between replicates."""
    cells: int
    unconverged: int
    missing: int
    """Cells that failed, have not run or lack the number. Their replicates are left out."""
    converged_only: Finding
    """From the replicates whose cells all converged."""
    needed: int | None
    """The replicates that would probably decide an undecided claim, if its effect is as measured."""
    note: str


def _region(hypothesis: Hypothesis) -> tuple[float, float, float]:
    """The hypothesis's value, and the ends of the range of effects that would bear it out."""
    value = float(hypothesis.is_ratio) if hypothesis.value is None else hypothesis.value
    if (margin := hypothesis.margin) is None:
        return (value, value, np.inf) if hypothesis.expect == "above" else (value, -np.inf, value)
    if hypothesis.is_ratio:
        return value, value / (1 + margin), value * (1 + margin)
    return value, value - margin, value + margin


def _number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def finding(hypothesis: Hypothesis, effects: Float[np.ndarray, " replicates"]) -> Finding:
    """Supported if the whole interval lies inside the hypothesis's range, and refuted if none of it does."""
    _, least, most = _region(hypothesis)
    mean, low, high, count = Interval.of(effects).exp() if hypothesis.is_ratio else Interval.of(effects)
    verdict: Outcome = "undecided"
    if count >= FEWEST_REPLICATES and least < low and high < most:
        verdict = "supported"
    elif count >= FEWEST_REPLICATES and (high <= least or most <= low):
        verdict = "refuted"
    return Finding(verdict, _number(mean), _number(low), _number(high), count)


def replicates_needed(hypothesis: Hypothesis, effects: Float[np.ndarray, " replicates"]) -> int | None:
    """The fewest that give a verdict four times in five, if these effects have the true mean and sd.

    None means more than `MOST_REPLICATES`.
    """
    counts = np.arange(max(len(effects) + 1, FEWEST_REPLICATES), MOST_REPLICATES + 1)
    ends, law = np.array(_region(hypothesis)[1:]), stats.t(counts - 1)
    with np.errstate(all="ignore"):
        ends = np.log(np.maximum(ends, 0)) if hypothesis.is_ratio else ends
        least, most = (ends[:, None] - effects.mean()) * np.sqrt(counts) / effects.std(ddof=1)
    half = law.ppf(0.975)
    inside = np.maximum(law.cdf(most - half) - law.cdf(least + half), 0)
    outside = law.cdf(least - half) + law.sf(most + half)
    return next(iter(counts[np.maximum(inside, outside) >= POWER].tolist()), None)


def _measure(hypothesis: Hypothesis, case: Case) -> str:
    def side(axis: str, levels: object) -> str:
        titles = several(levels)
        return " and ".join(str(hypothesis.metrics.get(str(t), t) if axis == METRIC else t) for t in titles)

    metrics = list(dict.fromkeys(entry.metric for entry in case.entries))
    text = "" if METRIC in hypothesis.contrast else ", ".join(metrics)
    text += f" over {hypothesis.over}" if hypothesis.over and text else ""
    if hypothesis.slope:
        against = hypothesis.scale.replace("x", hypothesis.slope)
        text = f"slope of {'log ' * hypothesis.log}{text or 'each'} against {against}"
    if hypothesis.limit:
        text = f"limit of {text or 'each'} as {hypothesis.scale.replace('x', hypothesis.limit)} → 0"
    sign = " ÷ " if hypothesis.is_ratio else " − "
    contrasts = (
        f"{axis} " * (axis != METRIC) + sign.join(side(axis, levels) for levels in pair)
        for axis, pair in hypothesis.contrast.items()
    )
    picked = f"{' and '.join(several(hypothesis.pick))} picked by {hypothesis.by}" * bool(hypothesis.pick)
    return "; ".join(filter(None, [text, *contrasts, picked]))


def _verdict(hypothesis: Hypothesis, case: Case, results: Results) -> Verdict:
    values = np.array([results.values(entry, hypothesis) for entry in case.entries])
    effects = case.weights @ values
    # A metric that does not change must not seem to, through rounding alone.
    effects[np.abs(effects) <= 1e-12 * (np.abs(case.weights) @ np.abs(values))] = 0
    points = sorted({point for entry in case.entries for point in entry.points})
    doubtful = np.array([results.unconverged(point) for point in points])
    found, (value, least, most) = finding(hypothesis, effects), _region(hypothesis)
    known = effects[np.isfinite(effects)]
    spread = known.std(ddof=1) if len(known) > 1 else 0
    centre = np.log(value) if hypothesis.is_ratio else value
    lacking = {
        (e.points, s)
        for e, row in zip(case.entries, values, strict=True)
        for s in np.flatnonzero(np.isnan(row))
    }
    note = f"A verdict needs {FEWEST_REPLICATES} replicates." * (found.replicates < FEWEST_REPLICATES)
    needed = None
    if found.verdict == "undecided" and not note:
        needed = replicates_needed(hypothesis, known)
        note = f"About {needed:,}" if needed else f"Over {MOST_REPLICATES:,}"
        note += " replicates would decide it."
    for name in (
        *(entry.metric for entry in case.entries),
        hypothesis.over,
        hypothesis.pick and hypothesis.by,
    ):
        if name and results.names and name not in results.names:
            note = f"No cell has the metric {name}{nearest(name, results.names) or '.'}"
    return Verdict(
        **vars(found),
        claim=hypothesis.claim,
        case=described(case.labels),
        labels=case.labels,
        table=hypothesis.table,
        measure=_measure(hypothesis, case),
        expected=f"{least:.3g} to {most:.3g}" if hypothesis.margin else f"{hypothesis.expect} {value:.3g}",
        standardised=_number((known.mean() - centre) / spread) if spread else None,
        cells=doubtful.size,
        unconverged=int(doubtful.sum()),
        missing=len(lacking),
        converged_only=finding(hypothesis, effects[~doubtful.any(0)]),
        needed=needed,
        note=note,
    )


def verdicts(hypotheses: tuple[Hypothesis, ...], results: Results) -> list[Verdict]:
    """A hypothesis whose cells a smaller profile lacks has none."""
    found = []
    for hypothesis in hypotheses:
        try:
            cases = cases_of(hypothesis, results.design, strict=False)
        except Absent:
            continue
        found += [_verdict(hypothesis, case, results) for case in cases]
    return found
