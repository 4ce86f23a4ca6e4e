from datetime import date

import numpy as np
import pytest

from fl.errors import InputError

DAYS = [date(1999, 12, 31), date(2000, 2, 29), date(2000, 3, 1), date(2021, 1, 13)]


def column(name, cells):
    return f"{name},y\n" + "".join(f'"{cell}",{i * i + 0.5}\n' for i, cell in enumerate(cells))


def years(days):
    return [1970 + (day - date(1970, 1, 1)).days / 365.2425 for day in days]


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%FT01:00+01:00"],
)
def test_dates_become_years(form, write, read):
    rows, _ = read(write(column("day", [day.strftime(form) for day in DAYS])))
    np.testing.assert_allclose([row[0] for row in rows], years(DAYS), rtol=1e-14)


def test_day_and_month_are_never_guessed(write, read):
    file = write(column("day", ["01/01/2020", "01/02/2020", "03/04/2020"]))
    with pytest.raises(InputError, match=r"line 3: '01/02/2020'.*%d/%m/%Y or --data.date-format %m/%d/%Y"):
        read(file)
    expected = years([date(2020, 1, 1), date(2020, 2, 1), date(2020, 4, 3)])
    np.testing.assert_allclose(
        [row[0] for row in read(file, date_format="%d/%m/%Y")[0]], expected, rtol=1e-14
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["31/12/99", "29/02/00", "01/03/00", "13/01/21"],
        ["2020-01-31", "2020-02-30", "2020-03-31", "2020-04-30"],
        ["2020-01-31", "soon", "2020-03-31", "2020-04-30"],
        [*(f"202001{day}" for day in range(10, 30)), "20200132"],
    ],
)
def test_dates_that_do_not_parse_become_neither_labels_nor_numbers(cells, write, read):
    with pytest.raises(InputError, match=r"not a date.*--data.date-format"):
        read(write(column("day", cells)))


def test_digits_can_be_kept_from_being_dates(write, read):
    rows, _ = read(write(column("code", [20200101, 20200305])), date_format="none")
    assert [row[0] for row in rows] == [20200101, 20200305]


