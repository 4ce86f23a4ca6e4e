"""Error and log-likelihood against the shift, and against a new task's rows."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fl.data.downstream import Downstream
from fl.metrics.downstream import LEARNED, ORACLE, PRIOR_KERNEL, group
from fl.plots.style import LINES, label, legend, log_axis, panels

KERNELS = {
    LEARNED: ("learned kernel", LINES["posterior"]),
    PRIOR_KERNEL: ("prior kernel", LINES["prior"]),
    ORACLE: ("true kernel", LINES["teacher"]),
}
NAMES = {"f/error": "squared error of f", "y/rmse": "RMSE", "y/log_lik": "log-likelihood"}
TASKS = {
    "shift": ("Covariate shift", "shift of the first input"),
    "transfer": ("Transfer to a new task", "rows of the new task"),
}
MOST_TICKS = 8
LINEAR_NATS = 10


def _curves(ax: Axes, metrics: dict[str, float], task: str, amounts: Sequence[float], score: str) -> None:
    drawn = []
    for who, (name, line) in KERNELS.items():
        values = np.array([metrics.get(who + group(task, amount) + score, np.nan) for amount in amounts])
        if np.isfinite(values).any():
            ax.plot(amounts, values, **line, marker="o", markersize=2.7 * line["linewidth"], label=name)
            drawn += values[np.isfinite(values)].tolist()
    if score == "f/error" and drawn and 0 < 10 * min(drawn) < max(drawn):
        log_axis(ax.yaxis)
    if score == "y/log_lik" and min(drawn, default=0) < max(drawn, default=0) - LINEAR_NATS:
        # An overconfident kernel's losses would flatten the others.
        ax.set_yscale("symlog", linthresh=1)
        ax.yaxis.set_major_formatter("{x:g}")
    if task == "transfer":
        log_axis(ax.xaxis)
        ax.set_xticks(amounts[:: -(-len(amounts) // MOST_TICKS)])
    title, x = TASKS[task]
    label(ax, "" if score == "y/log_lik" else title, x, NAMES[score])


def downstream_figure(tasks: Downstream, metrics: dict[str, float]) -> Figure:
    shots = list(tasks.few_shot.shots) if tasks.few_shot else []
    rows = {task: amounts for task, amounts in (("shift", [*tasks.shifted]), ("transfer", shots)) if amounts}
    error = "y/rmse" if tasks.few_shot and tasks.few_shot.observed else "f/error"
    figure, axes = panels(len(rows), 2, 3.7, 2.9)
    for pair, (task, amounts) in zip(axes, rows.items(), strict=True):
        for ax, score in zip(pair, (error, "y/log_lik"), strict=True):
            _curves(ax, metrics, task, amounts, score)
    legend(figure)
    return figure
