"""Known errors, and several targets with some values missing."""

from dataclasses import replace

import numpy as np
import pytest

import fl
from fl.config import Config, DataConfig
from fl.data import TableFile
from fl.data.table.new_tasks import read_new_tasks
from fl.data.table.targets import Observations
from fl.errors import InputError
from fl.runs.stored import read_dataset, write_dataset

GAPS = "x,a,b,c\n1,10,,1\n2,,200,4\n3,30,400,9\n4,,,16\n,50,500,25\n6,80,900,36\n7,NA,700,49\n8,5,,64\n"
ERRORS = "x,y,sd\n1,10,0.5\n2,30,2\n3,20,1\n4,70,4\n5,40,3\n"


def test_every_value_that_is_present_is_kept(write, load):
    dataset = load(write(GAPS), target=("a", "b"), ignore=("c",), split="time")
    given = np.array([[10, np.nan], [np.nan, 200], [30, 400], [80, 900], [np.nan, 700]])
    np.testing.assert_allclose(dataset.y_train, (given - np.nanmean(given, 0)) / np.nanstd(given, 0))
    np.testing.assert_allclose(dataset.y_units.to_user(dataset.y_test), [[5, np.nan]])
    assert "dropped 2" in dataset.notes[0] and "4 of 12 are missing" in " ".join(dataset.notes)


def test_a_new_task_lines_up_with_rows_that_have_gaps(write):
    source = TableFile(write(GAPS), target=("a", "b"), ignore=("c",), standardize=False)
    new = read_new_tasks(source, ("c",), source.load())
    assert len(new.x_train) == 5 and np.array_equal(new.y_train, new.x_train**2)
    rows = source.load()
    whole = ~np.isnan(rows.y_train).any(axis=1)
    new = read_new_tasks(source, ("c",), replace(rows, x_train=rows.x_train[whole]))
    assert 0 < len(new.x_train) < 5 and np.array_equal(new.y_train, new.x_train**2)


def test_a_run_that_dropped_the_rows_with_gaps_resumes_without_them(write, store, monkeypatch):
    """Earlier releases kept only whole rows."""
    monkeypatch.setattr("fl.plots.run_figures", lambda *_: {})
    text = GAPS + "9,1,100,81\n10,7,300,100\n"
    model = {"kind": "gp", "learn": ()}
    config = {"data": {"file": write(text), "target": ("a", "b"), "ignore": ("c",)}, "model": model}
    with monkeypatch.context() as earlier:
        earlier.setattr(Observations, "usable", lambda self, whole: self.rows.complete)
        before = fl.run(config, store=store, progress=False)
    new_task = {"downstream.target": "c", "downstream.shots": (1,)}
    after = fl.run(new_task, resume=before.run_id, store=store, progress=False)
    assert after.dataset.digest() == before.dataset.digest() and len(after.dataset.x_train) == 3
    assert after.metrics["y/rmse"] == before.metrics["y/rmse"] and "transfer/1/y/log_lik" in after.metrics


def test_a_target_without_training_values_is_refused(write, load):
    with pytest.raises(InputError, match="'b' has no value in the training rows"):
        load(write("x,a,b\n1,2,\n2,5,\n3,4,1\n"), target=("a", "b"), split="time")


def test_errors_are_no_input_and_are_scaled_with_the_target(write, load, tmp_path):
    dataset = load(write(ERRORS), errors=("sd",), split="time")
    assert (dataset.inputs, dataset.targets) == (("x",), ("y",))
    sd = np.std([10, 30, 20, 70])
    np.testing.assert_allclose(dataset.errors_train[:, 0] * sd, [0.5, 2, 1, 4])
    np.testing.assert_allclose(dataset.errors_test * sd, [[3]])
    write_dataset(tmp_path, dataset)
    assert read_dataset(tmp_path, Config(data=DataConfig(file="table.csv"))).digest() == dataset.digest()
    assert (
        load(write(ERRORS.replace("0.5", "0.6")), errors=("sd",), split="time").digest() != dataset.digest()
    )


def test_each_target_has_its_own_errors_in_a_test_file_too(write, load):
    file = write("x,a,b,eb,ea\n1,5,6,0.1,0.2\n2,,7,0.3,\n3,8,9,,0.4\n")
    other = write("ea,eb,b,a,x\n0.7,0.8,1,2,3\n", "test.csv")
    dataset = load(file, target=("a", "b"), errors=("ea", "eb"), test_file=other, standardize=False)
    np.testing.assert_array_equal(dataset.y_train, [[5, 6], [np.nan, 7], [8, np.nan]])
    assert dataset.errors_train.tolist() == [[0.2, 0.1], [1, 0.3], [0.4, 1]]
    assert dataset.errors_test.tolist() == [[0.7, 0.8]]


def test_an_array_of_errors_is_not_taken_for_the_target(tmp_path, load):
    np.savez(tmp_path / "rows.npz", x=np.arange(5.0), flux=np.arange(5.0) ** 2, sd=np.ones(5))
    assert load(tmp_path / "rows.npz", errors=("sd",)).targets == ("flux",)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (ERRORS.replace("0.5", "-0.5"), {}, "line 2: '-0.5' in column 'sd' is not positive"),
        (ERRORS.replace("0.5", "0"), {}, "is not positive"),
        (ERRORS.replace("20,1", "20,small"), {}, "line 4: 'small' in column 'sd' is not a number"),
        (ERRORS, {"errors": ("sdd",)}, "no column 'sdd' for --data.errors"),
        (ERRORS, {"target": ("sd",)}, "also a target"),
        (ERRORS, {"inputs": ("x", "sd")}, "also an input"),
        (GAPS, {"errors": ("b", "c")}, "2 columns for 1 target"),
    ],
)
def test_bad_errors_are_refused(text, options, message, write, load):
    with pytest.raises(InputError, match=message):
        load(write(text), **{"errors": ("sd",)} | options)
