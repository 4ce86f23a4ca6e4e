"""The members' shares of the kernel, prior beside posterior."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fl.inference import Posterior
from fl.models.members import Combination
from fl.plots.style import INK, LINES, PREFIXES, SMALL, label, legend, panels, plain

MOST_TICKS = 12
SMALLEST_SHARE = 1e-12


def _names(model: Combination) -> list[str]:
    """Each entry's kernel, if they differ, and lengthscale, as a ratio if it is not simply known."""
    centre, names = float(model.lengthscale.centre.get_value()), []
    for kernel, ratio in model.entries():
        lines = [plain(kernel)] if len(model.names) > 1 or ratio is None else []
        if ratio is not None:
            relative = model.lengthscale.learned or "(" in kernel
            lines.append(f"×{ratio:.3g}" if relative else f"{ratio * centre:.3g}")
        names.append("\n".join(lines))
    return names


def _bars(ax: Axes, model: Combination, arrays: dict[str, np.ndarray]) -> None:
    names = _names(model)
    places = np.arange(len(names))
    for who, offset in ("prior", -0.19), ("posterior", 0.19):
        ax.bar(
            places + offset,
            arrays[f"{PREFIXES[who]}members/share"],
            0.36,
            color=LINES[who]["color"],
            label=who,
        )
        band = arrays.get(f"{PREFIXES[who]}members/share_band")
        if band is not None and np.ptp(band, axis=0).any():
            ax.vlines(places + offset, *band, color=INK, linewidth=0.8, label="95% interval")
    if (true := arrays.get("true/members/share")) is not None:
        ax.plot(true.argmax(), 1.05, "v", color=INK, markersize=5, label="teacher")
    every = -(-len(names) // MOST_TICKS)
    ax.set_xticks(places[::every], names[::every], fontsize=SMALL)
    ax.set_ylim(0, 1.1)
    share = "probability" if model.chooses_one else "share of the kernel"
    title = "Members" if model.copies == 1 else f"Members, summed over {model.copies:,} copies"
    label(ax, title, "lengthscale" if len(model.names) == 1 else "kernel and lengthscale", share)


def _ranked(ax: Axes, arrays: dict[str, np.ndarray]) -> None:
    """Shows weights that collapse onto a few of many copies."""
    for who in "prior", "posterior":
        shares = np.sort(arrays[f"{PREFIXES[who]}members/each_share"])[::-1]
        ax.loglog(np.arange(len(shares)) + 1, np.maximum(shares, SMALLEST_SHARE / 10), **LINES[who])
    ax.set_ylim(max(ax.get_ylim()[0], SMALLEST_SHARE), 2)
    label(ax, "Each member", "rank", "share")


def member_figures(posterior: Posterior, arrays: dict[str, np.ndarray]) -> dict[str, Figure]:
    """`arrays` are the evaluation's. A model without members has no figure."""
    model = posterior.model
    if not isinstance(model, Combination):
        return {}
    width = max(4.2, 0.8 * min(len(model.kernel_of), MOST_TICKS))
    figure, axes = panels(1, 1 + (model.copies > 1), width, 3)
    _bars(axes[0, 0], model, arrays)
    if model.copies > 1:
        _ranked(axes[0, 1], arrays)
    legend(figure)
    return {"members": figure}
