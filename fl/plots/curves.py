"""Means with their intervals against one axis of a sweep, in lines and panels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fl.plots.style import GREY, INK, NORMAL, PALETTE, label, legend, listed, log_axis, panels, wrapped

COLOURS = (*PALETTE, INK, GREY)
DASHES = ("-", "--", ":", "-.")
MARKERS = "osD^vP"
MEASURED = {"markersize": 4, "linewidth": 1.5}
THEORY = {"markersize": 7, "linewidth": 0.8, "markerfacecolor": "none", "zorder": 3}
MOST_COLUMNS, MOST_TICKS = 5, 8


def _levels(table: pd.DataFrame, axes: Sequence[str]) -> list[tuple]:
    return list(dict.fromkeys(tuple(row[axis] for axis in axes) for row in table.to_dict("records")))


def _at(table: pd.DataFrame, axes: Sequence[str], level: tuple) -> pd.DataFrame:
    return table[[tuple(row[axis] for axis in axes) == level for row in table.to_dict("records")]]


def _name(axes: Sequence[str], level: tuple) -> str:
    """An arm's or a metric's name explains itself."""
    words = (
        str(value) if axis in ("arm", "metric") else f"{axis.rpartition('.')[2]} {value}"
        for axis, value in zip(axes, level, strict=True)
        if value is not None
    )
    return wrapped(", ".join(words), 40)


def _x_scale(ax: Axes, values: list[Any], numeric: bool) -> None:
    positive = [value for value in values if numeric and value > 0]
    spread = numeric and len(positive) > 1 and min(values) >= 0 and max(positive) >= 4 * min(positive)
    if spread and not np.allclose(np.diff(sorted(values), 2), 0):
        if min(values) == 0:
            ax.set_xscale("symlog", linthresh=min(positive), linscale=0.4)
        else:
            log_axis(ax.xaxis)
    if not numeric:
        slanted: dict = (
            {"rotation": 30, "ha": "right"} if sum(len(str(value)) for value in values) > 24 else {}
        )
        ax.set_xticks(range(len(values)), [wrapped(str(value), 24) for value in values], **slanted)
        ax.set_xlim(-0.5, len(values) - 0.5)
    elif len(values) <= MOST_TICKS:
        ax.set_xticks(values, [f"{value:g}" for value in values])
        ax.xaxis.set_minor_locator(NullLocator())


def _panel(
    ax: Axes, table: pd.DataFrame, x: str, lines: Sequence[str], styles: dict, log: bool, theory: list
) -> None:
    values = [value for (value,) in _levels(table, [x])]
    numeric = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    levels = _levels(table, lines)
    ringed: list[tuple[float, float]] = []
    for number, level in enumerate(levels):
        line = _at(table, lines, level)
        line = line.sort_values(x) if numeric else line
        dodge = 0.5 * ((number + 0.5) / len(levels) - 0.5)
        at = np.array([value if numeric else values.index(value) + dodge for value in line[x]], float)
        mean, low, high, doubtful = (
            line[name].to_numpy(float) for name in ("mean", "low", "high", "unconverged")
        )
        style = styles[level] | ({} if numeric else {"linestyle": "none"})
        is_theory = dict(zip(lines, level, strict=True)).get("metric") in theory
        style |= THEORY if is_theory else MEASURED
        style["markersize"] *= len(at) <= 12
        ax.plot(at, mean, **style, label=listed(_name(lines, level)))
        if is_theory:
            continue
        if numeric and len(at) > 1:
            ax.fill_between(at, low, high, color=style["color"], alpha=0.14, linewidth=0)
        else:
            ax.vlines(at, low, high, color=style["color"], linewidth=1.2)
        ringed += zip(at[doubtful > 0], mean[doubtful > 0], strict=True)
    if ringed:
        ring: dict = {"s": 70, "facecolors": "none", "edgecolors": INK, "linewidths": 0.7, "zorder": 5}
        ax.scatter(*np.transpose(ringed), **ring, label="has unconverged cells")
    _x_scale(ax, values, numeric)
    if log:
        ax.set_yscale("log")


def curves_figure(
    table: pd.DataFrame,
    x: str,
    lines: Sequence[str],
    split: Sequence[str],
    log: bool,
    title: str,
    xlabel: str,
    ylabel: str,
) -> Figure:
    """`table` has these axes as columns, and `mean`, `low`, `high` and `unconverged`.

    The metrics that `table.attrs["theory"]` lists get thin lines, with open markers and no interval.

    The first of `lines` sets the colour and the rest the dashes. The last of `split` runs across the panels.
    """
    first, rest = _levels(table, lines[:1]), _levels(table, lines[1:])
    styles = {
        level: {
            "color": COLOURS[first.index(level[:1]) % len(COLOURS)],
            "marker": MARKERS[first.index(level[:1]) % len(MARKERS)],
            "linestyle": DASHES[rest.index(level[1:]) % len(DASHES)],
        }
        for level in _levels(table, lines)
    }
    cells = [(*down, *last) for down in _levels(table, split[:-1]) for last in _levels(table, split[-1:])]
    across = len(_levels(table, split[-1:]))
    columns = math.ceil(across / math.ceil(across / MOST_COLUMNS))
    share = "row" if "metric" in split[:-1] else "metric" not in split
    figure, axes = panels(-(-len(cells) // columns), columns, 3.1 if columns > 1 else 5, 2.5, sharey=share)
    figure.set_figheight(figure.get_figheight() + 0.8)
    for ax in axes.flat[len(cells) :]:
        ax.set_visible(False)
    for number, (ax, level) in enumerate(zip(axes.flat, cells, strict=False)):
        _panel(ax, _at(table, split, level), x, lines, styles, log, table.attrs.get("theory", []))
        label(ax, _name(split, level), wrapped(xlabel, 40), wrapped(ylabel, 32) * (number % columns == 0))
    for ax in axes.flat[: len(cells) * log]:
        low, high = ax.get_ylim()
        if high > 3 * low:
            log_axis(ax.yaxis)
        else:
            ax.set_yscale("linear")
    if title:
        width = int(13 * figure.get_figwidth())
        figure.suptitle(wrapped(title, width), fontsize=NORMAL + 1, x=0.01, ha="left")
    if any(ax.get_legend_handles_labels()[1] for ax in axes.flat):
        legend(figure, columns + 1, handle=3.5)
    return figure
