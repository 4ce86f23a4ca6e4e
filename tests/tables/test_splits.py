import numpy as np
import pytest

from fl.config import DataConfig
from fl.errors import InputError

ROWS = 50


@pytest.fixture
def file(write):
    """y is the row's number. Times are shuffled, and each occurs twice."""
    lines = (f"plot {i % 7},2020-01-{(i * 7) % 25 + 1:02},{i}\n" for i in range(ROWS))
    return write("# a comment\nplot,day,y\n" + "".join(lines))


def parts(dataset):
    train, test = (
        dataset.y_units.to_user(y)[:, 0].round().astype(int) for y in (dataset.y_train, dataset.y_test)
    )
    assert sorted([*train, *test]) == list(range(ROWS))
    return train, test


def test_a_seeded_tenth_is_held_out_in_file_order(file, load):
    dataset = load(file)
    test = parts(dataset)[1].tolist()
    assert len(test) == 5 and test == sorted(test) == dataset.source["test_rows"]
    assert dataset.source["test_lines"] == [row + 3 for row in test]
    assert dataset.digest() == load(file).digest() != load(file, seed=1).digest()
    assert len(load(file, test_fraction=0.3).x_test) == 15


@pytest.mark.parametrize("by", [{}, {"split": "group", "split_by": "plot"}])
def test_folds_hold_out_every_row_once(by, file, load):
    tests = [parts(load(file, folds=3, fold=fold, **by))[1] for fold in range(3)]
    assert sorted(np.concatenate(tests)) == list(range(ROWS))


def test_groups_stay_whole_and_are_not_an_input(file, load):
    dataset = load(file, split="group", split_by="plot", test_fraction=0.3)
    train, test = parts(dataset)
    assert len({*test % 7}) == 2 and not {*train % 7} & {*test % 7}
    assert dataset.inputs == ("day",)
    with pytest.raises(InputError, match=r"too few usable groups \(7\)"):
        load(file, split="group", split_by="plot", folds=8)


def test_a_time_split_holds_out_the_future(file, load):
    train, test = parts(load(file, split="time", split_by="day", test_fraction=0.2))
    assert len(test) == 10 and (train * 7 % 25).max() < (test * 7 % 25).min()
    assert parts(load(file, split="time"))[1].tolist() == [45, 46, 47, 48, 49]
    with pytest.raises(InputError, match="holds no times"):
        load(file, split="time", split_by="plot")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"file": None, "target": ("y",)}, "needs --data.file"),
        ({"test_file": "t.csv", "folds": 5}, "already gives the test rows"),
        ({"split": "group"}, "--data.split-by"),
        ({"split_by": "plot"}, "needs --data.split group"),
        ({"split": "time", "folds": 5}, "train on the future"),
        ({"folds": 5, "test_fraction": 0.5}, "already sets"),
        ({"folds": 5, "fold": 5}, "counts from 0"),
        ({"fold": 1}, "--data.folds"),
    ],
)
def test_options_that_would_be_ignored_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        DataConfig(**{"file": "a.csv"} | options)
