"""Gram matrices as images, on shared colour scales."""

from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Colormap, FuncNorm, LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fl.data.dataset import Dataset
from fl.metrics import Evaluation
from fl.plots.style import NORMAL, PRIOR_REACH, SMALL, label, panels, plain, spaced

STOPS = {-1: 0.0, 0: 0.12, 1: 0.58, 2: 0.69, 10: 0.81, 100: 0.92, 1000: 1.0}
"""Covariances, in units of the data's variance, and their places on the colour bar of `Scale.of_data`."""
MOST_CLASSES = 12
LOGIT_VARIANCE = 10.0
"""It stands for the variance of labels, which say nothing of the size of their logits."""
BEYOND_VIRIDIS = {-1: "#e6d9f2", 2: "#fb9a29", 10: "#e0301e", 100: "#8c0a14", 1000: "#3d1008"}


def _reach(matrices: list[np.ndarray]) -> float:
    return float(np.abs(matrices).max())


class Scale(NamedTuple):
    norm: Normalize
    cmap: str | Colormap
    clipped: bool

    @classmethod
    def pair(cls, grams: list[np.ndarray], prior: np.ndarray, differences: list[np.ndarray]) -> list["Scale"]:
        """One scale for the Grams and the prior's, and one, centred, for their differences."""
        limit = PRIOR_REACH * _reach(grams) or 1.0
        low, high = min(np.min([*grams, prior]), 0), np.max([*grams, prior])
        # Rounding error is never blown up to look like a difference.
        reach = min(max(_reach(differences), 1e-9 * limit), limit)
        return [
            cls(Normalize(max(low, -limit), min(high, limit) or 1), "viridis", _reach([prior]) > limit),
            cls(Normalize(-reach, reach), "RdBu_r", _reach(differences) > limit),
        ]

    @classmethod
    def of_data(cls, variance: float, gram: np.ndarray) -> "Scale":
        """A scale that runs can share without knowing of each other, since it depends on `variance` alone.

        Up to that variance it is linear. A learned kernel can be far larger, and then runs through the reds.
        """
        values, places = variance * np.array([*STOPS]), np.array([*STOPS.values()])
        there, back = partial(np.interp, xp=values, fp=places), partial(np.interp, xp=places, fp=values)
        colours = [(STOPS[multiple], colour) for multiple, colour in BEYOND_VIRIDIS.items()]
        colours += zip(
            np.linspace(STOPS[0], STOPS[1], 17), colormaps["viridis"](np.linspace(0, 1, 17)), strict=True
        )
        cmap = LinearSegmentedColormap.from_list("gram", sorted(colours, key=lambda pair: pair[0]), 1024)
        clipped = bool(gram.min() < values[0] or gram.max() > values[-1])
        return cls(FuncNorm((there, back), values[0], values[-1]), cmap, clipped)

    def bar(self, figure: Figure, beside: Axes) -> Colorbar:
        colours, place = ScalarMappable(self.norm, self.cmap), beside.inset_axes((1.05, 0, 0.05, 1))
        bar = figure.colorbar(colours, cax=place, extend="both" if self.clipped else "neither")
        bar.ax.tick_params(labelsize=SMALL, length=2.5)
        bar.ax.yaxis.get_offset_text().set(fontsize=SMALL, horizontalalignment="left")
        return bar


def probe_labels(dataset: Dataset) -> np.ndarray | None:
    """Each probe's class, if the data have classes and the probes are test rows."""
    if not dataset.classes or (y := dataset.y_probes) is None:
        return None
    return y.argmax(1) if y.shape[1] > 1 else (dataset.y_units.to_user(y)[:, 0] > 0.5).astype(int)


