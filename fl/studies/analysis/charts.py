"""The numbers of a sweep's figures: a mean and an interval over replicates at each plotted point."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fl.studies.analysis.intervals import Interval
from fl.studies.analysis.results import Results
from fl.studies.planning.design import ARM, METRIC, label
from fl.studies.planning.selection import WILDCARD, Entry, entries_of
from fl.studies.planning.spec import Chart, Spec, several

USUAL = (
    (("f/error", "kernel/kl", "error", "kernel_bias", "gram/variance_00", "eb/estimate_sd"), True),
    (("y/log_lik", "y/rmse", "y/accuracy"), False),
)
"""The metrics that a sweep with no figures of its own shows, and whether on a log scale."""
MOST_X_AXES, MOST_PANELS = 4, 6


def panels_of(chart: Chart) -> tuple[str, ...]:
    """Several metrics get a panel each, unless they are shown in another way."""
    panels = several(chart.panels)
    unshown = len(chart.metrics) > 1 and METRIC not in (chart.x, *several(chart.lines), *panels)
    return (METRIC, *panels) if unshown else panels


def _matches(entry: Entry, names: list[str]) -> Iterator[Entry]:
    if WILDCARD not in entry.metric:
        yield entry
        return
    pattern = re.compile("([^/]+)".join(map(re.escape, entry.metric.split(WILDCARD))))
    for match in filter(None, map(pattern.fullmatch, names)):
        yield Entry(entry.points, match[0], entry.labels | {WILDCARD: label(match[1])})


def chart_table(chart: Chart, results: Results) -> pd.DataFrame:
    """Any axis that the chart does not show is averaged over, within each replicate."""
    shown = [*panels_of(chart), *several(chart.lines), chart.x]
    groups: dict[tuple, list[Entry]] = defaultdict(list)
    for pattern in entries_of(chart, results.design, strict=False):
        for entry in _matches(pattern, results.names):
            groups[tuple(entry.labels.get(axis) for axis in shown)].append(entry)
    rows = []
    for key, entries in groups.items():
        interval = Interval.of(results.sample(entries, np.full(len(entries), 1 / len(entries)), chart))
        mean, low, high, count = interval.exp() if chart.log else interval
        unconverged = sum(int(results.unconverged(point).sum()) for e in entries for point in e.points)
        if count and key[-1] is not None:
            rows.append([*key, mean, low, high, count, unconverged])
    table = pd.DataFrame(
        rows, columns=[*shown, "mean", "low", "high", "replicates", "unconverged"], dtype=object
    )
    table.attrs["theory"] = [label(name) for name in several(chart.theory)]
    return table


def usual_charts(spec: Spec, results: Results) -> list[Chart]:
    """The leading metrics against each numeric axis, with a line for each arm or other setting."""
    design, charts = results.design, []
    for name in spec.slices or [""]:
        points = [point for point in design.points if not name or name in point.slices]
        levels = {axis: {point.labels[axis] for point in points} - {None} for axis in design.axes}
        varied = [axis for axis in design.axes if len(levels[axis]) > 1]
        numeric = [axis for axis in varied if all(type(value) in (int, float) for value in levels[axis])]
        for x in numeric[:MOST_X_AXES] or varied[-1:] or design.axes[:1]:
            others = sorted((axis for axis in varied if axis != x), key=lambda a: (a != ARM, len(levels[a])))
            panels = [axis for axis in others[1:2] if len(levels[axis]) <= MOST_PANELS]
            lines = [axis for axis in others if axis not in panels]
            for wanted, log in USUAL:
                if metrics := tuple(metric for metric in wanted if metric in results.names):
                    charts.append(
                        Chart(
                            metric=metrics,
                            log=log,
                            x=x,
                            lines=tuple(lines[:2]),
                            panels=tuple(panels),
                            where={"slice": name} if name else {},
                        )
                    )
    return charts
