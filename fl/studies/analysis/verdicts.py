"""A hypothesis's verdict, from one effect per replicate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from jaxtyping import Float
from scipy import stats

from fl.errors import nearest
from fl.studies.analysis.intervals import ALLOWANCE, TAIL, Interval, Sample
from fl.studies.analysis.replication import Replication
from fl.studies.analysis.results import Results
from fl.studies.planning.design import METRIC, described
from fl.studies.planning.selection import Absent, Case, cases_of
from fl.studies.planning.spec import FEWEST_REPLICATES, Hypothesis, several

MOST_REPLICATES = 10_000
POWER = 0.8
Outcome = Literal["supported", "refuted", "undecided"]
Obstacle = Literal["copies", "few replicates", "unconverged"]
Effects = Sample | Float[np.ndarray, " replicates"]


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
    """Why there is no verdict, or what else bears on it."""
    withheld: Obstacle | None = None
    """What leaves the claim undecided, whatever its interval is."""
    outdated: int = 0
    """Cells that another version of fl made, and that would give other results today."""
    outdated_because: str = ""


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


def finding(hypothesis: Hypothesis, effects: Effects, tail: float = TAIL) -> Finding:
    """Supported if the whole interval lies inside the hypothesis's range, and refuted if none of it does."""
    _, least, most = _region(hypothesis)
    interval = Interval.of(effects, tail)
    mean, low, high, count = interval.exp() if hypothesis.is_ratio else interval
    verdict: Outcome = "undecided"
    if count >= FEWEST_REPLICATES and least < low and high < most:
        verdict = "supported"
    elif count >= FEWEST_REPLICATES and (high <= least or most <= low):
        verdict = "refuted"
    return Finding(verdict, _number(mean), _number(low), _number(high), count)


def replicates_needed(hypothesis: Hypothesis, effects: Effects, tail: float = TAIL) -> int | None:
    """The fewest that give a verdict four times in five, if these effects have the true mean and sd.

    None means more than `MOST_REPLICATES`.
    """
    sample = (effects if isinstance(effects, Sample) else Sample.independent(effects)).known()
    values = sample.values
    fewest = max(len(values) + 1, FEWEST_REPLICATES)
    counts = np.unique(np.geomspace(fewest, max(fewest, MOST_REPLICATES), 300).round().astype(int))
    ends, law = np.array(_region(hypothesis)[1:]), stats.t(counts - 1)
    with np.errstate(all="ignore"):
        ends = np.log(np.maximum(ends, 0)) if hypothesis.is_ratio else ends
        # More splits of a table leave its own error as it is, so only the rest is left to chance.
        by_chance = values.std(ddof=1) / np.sqrt(counts)
        least, most = (ends[:, None] - values.mean()) / by_chance[None]
        half = law.isf(tail) * (1 + ALLOWANCE / counts) * sample.standard_error(counts) / by_chance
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
        levels = {entry.labels[hypothesis.slope] for entry in case.entries}
        text = f"slope of {'log ' * hypothesis.log}{text or 'each'} against {against}"
        text += f", from {min(levels):g} to {max(levels):g}"
    if hypothesis.limit:
        text = f"limit of {text or 'each'} as {hypothesis.scale.replace('x', hypothesis.limit)} → 0"
    sign = " ÷ " if hypothesis.is_ratio else " − "
    contrasts = (
        f"{axis} " * (axis != METRIC) + sign.join(side(axis, levels) for levels in pair)
        for axis, pair in hypothesis.contrast.items()
    )
    picked = f"{' and '.join(several(hypothesis.pick))} picked by {hypothesis.by}" * bool(hypothesis.pick)
    return "; ".join(filter(None, [text, *contrasts, picked]))


def unconverged_objection(found: Finding, clean: Finding) -> str:
    """Why unconverged cells leave no verdict, if they do. `clean` is from the replicates that have none."""
    if clean.replicates < FEWEST_REPLICATES:
        remedy = "Run the fits for longer" + ", or add replicates" * bool(clean.replicates)
        return (
            f"No verdict: it needs {FEWEST_REPLICATES} replicates whose cells all converged, and has "
            f"{clean.replicates or 'none'}. {remedy}."
        )
    if clean.verdict != found.verdict:
        return (
            f"No verdict: the claim is {found.verdict} with the unconverged cells, and {clean.verdict} "
            "without them."
        )
    return ""


