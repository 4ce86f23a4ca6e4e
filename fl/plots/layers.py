"""A network layer by layer: a column of Grams for each layer, and below them its metrics against depth."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fl.data.dataset import Dataset
from fl.metrics import Evaluation
from fl.metrics.distances import centred, ratio
from fl.plots.grams import Scale, draw_gram
from fl.plots.style import GREY, LINES, NORMAL, PALETTE, PREFIXES, label, legend, styled

MOST_COLUMNS = 6
CURVES = {
    "cka_target": "CKA with the targets",
    "cka_teacher_layer": "CKA with the teacher's layer",
    "cka_teacher": "CKA with the teacher's kernel",
    "cka_prior": "CKA with the prior",
    "effective_rank": "Effective rank",
    "limit_distance": "Distance from the limit",
}


def _reach(matrices: list[np.ndarray]) -> tuple[float, bool]:
    """A scale for the entries off the diagonal, which in many dimensions are far smaller than those on it."""
    apart = ~np.eye(len(matrices[0]), dtype=bool)
    reach = max(float(np.quantile(np.abs(matrix[apart]), 0.99)) for matrix in matrices) if apart.any() else 0
    return reach, bool(np.abs(matrices).max() > reach)


def _column(axes: np.ndarray, gram: dict[str, np.ndarray], layer: int, dataset: Dataset) -> None:
    """Centred Grams, since a constant would hide all else and no alignment sees it."""
    before, after = centred(gram["layers_prior"][layer]), centred(gram["layers"][layer])
    # Rounding error is never blown up to look like a difference.
    floor = 1e-9 * float(np.abs(gram["layers"][layer]).max()) or 1.0
    # A change of scale alone would fill the last panel with a copy of the prior.
    rest = (
        after - np.nan_to_num(ratio(float(np.vdot(after, before)), float(np.vdot(before, before)))) * before
    )
    for ax, matrix in zip(axes, (before, after, rest), strict=True):
        reach, clipped = _reach([matrix])
        scale = Scale(Normalize(-max(reach, floor), max(reach, floor)), "RdBu_r", clipped)
        draw_gram(ax, matrix, scale, dataset, f"Layer {layer}" if ax is axes[0] else "")
        scale.bar(ax.figure, ax).ax.yaxis.set_major_locator(MaxNLocator(4, symmetric=True))
        if ax is not axes[-1]:
            ax.set_xlabel("")


def _curve(ax: Axes, name: str, metrics: dict[str, float], depth: int) -> None:
    def values(key: str, prefix: str = "") -> np.ndarray:
        return np.array([metrics.get(f"{prefix}layer/{layer}/{key}", np.nan) for layer in range(depth)])

    for who in ("posterior", "prior"):
        if np.isfinite(line := values(name, PREFIXES[who])).any():
            ax.plot(line, marker="o", markersize=3.5, label=who, clip_on=False, **LINES[who])
    if name == "limit_distance":
        rest: dict = {"color": PALETTE[2], "linewidth": 1.2, "marker": "s", "markersize": 3, "zorder": 4}
        ax.plot(values("limit_rest"), **rest, label="posterior, beyond a rescaling")
        if np.isfinite(error := values("limit_mc")).any():
            ax.bar(range(depth), error, 0.5, color=GREY, alpha=0.25, label="Monte Carlo error")
    ax.set(xlim=(-0.4, depth - 0.6), ylim=(0, 1.05 * ax.get_ylim()[1]))
    ax.xaxis.set_major_locator(MaxNLocator(MOST_COLUMNS, integer=True, min_n_ticks=1))
    label(ax, CURVES[name], "layer")


def layer_figure(dataset: Dataset, evaluation: Evaluation) -> Figure | None:
    """None without layers, and for one layer unless the data have classes or a hidden subspace to show."""
    gram, metrics = evaluation.gram, evaluation.metrics
    depth = len(gram.get("layers", ()))
    if depth < (1 if dataset.classes or dataset.subspace is not None else 2):
        return None
    shown = np.linspace(0, depth - 1, min(depth, MOST_COLUMNS)).round().astype(int)
    names = [name for name in CURVES if any(f"layer/{layer}/{name}" in metrics for layer in range(depth))]
    if "cka_teacher_layer" in names and "cka_teacher" in names:
        names.remove("cka_teacher")
    heights, width = (6.6, 2.3 if names else 0.1), max(2.9 * len(shown) + 0.5, 2.15 * len(names))
    figure = Figure(figsize=(width, sum(heights)), dpi=150, layout="constrained")
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
    grid = styled(above.subplots(3, len(shown), squeeze=False))
    for axes, layer in zip(grid.T, shown, strict=True):
        _column(axes, gram, layer, dataset)
    for ax, title in zip(
        grid[:, 0], ("prior mean", "posterior mean", "posterior − rescaled prior"), strict=True
    ):
        ax.set_ylabel(title, fontsize=NORMAL)
    for ax in grid[:, 1:].flat:
        ax.tick_params(labelleft=False)
    above.suptitle("Centred Grams, each on its own scale" + _subspace(metrics), fontsize=NORMAL)
    if names:
        for ax, name in zip(styled(below.subplots(1, len(names), squeeze=False))[0], names, strict=True):
            _curve(ax, name, metrics, depth)
        legend(figure)
    return figure


def _subspace(metrics: dict[str, float]) -> str:
    if "subspace/share" not in metrics:
        return ""
    share, before = (metrics[f"{prefix}subspace/share"] for prefix in ("", "prior/"))
    return f"\nLayer 0 has {share:.1%} of its squared weights in the teacher's subspace (prior: {before:.1%})"
