"""`fl.fit` and `fl.run` read an array of labels alike."""

import numpy as np
import pandas as pd
import pytest

from fl.config.adapters.data import data_settings, dataset_of
from fl.config.files import build_config
from fl.config.user_code import Code
from fl.data.labels import class_of
from fl.errors import InputError
from fl.fitting import problem_of
from fl.models import GP

X = np.linspace(-1, 1, 36)
NUMBERS = "numbers"


def thrice(*labels):
    """Three labels or six, in turn, for all the rows."""
    return list(labels) * (len(X) // len(labels))


def by_fit(y, likelihood):
    problem = problem_of(GP(likelihood=likelihood), X, y)
    return np.asarray(problem.y), getattr(problem.model.likelihood, "classes", ())


def by_run(y, likelihood):
    settings, objects = data_settings((X, y))
    dataset = dataset_of(build_config(settings | {"model.likelihood": likelihood}), Code(objects=objects))
    return dataset.y_train, dataset.classes


WORDS = thrice("b", "a", "c")
# The labels, then the classes of three rows or a refusal: with no likelihood, and with a categorical one.
CASES = {
    "words": (WORDS, [1, 0, 2], [1, 0, 2]),
    "array of text": (np.array(WORDS), [1, 0, 2], [1, 0, 2]),
    "column": (np.array(WORDS)[:, None], [1, 0, 2], [1, 0, 2]),
    "bytes": (np.array(WORDS, "S"), [1, 0, 2], [1, 0, 2]),
    "series": (pd.Series(WORDS, index=range(36, 0, -1)), [1, 0, 2], [1, 0, 2]),
    "category": (pd.Series(WORDS, dtype=pd.CategoricalDtype(["c", "b", "a", "z"])), [1, 0, 2], [1, 0, 2]),
    "frame": (pd.DataFrame({"kind": WORDS}), [1, 0, 2], [1, 0, 2]),
    "a digit among words": (thrice("a", "1", "b"), [1, 0, 2], [1, 0, 2]),
    "a number among words": (np.array(thrice("a", 1, "b"), object), [1, 0, 2], [1, 0, 2]),
    "spaces": (thrice("b ", "a", " b"), [1, 0, 1], [1, 0, 1]),
    "accents": (thrice("\u00e9", "a", "e\u0301"), [1, 0, 1], [1, 0, 1]),
    "words that a table reads as missing": (thrice("none", "NA", "-"), [2, 1, 0], [2, 1, 0]),
    "ranges": (thrice(">50K", "<=50K", ">50K"), [1, 0, 1], [1, 0, 1]),
    "dates": (thrice("2021-01-01", "2020-01-01", "2022-01-01"), [1, 0, 2], [1, 0, 2]),
    "a word among digits": (thrice("2", "1", "other"), "real numbers", [1, 0, 2]),
    "integers": (thrice(10, 9, -1), NUMBERS, [2, 1, 0]),
    "digits": (thrice("10", "9", "-1"), NUMBERS, [2, 1, 0]),
    "one number in two spellings": (thrice("1", "2", "01.0"), NUMBERS, [0, 1, 0]),
    "signed zero": (thrice(0.0, 1.5, -0.0), NUMBERS, [0, 1, 0]),
    "truth values": (X > -0.99, NUMBERS, [0, 1, 1]),
    "nullable integers": (pd.Series(thrice(3, 1, 2), dtype="Int64"), NUMBERS, [2, 0, 1]),
    "measurements": (X, NUMBERS, "36 different values"),
    "one class": (thrice("a"), "only one class", "only one class"),
    "identifiers": ([f"id{row}" for row in range(36)], "36 different values", "36 different values"),
    "a stray word": ([*thrice("1", "2")[1:], "l"], "real numbers", "real numbers"),
    "mostly n/a": (thrice("n/a", "n/a", "1"), "real numbers", "real numbers"),
    "mostly censored": ([*map(str, X[:12]), *["low"] * 24], "real numbers", "real numbers"),
    "None": (thrice("a", "b", None), "missing values, first in row 2", "missing values, first in row 2"),
    "mostly None": (thrice("a", "b", *[None] * 4), "missing values", "missing values"),
    "NaN turned into text": (np.array(thrice("a", "b", np.nan)), "missing values", "missing values"),
    "pandas' NA": (pd.Series(thrice("a", "b", None), dtype="string"), "missing values", "missing values"),
    "masked": (np.ma.masked_equal(np.array(WORDS), "c"), "missing values", "missing values"),
    "blank": (thrice("a", "b", " "), "missing values", "missing values"),
    "NaN among numbers": (thrice(1, 2, np.nan), "missing", "missing"),
    "infinity": (thrice(1, 2, np.inf), "infinite", "infinite"),
    "two columns of text": (np.array([WORDS, WORDS]).T, "real numbers", "real numbers"),
    "ragged": (thrice(["a"], ["a", "b"]), "real numbers", "real numbers"),
}


@pytest.mark.parametrize("likelihood", [None, "categorical"])
@pytest.mark.parametrize("case", CASES)
def test_fit_and_run_find_the_same_classes_or_both_refuse(case, likelihood):
    y, expected = CASES[case][0], CASES[case][2 if likelihood else 1]
    if isinstance(expected, str) and expected != NUMBERS:
        for reader in (by_fit, by_run):
            with pytest.raises(InputError, match=expected):
                reader(y, likelihood)
        return
    (fitted, values), (tracked, names) = by_fit(y, likelihood), by_run(y, likelihood)
    np.testing.assert_array_equal(fitted, tracked)
    if expected == NUMBERS:
        assert values == names == ()
    else:
        assert class_of(fitted)[:3].tolist() == expected and len(values) == len(names) == max(expected) + 1


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (thrice(10, 9), (9, 10)),
        (thrice("10", "9"), ("9", "10")),
        (thrice(2**60 + 1, 2**60), (2**60, 2**60 + 1)),
        (thrice("a", 1, "a"), ("1", "a")),
    ],
)
def test_a_fit_keeps_the_classes_as_they_were_written(y, classes):
    assert by_fit(y, "bernoulli")[1] == classes


@pytest.mark.parametrize(
    ("y_test", "message"),
    [
        (["a", None], "test labels have missing values"),
        ([["a", "b"]] * 2, "shape"),
        (["a", "z"], "no training"),
    ],
)
def test_test_labels_are_checked_too(y_test, message):
    with pytest.raises(InputError, match=message):
        data_settings((X, WORDS, X[:2], y_test))