def _obstacle(found: Finding, clean: Finding, kinds: Sequence[Replication]) -> tuple[Obstacle | None, str]:
    if cause := next((kind.copies for kind in kinds if kind.copies), None):
        return "copies", f"No verdict: the replicates are copies of one data set, since {cause}."
    if found.replicates < FEWEST_REPLICATES:
        return "few replicates", f"A verdict needs {FEWEST_REPLICATES} replicates."
    objection = unconverged_objection(found, clean)
    return ("unconverged" if objection else None), objection


def _prospect(needed: int | None, overlapping: bool) -> str:
    if needed:
        return f"About {needed:,} replicates would decide it."
    if overlapping:
        return "More splits of the same rows would not decide it."
    return f"Over {MOST_REPLICATES:,} replicates would decide it."


def _scope(sample: Sample, kinds: Sequence[Replication]) -> list[str]:
    """What the interval does and does not cover."""
    values, notes = sample.known().values, []
    if sample.overlaps.any():
        notes.append("The interval is widened, since the replicates are overlapping splits of one table.")
    if pinned := dict.fromkeys(f"`seeds.{name}`" for kind in kinds for name in kind.pinned):
        notes.append(f"The interval does not cover other values of {' or '.join(pinned)}.")
    if len(values) >= FEWEST_REPLICATES and np.ptp(values) <= 1e-12 * np.abs(values).max():
        notes.append("Every replicate gives the same effect, so a rare exception would not show.")
    return notes


def _unknown_metric(hypothesis: Hypothesis, case: Case, known: list[str]) -> str:
    used = (*(entry.metric for entry in case.entries), hypothesis.over, hypothesis.pick and hypothesis.by)
    for name in (name for name in used if name and known and name not in known):
        return f"No cell has the metric {name}{nearest(name, known) or '.'}"
    return ""


def _verdict(hypothesis: Hypothesis, case: Case, results: Results, tail: float) -> Verdict:
    sample = results.sample(case.entries, case.weights, hypothesis)
    points = sorted({point for entry in case.entries for point in entry.points})
    kinds = [results.replication(point) for point in points]
    doubtful = np.array([results.unconverged(point) for point in points])
    converged = sample.only(doubtful.sum(0) == 0)
    found, clean = finding(hypothesis, sample, tail), finding(hypothesis, converged, tail)

    withheld, reason = _obstacle(found, clean, kinds)
    needed = None
    if withheld:
        found = replace(found, verdict="undecided")
        clean = replace(clean, verdict="undecided") if withheld == "copies" else clean
    elif found.verdict == "undecided":
        needed = replicates_needed(hypothesis, converged, tail)
        needed = needed and round(needed * found.replicates / clean.replicates)
        reason = _prospect(needed, bool(sample.overlaps.any()))
    notes = [reason] if withheld == "copies" else [reason, *_scope(sample, kinds)]

    known, (value, least, most) = sample.known().values, _region(hypothesis)
    spread = known.std(ddof=1) if len(known) > 1 and withheld != "copies" else 0
    centre = np.log(value) if hypothesis.is_ratio else value
    lacking = {
        (entry.points, seed)
        for entry in case.entries
        for seed in np.flatnonzero(np.isnan(results.values(entry, hypothesis)))
    }
    outdated = [record.outdated for point in points for record in results.records[point] if record.outdated]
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
        converged_only=clean,
        needed=needed,
        note=_unknown_metric(hypothesis, case, results.names) or " ".join(filter(None, notes)),
        withheld=withheld,
        outdated=len(outdated),
        outdated_because="; ".join(dict.fromkeys(outdated)),
    )


def verdicts(hypotheses: tuple[Hypothesis, ...], results: Results, tail: float = TAIL) -> list[Verdict]:
    """A hypothesis whose cells a smaller profile lacks has none."""
    found = []
    for hypothesis in hypotheses:
        try:
            cases = cases_of(hypothesis, results.design, strict=False)
        except Absent:
            continue
        found += [_verdict(hypothesis, case, results, tail) for case in cases]
    return found
