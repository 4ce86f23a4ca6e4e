"""From a user's table to training and test rows."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from fl.config import Config
from fl.data.dataset import MAX_PROBES, Dataset, Units
from fl.errors import InputError


def load_table(config: Config) -> Dataset:
    data = config.data
    assert data.file is not None
    frame = _read(data.file)
    targets = data.target or (frame.columns[-1],)
    inputs = data.inputs or tuple(name for name in frame.columns if name not in targets)
    x, y = _numbers(frame, inputs), _numbers(frame, targets)
    if data.test_file is None:
        order = np.random.default_rng(config.stream("split")).permutation(len(x))
        rows, train = (np.sort(part) for part in np.split(order, [max(1, round(len(x) / 10))]))
        x, y, x_test, y_test = x[train], y[train], x[rows], y[rows]
    else:
        test = _read(data.test_file)
        x_test, y_test, rows = _numbers(test, inputs), _numbers(test, targets), np.arange(len(test))
    x_units, y_units = (
        Units(v.mean(0), np.where(v.std(0) > 0, v.std(0), 1.0))
        if data.standardize
        else Units.identity(v.shape[1])
        for v in (x, y)
    )
    files = {"file": data.file, "test_file": data.test_file}
    hashes = {
        key: path and hashlib.sha256(Path(path).read_bytes()).hexdigest() for key, path in files.items()
    }
    return Dataset(
        x_units.to_model(x),
        y_units.to_model(y),
        x_units.to_model(x_test),
        y_units.to_model(y_test),
        x_units.to_model(x_test[:MAX_PROBES]),
        x_units,
        y_units,
        inputs,
        targets,
        notes=(f"Inputs: {', '.join(inputs)}. Target: {', '.join(targets)}.",),
        source={"sha256": hashes, "test_rows": (rows + 1).tolist()},
    )


def _read(path: str) -> pd.DataFrame:
    try:
        return pd.read_csv(Path(path), float_precision="round_trip", index_col=False).dropna()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _numbers(frame: pd.DataFrame, names: tuple[str, ...]) -> np.ndarray:
    try:
        return frame[list(names)].to_numpy(float)
    except (KeyError, ValueError) as error:
        raise InputError(f"cannot use the columns {', '.join(names)}: {error}") from error
