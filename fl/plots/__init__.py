"""From a posterior and its evaluation to figures. Nothing here uses pyplot or changes its settings."""

from matplotlib.figure import Figure

from fl.data.dataset import Dataset
from fl.inference import Posterior
from fl.metrics import Evaluation
from fl.plots.fit import fit_figure

__all__ = ["run_figures"]


def run_figures(posterior: Posterior, dataset: Dataset, evaluation: Evaluation) -> dict[str, Figure]:
    """The figures that apply to this run, by name."""
    return {"fit": fit_figure(posterior, dataset, evaluation.prediction)}
