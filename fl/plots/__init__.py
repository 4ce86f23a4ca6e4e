"""From a posterior and its evaluation to figures. Nothing here uses pyplot or changes its settings."""

from matplotlib.figure import Figure

from fl.data.dataset import Dataset
from fl.inference import Posterior
from fl.metrics import Evaluation
from fl.plots.classes import class_figures
from fl.plots.fit import fit_figure
from fl.plots.frequencies import frequency_figure
from fl.plots.grams import gram_figure
from fl.plots.layers import layer_figure
from fl.plots.members import member_figures
from fl.plots.path import path_figure
from fl.plots.recovery import profile_figure, recovery_figure
from fl.plots.theory import theory_figures
from fl.plots.traces import trace_figure

__all__ = ["run_figures"]


def run_figures(posterior: Posterior, dataset: Dataset, evaluation: Evaluation) -> dict[str, Figure]:
    """The figures that apply to this run, by name."""
    of_classes = class_figures(posterior, dataset, evaluation.prediction)
    figures = {
        **(of_classes or {"fit": fit_figure(posterior, dataset, evaluation.prediction)}),
        "gram": gram_figure(dataset, evaluation),
        "layers": layer_figure(dataset, evaluation),
        "profile": profile_figure(dataset, evaluation),
        "recovery": recovery_figure(dataset, evaluation),
        "frequencies": frequency_figure(dataset, evaluation) if "unit_ranks" in evaluation.arrays else None,
        "traces": trace_figure(posterior),
        "path": path_figure(posterior),
        **theory_figures(posterior, evaluation.metrics, evaluation.arrays),
        **member_figures(posterior, evaluation.arrays),
    }
    return {name: figure for name, figure in figures.items() if figure is not None}
