"""Posteriors side by side: a column for each, then their distances and costs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fl.data.dataset import Dataset
from fl.inference import Posterior
from fl.metrics.comparison import DISTANCES, Summary, noise_limit
from fl.metrics.predictive import identified, is_additive, predict
from fl.metrics.spectrum import Spectrum
from fl.plots.fit import BAND_DRAWS, band, curve_grid, draw_rows, first_tasks
from fl.plots.grams import Scale, draw_gram
from fl.plots.recovery import spectrum_axes
from fl.plots.style import BLUE, GREY, INK, LINES, SMALL, label, legend, log_axis, plain, spaced, styled

REFERENCE = {"color": INK, "linewidth": 0.8, "zorder": 5}
TEST_ROWS = 100


class Column(NamedTuple):
    name: str
    posterior: Posterior
    summary: Summary
    numbers: dict[str, Any]
    """Its distances and `cpu_seconds`; None where there is none."""


def _grams(grid: np.ndarray, figure: Figure, columns: Sequence[Column], dataset: Dataset) -> None:
    grams, batches = [column.summary.gram.mean for column in columns], columns[0].summary.gram
    differences = [batches.stray(), *(gram - grams[0] for gram in grams[1:])]
    shared, centred = Scale.pair(grams[:-1], grams[-1], differences)
    for place, column in enumerate(columns):
        title = plain(column.name, 24) + ("" if place else "\n(the reference)")
        draw_gram(grid[0, place], grams[place], shared, dataset, title)
        draw_gram(grid[1, place], differences[place], centred, dataset, "" if place else "Monte Carlo noise")
    for row, (name, scale) in enumerate({"mean Gram": shared, "minus the reference's": centred}.items()):
        label(grid[row, 0], grid[row, 0].get_title("left"), grid[row, 0].get_xlabel(), name)
        scale.bar(figure, grid[row, -1])


def _style(place: int, columns: Sequence[Column]) -> dict:
    return LINES["prior" if place == len(columns) - 1 else "posterior"]


def _spectra(row: np.ndarray, columns: Sequence[Column], variance: float) -> None:
    spectra = [Spectrum.of(column.summary.gram.mean).values for column in columns]
    ranks = np.arange(1, len(spectra[0]) + 1)
    for place, ax in enumerate(row):
        ax.plot(
            ranks,
            spectra[place],
            marker="." if spectra[place][3:].sum() == 0 else "",
            **_style(place, columns),
        )
        ax.plot(ranks, spectra[0], **REFERENCE, label="reference")
        spectrum_axes(ax, spectra, variance)
        label(ax, x="rank", y="" if place else "eigenvalue")


def _bands(row: np.ndarray, columns: Sequence[Column], dataset: Dataset) -> None:
    """For the first task: along the input if there is one, else over test rows in the reference's order."""
    line = len(dataset.inputs) == 1
    if line:
        at = curve_grid(dataset)
        x, name = dataset.x_units.to_user(at)[:, 0], plain(dataset.inputs[0])
    else:
        order = np.argsort(columns[0].summary.moments.mean[0, :, 0])
        at = dataset.x_compared[order[spaced(len(order), TEST_ROWS)]]
        x, name = np.arange(len(at)), f"{'test ' * bool(len(dataset.x_test))}rows, by reference mean"
    whole = [predict(column.posterior.thin(BAND_DRAWS), dataset, at) for column in columns]
    predictions, of_y = [first_tasks(identified(each), 1) for each in whole], is_additive(whole[0])
    ends = [band(prediction, noisy=False)[..., 0] for prediction in predictions]
    for place, ax in enumerate(row):
        style = _style(place, columns) | {"linewidth": 1.1}
        ax.fill_between(x, *ends[place], color=style["color"], alpha=0.3, linewidth=0, label="95% of f")
        ax.plot(x, predictions[place].mean[:, 0], **style)
        ax.plot(x, ends[0].T, **REFERENCE | {"linewidth": 0.5})
        ax.margins(x=0)
        if line and place == 0 and of_y:
            draw_rows(ax, dataset, 0)
        label(ax, x=name, y="" if place else "f of " * (not of_y) + plain(dataset.targets[0]))
    low, high = row[0].get_ylim()
    for ax in row:
        ax.set_ylim(low - 0.1 * (high - low), high + 0.1 * (high - low))


def _dots(ax: Axes, key: str, columns: Sequence[Column], error: float | None) -> None:
    values = np.array([column.numbers.get(key) or np.nan for column in columns[:-1]], float)
    before = columns[-1].numbers.get(key)
    shown = [value for value in (*values, before, error) if value and value > 0] or [1]
    low = min(shown) / 3
    ax.set(xlim=(low, 3 * max(shown)), ylim=(len(values) - 0.5, -0.5), yticks=range(len(values)))
    ax.hlines(range(len(values)), low, values, color=BLUE, linewidth=0.8)
    ax.plot(values, range(len(values)), "o", color=BLUE, markersize=5, zorder=4)
    if before:
        ax.axvline(before, **LINES["prior"], label="the prior")
    if error:
        ax.axvspan(
            low, noise_limit(key, error), color=GREY, alpha=0.2, lw=0, label="within Monte Carlo noise"
        )
        ax.plot(error, 0, "o", color=BLUE, mfc="white", markersize=5, label="Monte Carlo error")
    log_axis(ax.xaxis, most=4)
    label(ax, DISTANCES.get(key, "CPU seconds"))


def comparison_figure(
    columns: Sequence[Column], errors: dict[str, Any], dataset: Dataset, variance: float
) -> Figure:
    """The first column is the reference and the last its prior. `errors` are its Monte Carlo errors."""
    heights = 8.4, 0.9 + 0.24 * len(columns)
    figure = Figure(figsize=(max(2.25 * len(columns), 9) + 0.8, sum(heights)), dpi=150, layout="constrained")
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
    grid = styled(above.subplots(4, len(columns), height_ratios=(1, 1, 0.75, 0.9)))
    _grams(grid, figure, columns, dataset)
    _spectra(grid[2], columns, variance)
    _bands(grid[3], columns, dataset)
    for ax in grid[:, 1:].flat:
        ax.tick_params(labelleft=False)
    keys = [*DISTANCES, "cpu_seconds"]
    row = styled(below.subplots(1, len(keys), sharey=True))
    for ax, key in zip(row, keys, strict=True):
        _dots(ax, key, columns, errors.get(key))
    row[0].set_yticklabels([plain(column.name, 26) for column in columns[:-1]], fontsize=SMALL)
    legend(figure, columns=8)
    return figure
