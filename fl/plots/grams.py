"""Gram matrices as images, on shared colour scales."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fl.data.dataset import Dataset
from fl.metrics import Evaluation
from fl.plots.style import SMALL, label, panels, plain


class Scale(NamedTuple):
    norm: Normalize
    cmap: str

    @classmethod
    def spanning(cls, matrices: list[np.ndarray]) -> "Scale":
        low, high = min(np.min(matrices), 0), np.max(matrices)
        return cls(Normalize(low, high if high > low else low + 1), "viridis")

    @classmethod
    def centred(cls, differences: list[np.ndarray], grams: "Scale") -> "Scale":
        """Rounding error in the `grams` is never blown up to look like a difference."""
        reach = max(np.abs(differences).max(), 1e-9 * (grams.norm.vmax or 1))
        return cls(Normalize(-reach, reach), "RdBu_r")

    def bar(self, figure: Figure, beside: Axes) -> None:
        bar = figure.colorbar(ScalarMappable(self.norm, self.cmap), cax=beside.inset_axes((1.05, 0, 0.05, 1)))
        bar.ax.tick_params(labelsize=SMALL, length=2.5)
        bar.ax.yaxis.get_offset_text().set(fontsize=SMALL, horizontalalignment="left")


def draw_gram(ax: Axes, gram: np.ndarray, scale: Scale, dataset: Dataset, title: str) -> None:
    """The probes are sorted by the first input. With no other input, each sits at its own value."""
    x = dataset.x_units.to_user(dataset.probes)
    order, name = np.argsort(x[:, 0], kind="stable"), plain(dataset.inputs[0])
    if x.shape[1] == 1 and np.ptp(x) > 0:
        at = x[order, 0]
        edges = np.concatenate([at[:1], (at[1:] + at[:-1]) / 2, at[-1:]])
    else:
        edges, name = np.arange(len(x) + 1) - 0.5, f"probes, by {name}"
    ax.pcolormesh(edges, edges, gram[np.ix_(order, order)], norm=scale.norm, cmap=scale.cmap, rasterized=True)
    ax.set(aspect="equal", ylim=(edges[-1], edges[0]))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    ax.spines[:].set_visible(False)
    label(ax, title, x=name)


def _numbers(metrics: dict[str, float], keys: tuple[str, str]) -> str:
    named = zip(("KL", "Frobenius"), keys, strict=True)
    return ", ".join(f"{name} {metrics[key]:.2g}" for name, key in named if key in metrics)


def gram_figure(dataset: Dataset, evaluation: Evaluation) -> Figure:
    """Above, the Grams. Below, their differences."""
    gram, metrics = evaluation.gram, evaluation.metrics
    grams = {"Prior mean": gram["prior"], "Posterior mean": gram["mean"]}
    differences = {"Posterior − prior": gram["mean"] - gram["prior"]}
    scores = {"Posterior − prior": ("kernel/drift_kl", "kernel/drift")}
    if "true" in gram:
        grams = {"Teacher": gram["true"]} | grams
        differences |= {"Prior − teacher": gram["prior"] - gram["true"]}
        differences |= {"Posterior − teacher": gram["mean"] - gram["true"]}
        scores["Prior − teacher"] = "prior/kernel/kl", "prior/kernel/frobenius"
        scores["Posterior − teacher"] = "kernel/kl", "kernel/frobenius"
    figure, axes = panels(2, 3, 2.75, 2.85) if "true" in gram else panels(1, 3, 3, 2.9)
    shared = Scale.spanning(list(grams.values()))
    centred = Scale.centred(list(differences.values()), shared)
    for ax, (title, matrix) in zip(axes.flat, grams.items(), strict=False):
        draw_gram(ax, matrix, shared, dataset, title)
    for ax, (title, matrix) in zip(axes.flat[len(grams) :], differences.items(), strict=True):
        draw_gram(ax, matrix, centred, dataset, f"{title}\n{_numbers(metrics, scores[title])}")
    shared.bar(figure, axes.flat[len(grams) - 1])
    centred.bar(figure, axes.flat[-1])
    if noise := _numbers(metrics, ("kernel/kl_mc", "kernel/frobenius_mc")):
        figure.supxlabel(f"Monte Carlo error of the posterior mean: {noise}", fontsize=SMALL)
    return figure
