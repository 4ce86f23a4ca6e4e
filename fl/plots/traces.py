"""The chains' monitors, draw by draw, with each chain's histogram."""

import numpy as np
from matplotlib.figure import Figure

from fl.inference import Posterior
from fl.inference.mcmc.diagnostics import varies
from fl.plots.style import NORMAL, PALETTE, label, legend, panels, plain, spaced

MOST_SERIES = 6
MOST_CHAINS = 12


def _series(monitors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """One (chain, draw) series of each monitor that varies: the entry on which the chains differ most."""
    titles = {"log_evidence": "log evidence", "gram_row": "a Gram entry", "f": "f at a probe"}
    series = {}
    for name, values in monitors.items():
        columns = values.reshape(*values.shape[:2], -1)
        columns = columns[..., varies(columns)]
        if columns.size:
            between = columns.mean(1).var(0) / columns.var(axis=(0, 1))
            series[titles.get(name, name)] = columns[..., between.argmax()]
    order = sorted(series, key=lambda name: (name != "log evidence", name not in titles.values()))
    return {name: series[name] for name in order[:MOST_SERIES]}


def trace_figure(posterior: Posterior) -> Figure | None:
    if not (series := _series(posterior.monitors)):
        return None
    figure, axes = panels(len(series), 2, 3.8, 1.15 + 0.9 / len(series), width_ratios=(6, 1), sharey="row")
    for (trace, side), (name, values) in zip(axes, series.items(), strict=True):
        draws, edges = (
            np.arange(values.shape[1])[spaced(values.shape[1], 1000)],
            np.histogram_bin_edges(values, 25),
        )
        for chain, run in enumerate(values[:MOST_CHAINS]):
            color = PALETTE[chain % len(PALETTE)]
            trace.plot(draws, run[draws], color=color, linewidth=0.5, alpha=0.7)
            counts = np.histogram(run, edges)[0]
            side.stairs(counts, edges, orientation="horizontal", color=color, label=f"chain {chain + 1}")
        last = trace is axes[-1, 0]
        label(trace, x="draw" if last else "", y=plain(name))
        trace.margins(x=0)
        trace.tick_params(labelbottom=last)
        side.set_axis_off()
    verdict = "Converged" if posterior.converged else "Not converged"
    if {"mcmc/rhat_max", "mcmc/ess_min"} <= posterior.metrics.keys():
        verdict += ": R-hat {mcmc/rhat_max:.3f}, ESS {mcmc/ess_min:.0f}".format_map(posterior.metrics)
    axes[0, 0].set_title(verdict, fontsize=NORMAL, loc="left")
    figure.align_ylabels()
    legend(figure)
    return figure
