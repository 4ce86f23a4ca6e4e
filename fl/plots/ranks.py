"""The ranks of planted values, beside what a correct method would give."""

from collections.abc import Container, Mapping

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from fl.plots.style import BLUE, GREY, NORMAL, PALETTE, label, legend, panels, plain

COLUMNS = 4


def rank_figure(
    ranks: Mapping[str, np.ndarray], converged: np.ndarray, failures: Container[str], title: str
) -> Figure:
    """For each quantity, the share of problems below each rank, and a 95% band for all ranks at once."""
    columns = min(len(ranks), COLUMNS if len(ranks) > 6 else 3)
    figure, axes = panels(-(-len(ranks) // columns), columns, 2.5, 2.5, sharex=True, sharey=True)
    for ax, (name, values) in zip(axes.flat, ranks.items(), strict=False):
        order = np.argsort(values)[: np.isfinite(values).sum()]
        levels, shares = values[order], np.arange(1, len(order) + 1) / len(order)
        reach, line = stats.kstwo.isf(0.05, len(order)), np.array([0.0, 1.0])
        ax.fill_between(
            line, line - reach, line + reach, color=GREY, alpha=0.2, lw=0, label="95% band if uniform"
        )
        colour, which = (PALETTE[1], "ranks, not uniform") if name in failures else (BLUE, "ranks")
        ax.step(
            [0, *levels, 1], [0, *shares, 1], where="post", color=colour, lw=1.6, label=which, clip_on=False
        )
        if (doubtful := ~converged[order]).any():
            ax.plot(
                levels[doubtful], shares[doubtful], "x", color="black", ms=3, mew=0.6, label="not converged"
            )
        ax.set(xlim=(0, 1), ylim=(0, 1))
        label(ax, plain(name))
    for ax in axes.flat[len(ranks) :]:
        ax.set_visible(False)
    for ax in axes.flat[max(len(ranks) - columns, 0) : len(ranks)]:
        ax.tick_params(labelbottom=True)
        ax.set_xlabel("rank of the planted value", fontsize=NORMAL)
    figure.supylabel("share of the problems below that rank", fontsize=NORMAL)
    figure.suptitle(plain(title, 90), fontsize=NORMAL)
    legend(figure)
    return figure