def test_six_digits_are_years_and_months_only_on_request(write, read):
    codes = [190001, 200005, 210010, 195002]
    rows, dataset = read(file := write(column("code", codes)))
    assert [row[0] for row in rows] == codes and "--data.date-format %Y%m" in " ".join(dataset.notes)
    expected = years([date(code // 100, code % 100, 1) for code in codes])
    np.testing.assert_allclose([row[0] for row in read(file, date_format="%Y%m")[0]], expected, rtol=1e-14)


def test_categories_become_indicators_and_incomplete_rows_are_counted(write, read):
    text = "site,sex,y\nb,f,1\na,m,2\nNone,f,3\nb ,NA,4\na,m,\n a,f,7\n"
    rows, dataset = read(write(text))
    assert dataset.inputs == ("site=None", "site=a", "site=b", "sex=m")
    assert rows == [[0, 0, 1, 0, 1], [0, 1, 0, 1, 2], [1, 0, 0, 0, 3], [0, 1, 0, 0, 7]]
    assert "dropped 2 with missing values (1 in sex, 1 in y), leaving 4" in dataset.notes[0]


def test_a_gap_in_an_unused_column_costs_no_row(write, read):
    assert read(write("a,b,y\n1,,5\n4,x,2\n"), inputs=("a",))[0] == [[1, 5], [4, 2]]


@pytest.mark.parametrize(
    "cells",
    [
        [1, 2, 1, 2, "two", 1],
        ["$5", "$7", "$9", "$11", "$4"],
        ["1/2", "3/4", "1/2", "1/8"],
        ["5 kg", "7 kg", "5 kg", "7 kg"],
        ["low", "low", "low", "low", 0.7, 0.9],
        ["north", "south", "north", "North", "south"],
    ],
)
def test_doubtful_columns_are_categories_only_on_request(cells, write, read):
    file = write(column("v", cells))
    with pytest.raises(InputError, match=r"line \d.*--data.categorical v"):
        read(file)
    assert read(file, categorical=("v",))[1].source["columns"][0]["levels"] == sorted({*map(str, cells)})


def test_many_texts_do_not_become_many_columns(write, read):
    with pytest.raises(InputError, match=r"40 different texts.*--data.categorical town"):
        read(write(column("town", [f"town {i % 40}" for i in range(200)])))
    names = write(column("name", [f"case {i}" for i in range(20)]))
    with pytest.raises(InputError, match="20 different texts"):
        read(names, inputs=("name",))


def test_a_second_target_does_not_leak_into_the_inputs(write, read):
    file = write("X1,Y1,Y2\n1,5,6\n4,2,3\n")
    assert read(file)[1].inputs == read(file, target=("Y1",))[1].inputs == ("X1",)
    assert read(file, target=("y2", "Y1"))[0] == [[1, 6, 5], [4, 3, 2]]
    assert read(file, inputs=("X1", "Y1"))[1].inputs == ("X1", "Y1")


def test_coordinates_are_not_taken_for_targets(write, read):
    dataset = read(write("x1,y1,x2,y2\n1,5,6,3\n4,2,3,9\n"))[1]
    assert dataset.inputs == ("x1", "y1", "x2") and "if it is another target" in " ".join(dataset.notes)


def test_a_code_for_missing_is_pointed_out_and_can_be_dropped(write, read):
    file = write(column("v", [3.5, "-999.0", 4.5, 2]))
    assert "--data.missing -999." in " ".join(read(file)[1].notes)
    assert [row[0] for row in read(file, missing=("-999",))[0]] == [3.5, 4.5, 2]


@pytest.mark.parametrize("size", [1e9, 1e-9, 1e-170])
def test_standardisation_sees_only_training_rows_at_any_size(size, write, load):
    y = size * np.random.default_rng(0).normal(3, 1, 30)
    file = write("flat,x,y\n" + "".join(f"0.1,{i % 7},{value!r}\n" for i, value in enumerate(y.tolist())))
    dataset = load(file)
    held = dataset.source["test_rows"]
    train = np.delete(y, held) / size
    np.testing.assert_allclose(dataset.y_train[:, 0], (train - train.mean()) / train.std(), atol=1e-13)
    np.testing.assert_allclose(dataset.y_units.to_user(dataset.y_test)[:, 0], y[held], rtol=1e-13)
    assert not dataset.x_train[:, 0].any() and not dataset.x_test[:, 0].any()
    assert "Constant over the training rows: flat." in dataset.notes


def test_duplicate_rows_are_kept_and_their_leak_is_counted(write, load):
    dataset = load(write("x,y\n" + "1,5\n4,2\n" * 10))
    assert (len(dataset.x_train), len(dataset.x_test)) == (18, 2)
    assert "repeat a training row" in dataset.notes[-1] and dataset.notes[-1].endswith(": 2.")


def test_a_test_file_is_matched_by_name_and_read_like_the_training_file(write, load):
    file = write("day,site,x,y\n13/01/2020,a,1,5\n14/01/2020,b,2,6\n15/01/2020,a,4,1\n")
    dataset = load(
        file, test_file=write("y;more;X;site;day\n7;z;0,5;b;01/02/2020\n", "t.csv"), standardize=False
    )
    np.testing.assert_allclose(dataset.x_test, [[*years([date(2020, 2, 1)]), 1, 0.5]], rtol=1e-14)
    assert dataset.y_test.tolist() == [[7]]
    for text, message in {
        "day,site,y\n13/01/2020,a,5\n": "no column 'x'",
        "day,site,x,y\n13/01/2020,c,1,5\n": r"line 2: 'c'.*categories \(a, b\)",
        "13/01/2020,a,1,5\n": "no column 'day'.*no header",
    }.items():
        with pytest.raises(InputError, match=message):
            load(file, test_file=write(text, "t.csv"))
