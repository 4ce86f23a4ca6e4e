import json
from pathlib import Path

import jax
import numpy as np
import pytest

from fl.config import Config, DataConfig, InferenceConfig, ModelConfig
from fl.experiment import prepare
from fl.inference import loop

REFERENCE = Path(__file__).parents[1] / "reference"


def _method(model, data, seed=0, **inference):
    sections = {"model": ModelConfig(**model), "data": DataConfig(**data)}
    return prepare(Config(**sections, inference=InferenceConfig(**inference), seed=seed)).method


@pytest.fixture(scope="session")
def build():
    """A method, from the options of its model and data and its own."""
    return _method


@pytest.fixture(scope="session")
def reference():
    """The model options, data options and expected values of a reference posterior."""

    def load(name):
        width, lengthscale = {"tiny": (3, 0.5), "wide-long": (128, 1.0)}[name]
        model = {"width": width, "lengthscale": lengthscale, "noise": 0.1, "output_bias": True, "learn": ()}
        files = {"file": str(REFERENCE / name / "train.csv"), "test_file": str(REFERENCE / name / "test.csv")}
        expected = json.loads((REFERENCE / name / "expected.json").read_text())
        return model, files | {"standardize": False}, expected

    return load


@pytest.fixture
def in_chunks(monkeypatch):
    """Run a method a step at a time, or in chunks as long as it allows."""

    def run(method, progress=None, single=False):
        monkeypatch.setattr(loop, "CHUNK_SECONDS", 0 if single else 1e6)
        return loop.run_method(method, progress)

    return run


@pytest.fixture(scope="session")
def assert_same():
    def check(first, second):
        jax.tree.map(np.testing.assert_array_equal, first.state, second.state)
        assert first.records.keys() == second.records.keys()
        for name, values in first.records.items():
            np.testing.assert_array_equal(values, second.records[name], err_msg=name)

    return check
