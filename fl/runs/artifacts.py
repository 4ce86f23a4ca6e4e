"""The files of a training run that are meant for people and their tools."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from fl.config import Config
from fl.config.files import to_toml
from fl.data.dataset import Dataset
from fl.data.downstream import Downstream
from fl.data.table.spreadsheet import as_text
from fl.inference import Posterior
from fl.runs import FORMAT
from fl.runs.stored import DATASET, POSTERIOR, Damaged, read_arrays, reading, write_arrays
from fl.runs.tracker import Tracker
from fl.runs.trees import Arrays, require_format

if TYPE_CHECKING:
    from fl.metrics import Evaluation

OUTCOME = "result.json"
GRAM, GRAM_ARRAYS = "gram.png", "gram.npz"
FIGURE_DPI = 150


def write_config(folder: Path, config: Config) -> None:
    (folder / "config.toml").write_text(f"# fl format {FORMAT}\n{to_toml(config)}", "utf-8")


def write_evaluation(folder: Path, posterior: Posterior, dataset: Dataset, evaluation: "Evaluation") -> None:
    from fl.runs.columns import LABEL, prediction_columns

    write_arrays(folder / GRAM_ARRAYS, evaluation.gram)
    write_arrays(folder / "recovery.npz", evaluation.arrays)
    write_arrays(folder / "curves.npz", posterior.curves)
    table = pd.DataFrame(prediction_columns(evaluation.prediction, dataset))
    if LABEL in table:
        table[LABEL] = table[LABEL].map(as_text)
    if "test_lines" in dataset.source:
        table["line"] = dataset.source["test_lines"]
    table.to_csv(folder / "predictions.csv", index=False)


def write_figures(
    folder: Path,
    posterior: Posterior,
    dataset: Dataset,
    evaluation: "Evaluation",
    tasks: Downstream,
    run_name: str = "",
) -> None:
    from fl.plots import run_figures
    from fl.plots.downstream import downstream_figure
    from fl.plots.saving import save_png

    (folder / "figures").mkdir(exist_ok=True)
    for stale in (folder / "figures").glob("*.png"):
        stale.unlink()
    figures = run_figures(posterior, dataset, evaluation)
    if tasks:
        figures["downstream"] = downstream_figure(tasks, evaluation.metrics)
    for name, figure in figures.items():
        save_png(figure, folder / "figures" / f"{name}.png")
    write_gram(folder, evaluation.gram, dataset, run_name)


def write_gram(folder: Path, gram: Arrays, dataset: Dataset, run_name: str) -> None:
    """It lies at the root, since MLflow's Compare screen lists no folders."""
    from fl.plots.grams import mean_gram_figure
    from fl.plots.saving import save_png

    figure = mean_gram_figure(gram, dataset, run_name)
    draft = folder / f"{GRAM}.new"
    save_png(figure, draft)
    draft.replace(folder / GRAM)


def write_outcome(folder: Path, config_hash: str, metrics: dict[str, float], warnings: Sequence[str]) -> None:
    outcome = {"format": FORMAT, "config_hash": config_hash, "metrics": metrics, "warnings": warnings}
    draft = folder / f"{OUTCOME}.new"
    draft.write_text(json.dumps(outcome, indent=2, allow_nan=False) + "\n", "utf-8")
    draft.replace(folder / OUTCOME)


def read_outcome(folder: Path) -> dict[str, Any]:
    with reading(folder / OUTCOME):
        outcome = json.loads((folder / OUTCOME).read_bytes())
    require_format(outcome["format"], str(folder / OUTCOME))
    return outcome


def is_complete(folder: Path) -> bool:
    return all((folder / name).exists() for name in (OUTCOME, DATASET, POSTERIOR))


def is_damaged(folder: Path) -> bool:
    """Whether one of the results that are there cannot be decoded."""
    try:
        for path in folder.glob("*.npz"):
            read_arrays(path)
        if (folder / OUTCOME).exists():
            read_outcome(folder)
    except Damaged:
        return True
    return False


def fetch(tracker: Tracker, config_hash: str) -> None:
    """Copy a finished run's files from the server, unless the copy is whole and of this config."""
    folder = tracker.artifacts
    if tracker.holds_copy and (
        not is_complete(folder) or is_damaged(folder) or read_outcome(folder)["config_hash"] != config_hash
    ):
        tracker.download(last=OUTCOME)
