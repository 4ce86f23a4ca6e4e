import pytest

import fl
from fl.runs import artifacts

SIZES = {"model.width": 4, "data.n_train": 9, "data.n_test": 5}


@pytest.fixture(scope="session")
def sampled():
    return SIZES | {"inference.chains": 2, "inference.warmup": 12, "inference.draws": 12}


@pytest.fixture(scope="session")
def closed_form():
    return SIZES | {"model.kind": "rff"}


@pytest.fixture
def train(store, monkeypatch):
    """`fl.run` in the test's store, without the figures, which cost more than these fits."""
    monkeypatch.setattr(artifacts, "write_figures", lambda *_: None)
    return lambda config=None, **options: fl.run(config, **{"store": store} | options)


@pytest.fixture
def table(tmp_path):
    """Ten rows, in units far from the model's."""
    path = tmp_path / "table.csv"
    rows = (f"{1000 + 37 * i % 101},{500 + 13 * i * i % 47}" for i in range(10))
    path.write_text("\n".join(["depth,speed", *rows]))
    return path
