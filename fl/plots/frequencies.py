"""The frequencies of cosine units before and after learning, over the teacher's spectrum."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fl.data.dataset import Dataset
from fl.metrics import Evaluation
from fl.plots.style import BLUE, LINES, PREFIXES, label, legend, log_axis, panels, plain


def _teacher_tail(evaluation: Evaluation) -> tuple[np.ndarray, np.ndarray] | None:
    """Frequencies, and the density of |ω| under the teacher's normalised spectrum; None if it has none."""
    if (density := evaluation.arrays.get("true/spectral_density")) is None:
        return None
    return evaluation.arrays["frequency"], 2 * density / evaluation.gram["true"][0, 0]


def _histograms(ax: Axes, evaluation: Evaluation, scale: float) -> None:
    edges = evaluation.arrays["unit_edges"] / scale
    shown = {who: scale * evaluation.arrays[PREFIXES[who] + "unit_density"] for who in ("posterior", "prior")}
    ax.stairs(shown["posterior"], edges, fill=True, color=BLUE, alpha=0.2, linewidth=0)
    for who, density in shown.items():
        ax.stairs(density, edges, baseline=None, **LINES[who], label=who)
    values = np.concatenate(list(shown.values()))
    top = values.max()
    if teacher := _teacher_tail(evaluation):
        ax.plot(teacher[0] / scale, scale * teacher[1], **LINES["teacher"], label="teacher's spectrum")
        top = max(top, scale * teacher[1].max())
    ax.set(xlim=(edges[0], edges[-1]), ylim=(max(values[values > 0].min() / 3, 1e-7 * top), 3 * top))
    log_axis(ax.xaxis)
    log_axis(ax.yaxis)


def _ranks(ax: Axes, evaluation: Evaluation, scale: float) -> None:
    for who in ("posterior", "prior"):
        low, median, high = evaluation.arrays[PREFIXES[who] + "unit_ranks"] / scale
        ranks = np.arange(1, len(median) + 1)
        ax.plot(ranks, median, marker="o", markersize=3, markevery=slice(9), **LINES[who], label=who)
        if (high > low).any() and who == "prior":
            outline: dict = LINES[who] | {"linewidth": 0.6}
            ax.plot(ranks, np.transpose([low, high]), **outline, label=["95% of prior draws", "_"])
        elif (high > low).any():
            ax.fill_between(ranks, low, high, color=BLUE, alpha=0.2, lw=0, label="95% of posterior draws")
    if teacher := _teacher_tail(evaluation):
        omega, density = teacher
        below = (np.cumsum(density) - (density + density[0]) / 2) * omega[1]
        # The k-th largest of M draws has its median near the quantile 1 − (k − ⅓)/(M + ⅓).
        typical = np.interp(1 - (ranks - 1 / 3) / (len(ranks) + 1 / 3), below, omega, right=np.nan)
        ax.plot(ranks, typical / scale, **LINES["teacher"], label="teacher's spectrum")
    bulk = np.median(evaluation.arrays["prior/unit_ranks"][1]) / scale
    if ax.get_ylim()[1] > 50 * bulk:  # Heavy tails.
        ax.set_ylim(bottom=bulk / 10)
        log_axis(ax.yaxis)
    else:
        ax.set_ylim(bottom=0)
    log_axis(ax.xaxis)


def frequency_figure(dataset: Dataset, evaluation: Evaluation) -> Figure:
    """On the left all units of all draws; on the right each draw's units, highest first."""
    figure, axes = panels(1, 2, 4.2, 3.4)
    scale, name = float(dataset.x_units.scale[0]), f"angular frequency along {plain(dataset.inputs[0])}"
    _histograms(axes[0, 0], evaluation, scale)
    label(axes[0, 0], "Frequencies of the units", x=name, y="density")
    _ranks(axes[0, 1], evaluation, scale)
    label(axes[0, 1], "Each draw's units, highest first", x="rank", y=name)
    legend(figure)
    return figure
