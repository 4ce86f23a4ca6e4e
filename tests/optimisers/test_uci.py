"""The UCI benchmark's splits and bookkeeping, on a table of its own."""

import json

import numpy as np
import pytest

from benchmarks import uci
from fl.experiment import prepare


def test_the_splits_are_the_standard_ones():
    state = np.random.RandomState(1)
    splits = list(uci.standard_splits(308))
    assert len(splits) == 20
    for train, test in splits:
        np.testing.assert_array_equal(test, state.choice(308, 308, replace=False)[277:])
        assert sorted([*train, *test]) == list(range(308))


@pytest.fixture
def folder(tmp_path):
    rows = np.random.default_rng(0).normal(size=(30, 3))
    np.savetxt(tmp_path / "toy.csv", rows, delimiter=",", header="a,b,y", comments="")
    return tmp_path


def test_every_recipe_can_be_prepared_and_validation_reads_no_test_row(folder, monkeypatch, capsys):
    seen = []

    def measure(config, dataset):
        seen.append(prepare(config, dataset).dataset)
        return {"y/rmse": len(seen), "converged": True}

    monkeypatch.setattr(uci, "measure", measure)
    results = folder / "results.jsonl"
    uci.main(folder, splits=1, results=results, validate=True)
    assert len(seen) == len(uci.recipes_by_name()) - 1
    uci.main(folder, recipes=(uci.EXACT,), splits=1, results=results, validate=True)
    assert len(seen) == len(uci.recipes_by_name())
    targets = np.loadtxt(folder / "toy.csv", delimiter=",", skiprows=1)[:, -1]
    used = seen[0].y_units.to_user(np.vstack([seen[0].y_train, seen[0].y_test]))[:, 0]
    np.testing.assert_allclose(used, targets[next(uci.standard_splits(30))[0]])

    # A second command fits only what the first did not.
    uci.main(folder, recipes=("gp",), splits=2, results=results, validate=True)
    lines = [json.loads(line) for line in results.read_text().splitlines()]
    assert [line["split"] for line in lines if line["recipe"] == "gp"] == [0, 1]
    assert (
        f"| toy | gp | 2 | {(1 + len(seen)) / 2:.3f} ± {(len(seen) - 1) / 2:.3f} |" in capsys.readouterr().out
    )
