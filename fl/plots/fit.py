"""The fit, in the user's units: a curve with bands for one input, else predicted against observed."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fl.data.dataset import Dataset
from fl.inference import Posterior, Prediction
from fl.metrics.planted import PLANTED
from fl.metrics.predictive import as_observed, is_additive, predict
from fl.plots.style import BLUE, INK, LINES, NORMAL, ORANGE, label, legend, panels, plain, spaced

MOST_TASKS = 4
MOST_POINTS = 2000
GRID_POINTS = 256
BAND_DRAWS = 400
GOLDEN = (5**0.5 - 1) / 2


def curve_grid(dataset: Dataset) -> np.ndarray:
    """Values over all rows of a one-dimensional data set, in the model's units.

    They are a little uneven, since an even grid would beat against a lattice of rows.
    """
    rows = np.concatenate([dataset.probes, dataset.x_test, dataset.x_train])
    margin = 0.0 if dataset.truth else 0.03 * np.ptp(rows) or 1.0
    steps = np.arange(GRID_POINTS) + 0.5 * (np.arange(GRID_POINTS) * GOLDEN % 1)
    return np.interp(steps, steps[[0, -1]], [rows.min() - margin, rows.max() + margin])[:, None]


def band(prediction: Prediction, noisy: bool) -> np.ndarray:
    """The ends of the central 95% interval of y or f, (2, points, tasks)."""
    return np.array([prediction.quantile(level, noisy) for level in (0.025, 0.975)])


def first_tasks(prediction: Prediction, tasks: int, rows: slice = slice(None)) -> Prediction:
    """A prediction small enough for its quantiles to be quick."""
    # A user's likelihood may need all of a row's f.
    shown = slice(tasks if is_additive(prediction) else None)
    return prediction.thinned(BAND_DRAWS).part(points=rows, tasks=shown)


def draw_rows(ax: Axes, dataset: Dataset, task: int) -> None:
    """The training rows, with the teacher's function or else the held-out rows."""

    def user(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = spaced(len(x), MOST_POINTS)
        return dataset.x_units.to_user(x[rows])[:, 0], dataset.y_units.to_user(y[rows])[:, task]

    def bars(x: np.ndarray, y: np.ndarray, errors: np.ndarray | None, colour: str) -> None:
        if errors is not None:
            (at, low), (_, high) = user(x, y - errors), user(x, y + errors)
            ax.vlines(at, low, high, color=colour, alpha=0.5, linewidth=0.6, label="known error (1 sd)")

    if count := len(dataset.x_train):
        bars(dataset.x_train, dataset.y_train, dataset.errors_train, "#444444")
        name = "training rows" if count <= MOST_POINTS else "some training rows"
        size = 5 if count <= 300 else 1.5
        ax.plot(*user(dataset.x_train, dataset.y_train), ".", color="#444444", ms=size, mew=0, label=name)
    if truth := dataset.truth:
        x, f = np.vstack([dataset.probes, dataset.x_test]), np.vstack([truth.f_probes, truth.f_test])
        order = np.argsort(x[:, 0])
        ax.plot(*user(x[order], f[order]), **LINES["teacher"], label="teacher")
    elif len(dataset.x_test):
        bars(dataset.x_test, dataset.y_test, dataset.errors_test, ORANGE)
        ax.plot(*user(dataset.x_test, dataset.y_test), "^", color=ORANGE, ms=4, mew=0, label="test rows")


def _curves(axes: list[Axes], posterior: Posterior, dataset: Dataset) -> None:
    grid = curve_grid(dataset)
    prediction = first_tasks(predict(posterior.thin(BAND_DRAWS), dataset, grid), len(axes))
    if not is_additive(prediction) and dataset.truth and PLANTED in dataset.source:
        dataset = replace(dataset, truth=None)  # The planted f is not on the scale of y.
    x, of_y, of_f = dataset.x_units.to_user(grid)[:, 0], band(prediction, True), band(prediction, False)
    name = "95% of y" + ", without known errors" * (dataset.errors_train is not None)
    for task, ax in enumerate(axes):
        ax.fill_between(x, *of_y[..., task], color=BLUE, alpha=0.14, linewidth=0, label=name)
        if is_additive(prediction):
            ax.fill_between(x, *of_f[..., task], color=BLUE, alpha=0.3, linewidth=0, label="95% of f")
        ax.plot(x, prediction.mean_y[:, task], **LINES["posterior"], label="posterior mean")
        draw_rows(ax, dataset, task)
        ax.margins(x=0)
        label(ax, x=plain(dataset.inputs[0]), y=plain(dataset.targets[task]))


def _scatter(axes: list[Axes], prediction: Prediction, dataset: Dataset, which: str) -> None:
    rows = spaced(len(dataset.y_test), 500)
    observed, mean = dataset.y_units.to_user(dataset.y_test[rows]), prediction.mean_y[rows]
    ends = band(first_tasks(as_observed(prediction, dataset), len(axes), rows), noisy=True)
    for task, ax in enumerate(axes):
        y, name = observed[:, task], plain(dataset.targets[task])
        ax.vlines(y, *ends[..., task], color=BLUE, alpha=0.2, linewidth=0.8, label="95% of y")
        ax.plot(y, mean[:, task], ".", color=BLUE, ms=5, mew=0, label="posterior mean")
        for first in y[~np.isnan(y)][:1]:
            ax.axline((first, first), slope=1, color=INK, linewidth=0.8, label="perfect")
        label(ax, x=f"observed {name} ({which} rows)", y=f"predicted {name}")


def fit_figure(posterior: Posterior, dataset: Dataset, prediction: Prediction) -> Figure:
    """`prediction` is at the test rows."""
    total, line = len(dataset.targets), dataset.x_test.shape[1] == 1
    tasks = min(total, MOST_TASKS)
    rows, columns = (2, 2) if tasks == 4 else (1, tasks)
    figure, axes = panels(
        rows, columns, (6.5 if line else 4.4) if tasks == 1 else 4, 3.8 if rows == 1 else 2.9
    )
    if line:
        _curves(list(axes.flat), posterior, dataset)
    elif len(dataset.x_test):
        _scatter(list(axes.flat), prediction, dataset, "test")
    else:
        some = spaced(len(dataset.x_train), 500)
        errors = None if dataset.errors_train is None else dataset.errors_train[some]
        seen = replace(
            dataset, x_test=dataset.x_train[some], y_test=dataset.y_train[some], errors_test=errors
        )
        _scatter(list(axes.flat), predict(posterior, seen, seen.x_test), seen, "training")
    if total > tasks:
        figure.suptitle(f"The first {tasks} of {total} tasks", fontsize=NORMAL)
    legend(figure, columns=6 if dataset.errors_train is None else 3)
    return figure
