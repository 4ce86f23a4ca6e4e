"""Which points of a design a hypothesis or a figure reads, and with what weights."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fl.errors import InputError, nearest
from fl.studies.planning.design import ARM, METRIC, SLICE, Design, described, label
from fl.studies.planning.spec import Chart, Hypothesis, Quantity, Ranking, Table, flat, several

WILDCARD = "*"
PICKED = "picked"
SCALES: dict[str, Any] = {
    "x": lambda x: x,
    "log x": np.log,
    "log log x": lambda x: np.log(np.log(x)),
    "1/x": lambda x: 1 / x,
    "1/log x": lambda x: 1 / np.log(x),
}


class Absent(InputError):
    """The design lacks cells that are asked for, as a smaller profile may."""


class Entry(NamedTuple):
    """One metric at one point, or at the one of several that each replicate picks."""

    points: tuple[int, ...]
    metric: str
    labels: Table


class Case(NamedTuple):
    """One verdict's effect in a replicate is the sum of its entries' values times their weights."""

    labels: Table
    entries: list[Entry]
    weights: np.ndarray


def _require_axes(names: Iterable[str | None], design: Design, *extra: str) -> None:
    known = [*design.axes, *extra]
    for name in (name for name in names if name and name not in known):
        raise Absent(f"there is no axis {name}{nearest(name, known) or '; there are ' + ', '.join(known)}")


def _having(entries: list[Entry], axis: str, wanted: Any, strict: bool, spare: bool = False) -> list[Entry]:
    """`strict` refuses a value that no entry has. `spare` also keeps the arms that never have the axis."""
    values = [label(value) for value in several(wanted)]
    present = list(dict.fromkeys(entry.labels[axis] for entry in entries))
    for value in (value for value in values if strict and value not in present):
        there = ", ".join(str(each) for each in present if each is not None) or "none"
        raise Absent(f"no cell here has {axis} {value}; they have {there}")
    arms = {entry.labels.get(ARM) for entry in entries if entry.labels[axis] is not None}
    return [
        e for e in entries if e.labels[axis] in values or (spare and arms and e.labels.get(ARM) not in arms)
    ]


def _picked(entries: list[Entry], axes: tuple[str, ...]) -> list[Entry]:
    """One entry for each set of those that differ only along these axes."""
    rivals: dict[tuple, list[Entry]] = defaultdict(list)
    for entry in entries:
        own = {axis: PICKED for axis in axes if entry.labels[axis] is not None}
        if own:
            rivals[tuple((entry.labels | own).items())].append(entry)
    return [
        Entry(tuple(point for entry in group for point in entry.points), group[0].metric, dict(labels))
        for labels, group in rivals.items()
    ]


def entries_of(quantity: Quantity, design: Design, strict: bool = True) -> list[Entry]:
    where, pick = flat(quantity.where), several(quantity.pick)
    _require_axes(where, design, SLICE)
    _require_axes(pick, design)
    slices, known = (
        [*map(str, several(where.pop(SLICE, ())))],
        {name for point in design.points for name in point.slices},
    )
    for name in (name for name in slices if strict and name not in known):
        raise Absent(f"there is no slice {name}{nearest(name, known)}")
    entries = [
        Entry((number,), metric, point.labels | {METRIC: label(title)})
        for number, point in enumerate(design.points)
        if not slices or {*slices} & {*point.slices}
        for title, metric in quantity.metrics.items()
    ]
    for axis, wanted in where.items():
        entries = _having(entries, axis, wanted, strict, spare=True)
    if pick:
        contrasted = getattr(quantity, "contrast", {})
        kept = (e for e in entries if all(e.labels[axis] is None or axis in contrasted for axis in pick))
        entries = [*kept, *_picked(entries, pick)]
    if not entries:
        raise Absent("no cell meets its `where`")
    return entries


def check_chart(chart: Chart, design: Design, strict: bool = True) -> None:
    entries_of(chart, design, strict)
    wild = [WILDCARD] if any(WILDCARD in metric for metric in chart.metrics.values()) else []
    shown = [chart.x, *several(chart.lines), *several(chart.panels)]
    _require_axes(shown, design, METRIC, *wild)
    if len(set(shown)) < len(shown) or len(several(chart.panels)) > 2:
        raise InputError("x, lines and panels must name different axes, and panels at most two")
    if wild and WILDCARD not in shown:
        raise InputError('a metric with a * needs "*" as its x, lines or panels')


def _line_weights(hypothesis: Hypothesis, axis: str, levels: list[Any]) -> np.ndarray:
    """Of the least-squares slope, or of the intercept."""
    if len(levels) < 2:
        raise Absent(f"a line needs at least two values of {axis}")
    against = hypothesis.scale
    with np.errstate(all="ignore"):
        x = SCALES[against](np.array([np.nan if isinstance(v, str) else v for v in levels], float))
    if not np.isfinite(x).all():
        odd = levels[int(np.argmin(np.isfinite(x)))]
        raise InputError(f"{against} is undefined at {axis} {odd}; use `where` or `against`")
    slope = (x - x.mean()) / ((x - x.mean()) ** 2).sum()
    return slope if hypothesis.slope else 1 / len(x) - x.mean() * slope


def _require_balance(groups: list[list[Entry]], compared: Iterable[str], design: Design) -> None:
    """Otherwise another axis would be confounded with those that are compared."""
    everywhere = [entry.labels for group in groups for entry in group]
    levels = {(axis, labels[axis]) for axis in compared for labels in everywhere}
    own = {*compared, *(name for level in levels for name in design.decides.get(level, ()))}
    if ARM in own:
        own |= {a for a in design.axes for group in groups if all(entry.labels[a] is None for entry in group)}
    others = [axis for axis in design.axes if axis not in own]
    if len({tuple(labels.values()) for labels in everywhere}) < len(everywhere):
        raise InputError("its sides share cells")
    strata = [{tuple(entry.labels[axis] for axis in others) for entry in group} for group in groups]
    for lone in set.union(*strata) - set.intersection(*strata):
        odd = described({axis: "unset" if v is None else v for axis, v in zip(others, lone, strict=True)})
        raise Absent(f"its sides are not alike, since only some have {odd}; narrow it with `where`")


def _case(hypothesis: Hypothesis, labels: Table, entries: list[Entry], design: Design, strict: bool) -> Case:
    sides: dict[str, Iterable[tuple[Any, float]]] = {
        axis: zip(pair, (1.0, -1.0), strict=True) for axis, pair in hypothesis.contrast.items()
    }
    if axis := hypothesis.slope or hypothesis.limit:
        levels = [v for v in dict.fromkeys(entry.labels[axis] for entry in entries) if v is not None]
        sides[axis] = zip(levels, _line_weights(hypothesis, axis, levels), strict=True)
    groups, weights = [], []
    for corner in itertools.product(*sides.values()):
        group = entries
        for axis, (level, _) in zip(sides, corner, strict=True):
            group = _having(group, axis, level, strict)
        if not group:
            raise Absent("one side of it has no cells")
        groups.append(group)
        weights += [np.prod([weight for _, weight in corner]) / len(group)] * len(group)
    _require_balance(groups, sides, design)
    return Case(labels, [entry for group in groups for entry in group], np.array(weights))


def cases_of(hypothesis: Hypothesis, design: Design, strict: bool = True) -> list[Case]:
    each, entries = several(hypothesis.each), entries_of(hypothesis, design, strict)
    named = [name for name in (*each, *hypothesis.contrast, hypothesis.slope, hypothesis.limit) if name]
    _require_axes(named, design, METRIC)
    if len(set(named)) < len(named):
        raise InputError("each, contrast and the slope or limit must name different axes")
    cases = []
    for values in dict.fromkeys(tuple(entry.labels[axis] for axis in each) for entry in entries):
        if None not in values:
            labels, own = dict(zip(each, values, strict=True)), entries
            for axis, value in labels.items():
                own = _having(own, axis, value, strict=False, spare=True)
            cases.append(_case(hypothesis, labels, own, design, strict))
    if not cases:
        raise Absent(f"none of its cells has a value of {' and '.join(each)}")
    numeric = not any(isinstance(value, str) for case in cases for value in case.labels.values())
    return sorted(cases, key=lambda case: tuple(case.labels.values())) if numeric else cases


def rivals_of(ranking: Ranking, design: Design, strict: bool = True) -> list[Any]:
    """The levels to rank, each of which can be compared with the first."""
    if len(ranking.metrics) > 1:
        raise InputError("a ranking takes one metric")
    cases = cases_of(ranking.hypothesis(each=ranking.among), design, strict)
    first, *others = (case.labels[ranking.among] for case in cases)
    if not others:
        raise Absent(f"it needs at least two values of {ranking.among}")
    for other in others:
        cases_of(ranking.hypothesis(contrast={ranking.among: (other, first)}), design, strict)
    return [first, *others]
