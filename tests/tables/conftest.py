import numpy as np
import pytest

from fl.config import Config, DataConfig
from fl.data.table import load_table


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return str(tmp_path / name)

    return write


@pytest.fixture
def load():
    def load(file, seed=0, **options):
        return load_table(Config(data=DataConfig(file=str(file), **options), seed=seed))

    return load


@pytest.fixture
def read(load):
    """A file's usable rows in order and in its own units, and the data set."""

    def read(file, **options):
        dataset = load(file, standardize=False, split="time", **options)
        x, y = np.vstack([dataset.x_train, dataset.x_test]), np.vstack([dataset.y_train, dataset.y_test])
        return np.hstack([x, y]).tolist(), dataset

    return read