def _mark_classes(ax: Axes, labels: np.ndarray, names: tuple[str, ...]) -> None:
    """Ticks part the classes, and each name stands at the middle of its block."""
    present, counts = np.unique(labels, return_counts=True)
    ends, shown = np.cumsum(counts) - 0.5, spaced(len(present), MOST_CLASSES)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(ends[:-1], minor=True)
    ax.set_xticks([])
    ax.set_yticks((ends - counts / 2)[shown], [plain(names[each], 12) for each in present[shown]])
    ax.tick_params(which="major", length=0, labelsize=SMALL - 1)
    ax.tick_params(which="minor", length=2.5)


def draw_gram(ax: Axes, gram: np.ndarray, scale: Scale, dataset: Dataset, title: str) -> None:
    """The probes are sorted by class, or along a teacher's first hidden direction, or by the first input.

    With no other input and no classes, each sits at its own value.
    """
    x, labels = dataset.x_units.to_user(dataset.probes), probe_labels(dataset)
    along, name = x[:, 0], plain(dataset.inputs[0])
    if dataset.subspace is not None:
        along, name = dataset.probes @ dataset.subspace[:, 0], "the teacher's index"
    order = np.argsort(along, kind="stable")
    if labels is not None:
        order, name = np.lexsort((along, labels)), "class"
    if x.shape[1] == 1 and np.ptp(x) > 0 and labels is None:
        at = x[order, 0]
        edges = np.concatenate([at[:1], (at[1:] + at[:-1]) / 2, at[-1:]])
    else:
        edges, name = np.arange(len(x) + 1) - 0.5, f"probes, by {name}"
    ax.pcolormesh(edges, edges, gram[np.ix_(order, order)], norm=scale.norm, cmap=scale.cmap, rasterized=True)
    ax.set(aspect="equal", ylim=(edges[-1], edges[0]))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    if labels is not None:
        _mark_classes(ax, labels, dataset.classes)
    ax.spines[:].set_visible(False)
    label(ax, title, x=name)


def mean_gram_figure(gram: dict[str, np.ndarray], dataset: Dataset, title: str) -> Figure:
    """The posterior mean alone, to be set beside those of other runs on the same data."""
    squares = np.diag(gram["true"]) if "true" in gram else dataset.y_train[~np.isnan(dataset.y_train)] ** 2
    if dataset.classes and "true" not in gram:
        squares = np.array(LOGIT_VARIANCE)
    variance = float(squares.sum() / max(squares.size, 1)) or 1.0
    scale = Scale.of_data(variance, gram["mean"])
    figure, axes = panels(1, 1, 3.3, 2.9)
    draw_gram(axes[0, 0], gram["mean"], scale, dataset, "posterior mean Gram")
    figure.suptitle(plain(title, 34), fontweight="bold", fontsize=NORMAL)
    ticks = [variance * multiple for multiple in (*STOPS, 0.5)]
    scale.bar(figure, axes[0, 0]).set_ticks(ticks, labels=[f"{float(f'{tick:.2g}'):g}" for tick in ticks])
    return figure


def _numbers(metrics: dict[str, float], keys: tuple[str, str]) -> str:
    named = zip(("KL", "Frobenius"), keys, strict=True)
    return ", ".join(f"{name} {round(metrics[key], 10):.3g}" for name, key in named if key in metrics)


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
    fitted = [gram[name] for name in ("mean", "true") if name in gram]
    shared, centred = Scale.pair(fitted, gram["prior"], list(differences.values()))
    for ax, (title, matrix) in zip(axes.flat, grams.items(), strict=False):
        draw_gram(ax, matrix, shared, dataset, title)
    for ax, (title, matrix) in zip(axes.flat[len(grams) :], differences.items(), strict=True):
        draw_gram(ax, matrix, centred, dataset, f"{title}\n{_numbers(metrics, scores[title])}")
    shared.bar(figure, axes.flat[len(grams) - 1])
    centred.bar(figure, axes.flat[-1])
    if noise := _numbers(metrics, ("kernel/kl_mc", "kernel/frobenius_mc")):
        figure.supxlabel(f"Monte Carlo error of the posterior mean: {noise}", fontsize=SMALL)
    return figure
