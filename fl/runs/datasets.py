"""A run's rows, as the entry of MLflow's Dataset column."""

import json

from mlflow import entities
from mlflow.exceptions import MlflowException

from fl.config import Config
from fl.data.dataset import Dataset
from fl.runs.summary import data_name
from fl.runs.tracker import Tracker

LONGEST_NAME, DIGEST_LENGTH = 200, 12


def log_dataset(tracker: Tracker, config: Config, dataset: Dataset) -> None:
    """Runs on the same rows share an entry, by which MLflow can filter and group them."""
    if tracker.run.inputs and tracker.run.inputs.dataset_inputs:
        return
    data = config.data
    sizes = {"training_rows": len(dataset.x_train), "test_rows": len(dataset.x_test)}
    entry = entities.Dataset(
        name=data_name(config)[:LONGEST_NAME],
        digest=dataset.digest()[:DIGEST_LENGTH],
        source_type="local" if data.file else "code",
        source=json.dumps({"uri": data.file} if data.file else {"tags": {"teacher": data.teacher}}),
        profile=json.dumps(sizes | {"inputs": len(dataset.inputs), "targets": len(dataset.targets)}),
    )
    inputs = [entities.DatasetInput(entry)]
    try:
        tracker.store.client.log_inputs(tracker.run_id, inputs)
    except MlflowException:
        # Of two runs that bring the same rows at once, one fails to add the entry, and can now use it.
        tracker.store.client.log_inputs(tracker.run_id, inputs)
