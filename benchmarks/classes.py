"""Classification beside scikit-learn's GP classifier, on the same rows.

    python -m benchmarks.classes [--tables sklearn:wine FILE.csv:TARGET …] [--recipes bnn …] [--splits 3]

Each fit is appended to the results file, and one that is already there is not run again.
"""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tyro
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.metrics import accuracy_score, log_loss
from threadpoolctl import threadpool_limits

from fl.config.adapters.data import dataset_of
from fl.config.files import Settings, build_config
from fl.config.user_code import Code
from fl.data.dataset import Dataset
from fl.data.labels import class_of
from fl.experiment import prepare
from fl.inference import ClassPrediction, fit

RIVAL = "scikit-learn"
RECIPES: dict[str, Settings] = {
    "bnn": {},
    "gp-laplace": {
        "model.kind": "gp",
        "inference.method": "laplace",
        "inference.starts": 1,
        "inference.draws": 200,
    },
    "bnn-short": {"inference.chains": 2, "inference.warmup": 90, "inference.draws": 100},
    "bnn-vi": {"inference.method": "vi"},
    "bnn-adam": {"inference.method": "adam", "inference.members": 5},
}


def table_settings(table: str, seed: int, held_out: float = 0.2) -> Settings:
    """scikit-learn's digits are one-hot columns."""
    file, _, target = (table, "", "") if table.startswith("sklearn:") else table.rpartition(":")
    named: Settings = {"data.target": (target,)} if target else {}
    if table == "sklearn:digits":
        named = {"data.target": tuple(f"is{digit}" for digit in range(10)), "data.labels": "categorical"}
    return {"data.file": file, "data.test_fraction": held_out, "seed": seed} | named


def rival(rows: Dataset) -> tuple[np.ndarray, dict[str, Any]]:
    """An RBF kernel whose variance and lengthscale maximise Laplace's evidence, from fl's own start."""
    kernel = ConstantKernel(9.0) * RBF(rows.x_train.shape[1] ** 0.5)
    fitted = GaussianProcessClassifier(kernel).fit(rows.x_train, class_of(rows.y_train))
    return fitted.predict_proba(rows.x_test), {}


def own(rows: Dataset, settings: Settings) -> tuple[np.ndarray, dict[str, Any]]:
    posterior = fit(prepare(build_config(settings), rows).method)
    prediction = posterior.predict(rows.x_test)
    assert isinstance(prediction, ClassPrediction)
    chains = {name: posterior.metrics.get(f"mcmc/{name}") for name in ("rhat_max", "ess_min", "effort")}
    return prediction.probabilities, chains | {"converged": float(posterior.converged)}


def measure(table: str, recipe: str, seed: int, held_out: float) -> dict[str, Any]:
    """The time covers compiling, fitting and predicting."""
    settings = table_settings(table, seed, held_out)
    rows, began = dataset_of(build_config(settings), Code()), time.process_time()
    chances, found = rival(rows) if recipe == RIVAL else own(rows, settings | RECIPES[recipe])
    labels = class_of(rows.y_test)
    return found | {
        "rows": len(rows.x_train),
        "log_loss": log_loss(labels, chances, labels=range(len(rows.classes))),
        "accuracy": accuracy_score(labels, chances.argmax(1)),
        "cpu_seconds": time.process_time() - began,
    }


def main(
    tables: tuple[str, ...] = ("sklearn:breast-cancer", "sklearn:wine", "sklearn:digits"),
    recipes: tuple[str, ...] = (RIVAL, *RECIPES),
    splits: int = 3,
    held_out: float = 0.2,
    results: Path = Path("classes-results.jsonl"),
) -> None:
    fits = [json.loads(line) for line in results.read_text().splitlines()] if results.exists() else []
    fits = [each for each in fits if each.get("held_out") == held_out]
    done = {(each["table"], each["recipe"], each["seed"]) for each in fits}
    for seed, table, recipe in ((s, t, r) for s in range(splits) for t in tables for r in recipes):
        if ((name := Path(table).name), recipe, seed) not in done:
            with threadpool_limits(1):
                case = {"table": name, "recipe": recipe, "seed": seed, "held_out": held_out}
                fits.append(case | measure(table, recipe, seed, held_out))
            with results.open("a") as file:
                print(json.dumps(fits[-1]), file=file)
    groups = pd.DataFrame(fits).groupby(["table", "recipe"])
    print(groups.mean().drop(columns=["seed", "held_out"]).assign(splits=groups.size()).round(3).to_string())


if __name__ == "__main__":
    tyro.cli(main)
