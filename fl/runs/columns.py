"""A prediction as the columns of `predictions.csv` and of `fl predict`."""

import numpy as np

from fl.data.dataset import Dataset
from fl.data.table.spreadsheet import by_target
from fl.inference import Prediction
from fl.inference.classified import class_probabilities
from fl.inference.predictives import ClassPrediction
from fl.metrics.predictive import is_additive

LABEL = "label"


def prediction_columns(
    prediction: Prediction, dataset: Dataset, level: float | None = None
) -> dict[str, np.ndarray]:
    """With `level`, numbers get the ends of their central interval. Only `label` holds a user's text."""
    names = dataset.classes or ("0", "1")
    if (chances := class_probabilities(prediction, len(dataset.classes))) is not None:
        likeliest = np.array(names, object)[chances.argmax(1)]
        return {LABEL: likeliest} | {f"p:{name}": each for name, each in zip(names, chances.T, strict=True)}
    if isinstance(prediction, ClassPrediction):
        return {f"p:{name}": each for name, each in zip(dataset.targets, prediction.mean_y.T, strict=True)}
    statistics = {"mean": prediction.mean_y}
    statistics |= {} if is_additive(prediction) else {"mean_f": prediction.mean}
    statistics |= {"sd_f": prediction.sd_f, "sd_y": prediction.sd_y}
    if level is not None:
        statistics["lower"], statistics["upper"] = (prediction.quantile((1 + s * level) / 2) for s in (-1, 1))
    return by_target(statistics, dataset.targets)
