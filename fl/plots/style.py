"""One look for every figure, set on each axes so that matplotlib's global settings stay the user's."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

# Okabe and Ito's colour-blind-safe palette. Line styles repeat the distinction, for print in grey.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#E69F00")
BLUE, ORANGE, INK, GREY = PALETTE[0], PALETTE[-1], "#111111", "#777777"
LINES: dict[str, dict] = {
    "posterior": {"color": BLUE, "linewidth": 1.9, "zorder": 3},
    "prior": {"color": ORANGE, "linewidth": 1.3, "linestyle": (0, (3, 2)), "zorder": 3.5},
    "teacher": {"color": INK, "linewidth": 1.1, "linestyle": (0, (1.5, 1.2)), "zorder": 4},
}
PREFIXES = {"posterior": "", "prior": "prior/", "teacher": "true/"}
"""Whose metrics and arrays carry which prefix."""
SMALL, NORMAL = 8, 9.5
PRIOR_REACH = 3
"""A scale stretches at most this many times to take in the prior, lest a vague one hide all else."""


def plain(text: str, most: int = 40) -> str:
    """A user's text as a label: on one line, not too long, and never read as mathematics."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    text = text if len(text) <= most else text[: most - 1] + "…"
    return text.replace("$", r"\$")


def wrapped(text: str, width: int, most: int = 200) -> str:
    """As `plain`, but on several lines, so that long names which differ only at their ends stay apart."""
    lines = textwrap.wrap(plain(text, most).replace(r"\$", "$"), width)
    return "\n".join(lines).replace("$", r"\$")


def listed(name: str) -> str:
    """For a legend, which skips a label that starts with _ unless a zero-width space comes first."""
    return "\u200b" * name.startswith("_") + name


def styled(axes: np.ndarray) -> np.ndarray:
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=SMALL, length=2.5)
        for axis in (ax.xaxis, ax.yaxis):
            axis.get_offset_text().set_fontsize(SMALL)
    return axes


def panels(rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Figure, np.ndarray]:
    """A figure with a (rows, columns) array of axes, each about `width` by `height` inches."""
    figure = Figure(figsize=(columns * width, rows * height), dpi=150, layout="constrained")
    return figure, styled(figure.subplots(rows, columns, squeeze=False, **options))


def spaced(count: int, most: int) -> slice:
    """At most `most` of `count` rows, evenly spaced."""
    return slice(None, None, max(-(-count // most), 1))


def _power(value: float, _: int) -> str:
    if 1e-3 <= value < 1e5:
        return f"{value:g}"
    digit, exponent = f"{value:.0e}".split("e")
    power = "10" + str(int(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    return power if digit == "1" else f"{digit}×{power}"


def log_axis(axis: Axis, most: int = 7) -> None:
    """A log scale over the present limits. Its labels are plain text, which draws faster than mathtext."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    low, high = axis.get_view_interval()
    axis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if 3 * np.log10(high / low) < most else (1,), numticks=most)
    )
    axis.set_major_formatter(FuncFormatter(_power))
    axis.set_minor_locator(NullLocator())


def label(ax: Axes, title: str = "", x: str = "", y: str = "") -> None:
    ax.set_title(title, fontsize=NORMAL, loc="left")
    ax.set_xlabel(x, fontsize=NORMAL)
    ax.set_ylabel(y, fontsize=NORMAL)


def legend(figure: Figure, columns: int = 6, handle: float = 2.0) -> None:
    """One legend under the panels, where it hides no data."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, names = ax.get_legend_handles_labels()
        entries |= {name: handle for name, handle in zip(names, handles, strict=True) if name not in entries}
    figure.legend(
        list(entries.values()),
        list(entries),
        loc="outside lower center",
        ncols=columns,
        handlelength=handle,
        frameon=False,
        fontsize=SMALL,
    )
