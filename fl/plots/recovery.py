"""What was recovered: the kernel's profile, and its spectra and local lengthscale."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fl.data.dataset import Dataset
from fl.metrics import Evaluation
from fl.plots.style import BLUE, GREY, LINES, PREFIXES, PRIOR_REACH, label, legend, log_axis, panels, plain

LOCAL_BINS = 12
DENSITY_DECADES = 7


def _each(evaluation: Evaluation, name: str) -> Iterator[tuple[str, np.ndarray]]:
    """The array `name` of the posterior, the prior and the teacher, where they have one."""
    for who, prefix in PREFIXES.items():
        if prefix + name in evaluation.arrays:
            yield who, evaluation.arrays[prefix + name]


def profile_figure(dataset: Dataset, evaluation: Evaluation) -> Figure:
    """The covariance of each point on a line with the line's centre."""
    figure, axes = panels(1, 1, 7, 4)
    ax, x = axes[0, 0], evaluation.arrays["profile_x"][:, 0]
    profiles = dict(_each(evaluation, "profile"))
    for who, profile in profiles.items():
        ax.plot(x, profile, **LINES[who], label=who)
    limit = PRIOR_REACH * max(np.abs(profile).max() for who, profile in profiles.items() if who != "prior")
    low, high = np.clip(ax.get_ylim(), -limit or -1, limit or 1)
    for who, band in _each(evaluation, "profile_band"):
        if np.ptp(band, axis=0).max() > 1e-9 * np.abs(band).max():
            if who == "prior":
                # Only an outline, and no say in the limits: a vague prior would squash the rest.
                outline = LINES[who] | {"linewidth": 0.6}
                ax.plot(x, band.T, **outline, label=["95% of prior draws", "_"])
            else:
                ax.fill_between(x, *band, color=BLUE, alpha=0.2, linewidth=0, label="95% of posterior draws")
                low, high = min(low, band.min()), max(high, band.max())
    margin = 0.05 * (high - low)
    ax.set(xlim=(x[0], x[-1]), ylim=(low - margin, high + margin))
    ax.axhline(0, color=GREY, linewidth=0.5, zorder=1)
    name = plain(dataset.inputs[0])
    title = "Kernel profile" + (", other inputs at their midpoints" if len(dataset.inputs) > 1 else "")
    label(ax, title, x=name, y=f"k(midpoint, {name})")
    legend(figure)
    return figure


def spectrum_axes(ax: Axes, spectra: list[np.ndarray], variance: float) -> None:
    """Scales and labels for eigenvalues, which are shown down to well below the noise."""
    top = max(np.max(spectra), variance) or 1
    least = min(values[values > 0].min(initial=top) for values in spectra)
    ax.axhline(variance, color=GREY, linewidth=0.8, label="noise variance", zorder=1)
    ax.set_ylim(max(1e-4 * variance, min(least, variance or top) / 3), 3 * top)
    log_axis(ax.yaxis)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    shown = max(
        min(1.1 * np.sum(values > 1e-4 * variance), 2 * np.sum(values > variance)) for values in spectra
    )
    ax.set_xlim(0, min(shown + 2, len(spectra[0]) + 1))
    label(ax, "Eigenvalues of the mean Gram", x="rank")


def _eigenvalues(ax: Axes, dataset: Dataset, evaluation: Evaluation) -> None:
    spectra = dict(_each(evaluation, "eigenvalues"))
    for who, values in spectra.items():
        marker = "." if np.count_nonzero(values) < 4 else ""
        ax.plot(np.arange(1, len(values) + 1), values, marker=marker, **LINES[who], label=who)
    spectrum_axes(ax, list(spectra.values()), float(evaluation.arrays["noise_variance"]))


def _overlap(ax: Axes, dataset: Dataset, evaluation: Evaluation) -> None:
    above = np.sum(evaluation.arrays["true/eigenvalues"] > evaluation.arrays["noise_variance"])
    ranks = np.arange(1, max(int(above), 1) + 1)
    for who, overlap in _each(evaluation, "overlap"):
        ax.plot(ranks, overlap[ranks - 1], marker="." if above < 4 else "", **LINES[who], label=who)
    ax.set_ylim(0, 1.03)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    label(ax, "Overlap with the teacher's eigenspace", x="leading eigenvectors")


def _density(ax: Axes, dataset: Dataset, evaluation: Evaluation) -> None:
    scale, densities = dataset.x_units.scale[0], dict(_each(evaluation, "spectral_density"))
    omega, top = evaluation.arrays["frequency"] / scale, scale * np.max(list(densities.values()))
    for who, density in densities.items():
        ax.plot(omega, scale * density, **LINES[who], label=who)
    bottom = top * 10.0**-DENSITY_DECADES
    reaches = [omega[scale * density > bottom].max(initial=omega[8]) for density in densities.values()]
    # A rough teacher's tail goes on for ever, so the first curve, the posterior's, sets the limit.
    ax.set(xlim=(0, min(1.1 * max(reaches), 2.5 * reaches[0], omega[-1])), ylim=(bottom, 3 * top))
    log_axis(ax.yaxis)
    label(ax, "Spectral density", x=f"angular frequency along {plain(dataset.inputs[0])}")


def _lengthscale(ax: Axes, dataset: Dataset, evaluation: Evaluation) -> None:
    x, shown = evaluation.arrays["local_x"][:, 0], []
    groups = np.array_split(np.argsort(x), len(x) if len(dataset.inputs) == 1 else min(LOCAL_BINS, len(x)))
    for who, local in _each(evaluation, "lengthscale"):
        shown.append([dataset.x_units.scale[0] / np.mean(1 / local[group, 0]) for group in groups])
        ax.plot([x[group].mean() for group in groups], shown[-1], **LINES[who], label=who)
    wide = np.max(shown) > 10 * np.min(shown)
    ax.set_ylim(np.min(shown) / 1.5 if wide else 0, np.max(shown) * 1.3)
    if wide:
        log_axis(ax.yaxis)
    label(ax, "Effective lengthscale", x=plain(dataset.inputs[0]))


def recovery_figure(dataset: Dataset, evaluation: Evaluation) -> Figure:
    drawings = {
        "eigenvalues": _eigenvalues,
        "overlap": _overlap,
        "spectral_density": _density,
        "lengthscale": _lengthscale,
    }
    chosen = [draw for name, draw in drawings.items() if any(True for _ in _each(evaluation, name))]
    figure, axes = panels(2, 2, 3.9, 2.9) if len(chosen) == 4 else panels(1, len(chosen), 3.4, 3.1)
    for ax, draw in zip(axes.flat, chosen, strict=True):
        draw(ax, dataset, evaluation)
    legend(figure)
    return figure
