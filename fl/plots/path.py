"""The path of training: the losses, each layer's Gram metrics, and the last layer's Gram on the way."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fl.inference import Posterior
from fl.inference.training import PATH
from fl.plots.style import BLUE, GREY, INK, PALETTE, SMALL, label, log_axis, panels

LAYER_PANELS = {
    "cka_target": "CKA with the target",
    "cka_initial": "CKA with the initial Gram",
    "effective_rank": "Effective rank",
    "drift": "Drift, ‖K − K₀‖/‖K₀‖",
}
LOSSES = {"loss": "with weight decay", "training_loss": "training rows", "validation_loss": "held-out rows"}
ERRORS = {"f/error": "squared error of f", "kernel/frobenius": "Frobenius error of K"}
COLUMNS, MOST_NAMED_LAYERS = 3, 6


def _named(ax: Axes, curves: dict[str, np.ndarray], names: dict[str, str], colours: tuple) -> None:
    for (name, text), colour in zip(names.items(), colours, strict=False):
        if name in curves:
            ax.plot(curves["step"], curves[name], color=colour, linewidth=1.5, label=text)
    ax.legend(frameon=False, fontsize=SMALL)


def _layers(ax: Axes, curves: dict[str, np.ndarray], metric: str) -> None:
    lines = [values for name, values in curves.items() if name.startswith("layer/") and name.endswith(metric)]
    for layer in range(len(lines)):
        colour = colormaps["viridis"](0.85 * (1 - layer / (len(lines) - 1))) if lines[1:] else BLUE
        named = len(lines) <= MOST_NAMED_LAYERS or layer in (0, len(lines) - 1)
        values = curves[f"layer/{layer}/{metric}"]
        ax.plot(curves["step"], values, color=colour, linewidth=1.5, label=f"layer {layer}" * named)
    if lines[1:] and metric == "cka_target":
        ax.legend(frameon=False, fontsize=SMALL)


def _grams(axes: np.ndarray, curves: dict[str, np.ndarray], order: np.ndarray, best: float | None) -> None:
    """Each has a colour scale of its own, since weight decay changes a Gram's size so much."""
    steps = curves["step"]
    for ax, wanted in zip(axes, (0, best or steps[-1] / 20, steps[-1]), strict=True):
        point = np.abs(steps - wanted).argmin()
        gram = np.nan_to_num(curves["gram"][point][np.ix_(order, order)])
        top = np.abs(gram).max() or 1
        image = ax.imshow(gram, cmap="RdBu_r", vmin=-top, vmax=top)
        ax.figure.colorbar(image, ax=ax, shrink=0.8).ax.tick_params(labelsize=SMALL)
        label(ax, f"Last layer's Gram at step {steps[point]:,.0f}")
        ax.set_axis_off()


def path_figure(posterior: Posterior) -> Figure | None:
    curves = {name.removeprefix(PATH): v for name, v in posterior.curves.items() if name.startswith(PATH)}
    if "gram" not in curves:
        return None
    figure, axes = panels(3, COLUMNS, 3.3, 2.6)
    (losses, errors), layers = axes[:2, 0], axes[:2, 1:].ravel()
    _named(losses, curves, LOSSES, (GREY, *PALETTE))
    losses.set_yscale("symlog", linthresh=1)
    losses.yaxis.set_major_formatter("{x:g}")
    label(losses, "Loss, in nats per row")
    if ERRORS.keys() & curves.keys():
        _named(errors, curves, ERRORS, (INK, PALETTE[1]))
        errors.set_yscale("log")
        log_axis(errors.yaxis)
        label(errors, "Against the teacher")
    else:
        errors.plot(
            curves["step"], np.trace(curves["gram"], axis1=1, axis2=2) / curves["gram"].shape[1], color=BLUE
        )
        label(errors, "Mean diagonal of the last layer's Gram")
    for ax, (metric, title) in zip(layers, LAYER_PANELS.items(), strict=True):
        _layers(ax, curves, metric)
        label(ax, title)
    for ax in axes[:2].flat:
        ax.set_xscale("symlog", linthresh=1, linscale=0.4)
        ax.set_xlim(0, max(curves["step"][-1], 1))
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.set_xlabel("step" if ax in axes[1] else "", fontsize=SMALL)
        if (best := posterior.metrics.get("optimiser/best_step")) is not None:
            ax.axvline(best, color=INK, linewidth=0.8, linestyle=":")
    # On a line the probes are a grid. Elsewhere they are sorted by the prediction, to show any structure.
    on_line = np.shape(posterior.x)[1] == 1
    _grams(
        axes[2], curves, np.arange(len(curves["f"][-1])) if on_line else curves["f"][-1, :, 0].argsort(), best
    )
    verdict = "Converged" if posterior.converged else "Not converged"
    stopping = (
        ""
        if best is None
        else f". Early stopping kept step {best:,.0f}" + " on average" * (len(posterior) > 1)
    )
    figure.suptitle(verdict + stopping + " (dotted)" * bool(stopping), x=0.01, ha="left", fontsize=SMALL + 2)
    return figure
