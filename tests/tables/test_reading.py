import csv
import hashlib
import json
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fl.errors import InputError

ROWS = [[0.5, 7.0, 1250.25], [-1.5, 3.0, 980.5], [2.25, 9.0, 1010.0], [0.125, 4.0, 2100.75]]
BODY = "0.5,7,1250.25\n-1.5,3,980.5\n2.25,9,1010\n0.125,4,2100.75\n"
CLEAN = "a,b,y\n" + BODY
LINES = CLEAN.splitlines()


def joined(template, lines=LINES):
    return "".join(template.format(line, i) + "\n" for i, line in enumerate(lines))


SAME = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas between spaces": CLEAN.replace(",", " ").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "uneven spaces": joined("  {} ").replace(",", "  \t "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": joined('"{}"').replace(",", '","'),
    "trailing separators": joined("{},"),
    "trailing separators below the header": "a,b,y\n" + joined("{},", LINES[1:]),
    "empty rows": "\n" + CLEAN.replace("980.5\n", "980.5\n\n  \n,,\n") + ",,\n\n",
    "comments": '# a note, "unclosed\n' + CLEAN.replace("980.5\n", "980.5\n# more\n"),
    "header as a comment": "# a b y\n" + BODY.replace(",", " "),
    "title": "Trial 3, second run\n\n" + CLEAN,
    "padded titles": "Trial,,\nRows,4,\n,,\n" + CLEAN,
    "group names": "Inputs,,Output\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "typographic minus": CLEAN.replace("-", "−"),
    "R write.csv": '"","a","b","y"\n' + joined('"{1}",{0}', LINES[1:]),
    "bars in cells": "tag,a,b,y\n" + joined("p{1}|{1}|c,{0}", LINES[1:]),
    "semicolons in cells": "tag,a,b,y\n" + joined("p{1};1;2;3;4;c,{0}", LINES[1:]),
    "numbers in labels": "address,a,b,y\n" + joined("Flat 1 2 3 {1} Road,{0}", LINES[1:]),
    "commas in cells": "name;a;b;y\n" + joined("Doe, J{1}, 3;{0}", [x.replace(",", ";") for x in LINES[1:]]),
    "pandas index": ",a,b,y\n" + joined("{1},{0}", LINES[1:]),
    "pandas index, saved twice": "Unnamed: 0.1,Unnamed: 0,a,b,y\n" + joined("{1},0,{0}", LINES[1:]),
    "numbered id": "ID,a,b,y\n" + joined("1{1},{0}", LINES[1:]),
    "text id": "name,a,b,y\n" + joined("specimen {1},{0}", LINES[1:]),
    "empty column": "note,a,b,y\n" + joined(",{0}", LINES[1:]),
}


@pytest.mark.parametrize("form", SAME)
def test_every_way_of_writing_a_table_gives_its_rows(form, write, read):
    rows, dataset = read(write(SAME[form]))
    assert (rows, dataset.inputs, dataset.targets) == (ROWS, ("a", "b"), ("y",))


@pytest.mark.parametrize(
    "text", [BODY, BODY.replace(",", "  ") + "\n", BODY.replace(",", ";").replace(".", ","), "Trial\n" + BODY]
)
def test_a_file_without_a_header_keeps_its_first_row(text, write, read):
    rows, dataset = read(write(text))
    assert (rows, dataset.inputs, dataset.targets) == (ROWS, ("1", "2"), ("3",))


GROUPED = "a;b;y\n0,5;7;1.250,25\n-1,5;3;980,5\n2,25;9;1.010\n0,125;4;2.100,75\n"
AMBIGUOUS = [
    (
        "# note\na,y\n" + BODY,
        "line 2: 2 names over rows of 3 fields.*--data.header ignore",
        {"header": "ignore"},
    ),
    ("a,b,y\n" + joined("{1},{0}", LINES[1:]), "--data.header row-names", {"header": "row-names"}),
    (
        '"a" "b" "y"\n' + joined('"case{1}" {0}', LINES[1:]).replace(",", " "),
        "3 names over rows of 4 fields.*--data.header row-names",
        {"header": "row-names"},
    ),
    ("0,1,2\n" + BODY, "names or data.*--data.header names", {"header": "names"}),
    ("450,520,y\n" + BODY, "line 1: 'y'.*--data.header names", {"header": "names"}),
    ("a,b,y\nm,s,kg\n" + BODY, "line 2: 'm'.*--data.skip-lines 2", {"skip_lines": (2,)}),
    (CLEAN + "1.375,23,5341.5\n", "totals.*--data.skip-lines 6", {"skip_lines": (6,)}),
    (CLEAN + "Total,23,5341.5\n", "--data.skip-lines 6", {"skip_lines": (6,)}),
    (CLEAN + "1,2\n", "line 6: 2 fields.*--data.skip-lines 6", {"skip_lines": (6,)}),
    (CLEAN + "1,2,3,4\n", "line 6: 4 fields.*separator ','.*--data.skip-lines 6", {"skip_lines": (6,)}),
    (
        CLEAN + "1,unsure,3\n",
        "line 6: 'unsure' in column 'b'.*--data.missing unsure",
        {"missing": ("unsure",)},
    ),
    (CLEAN + "1,2,inf\n", "line 6: 'inf'.*--data.missing inf", {"missing": ("inf",)}),
    (CLEAN + "1,1_0,3\n", "'1_0'.*not a number", {"missing": ("1_0",)}),
    (CLEAN + "1,10²,3\n", "'10²'.*not a number", {"missing": ("10²",)}),
    (GROUPED, "--data.decimal", {"decimal": ","}),
    (CLEAN.replace("1010", '"1,010"'), "line 4: '1,010'.*--data.decimal", {"decimal": "."}),
    ("a,a,y\n" + BODY, "2 columns named 'a'.*--data.header ignore", {"header": "ignore"}),
]


@pytest.mark.parametrize(("text", "message", "flag"), AMBIGUOUS)
def test_an_ambiguous_file_is_refused_with_a_flag_that_settles_it(text, message, flag, write, read):
    with pytest.raises(InputError, match=message) as refusal:
        read(write(text))
    assert "\n" not in str(refusal.value)
    assert read(write(text), **flag)[0] == ROWS


def test_a_first_row_of_gaps_is_not_a_header(write, read):
    rows, dataset = read(write("M,?,NA\nF,0.5,7\nM,0.3,9\n"))
    assert (rows, dataset.targets) == ([[0, 0.5, 7], [1, 0.3, 9]], ("3",))


def test_ignoring_a_header_never_costs_a_row(write, read):
    assert read(write(BODY), header="ignore")[0] == ROWS


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("# nothing\n\n", {}, "no rows"),
        ("a,b,y\n", {}, "no rows"),
        ("a,b,y\n1,,3\n,2,4\n", {}, "no usable rows.*1 in a, 1 in b"),
        ("a,y\n1,\n2,\n", {}, "target 'y' is empty"),
        ("a,y\n1,2\n", {}, "too few usable rows"),
        ("y\n1\n5\n", {}, "no input"),
        ("a,y\n1,cat\n2,dog\n", {}, "target 'y'.*not numbers; give --data.target one of a$"),
        ("a,y\nred,cat\nblue,dog\n", {}, "not numbers; no column has any"),
        ('a,y\n1,2\n3,"4\n5,6\n7,8\n', {}, "line 3.*quotation"),
        ("a,y\n1,2\n3,1e200\n", {}, "too large"),
        (CLEAN, {"target": ("yy",)}, "no column 'yy' for --data.target.*did you mean 'y'.*a, b, y"),
        (CLEAN, {"inputs": ("a", "y")}, "both an input and the target"),
        (CLEAN, {"inputs": ("a", "1")}, "twice"),
        (CLEAN, {"categorical": ("y",)}, "not an input"),
        (CLEAN, {"skip_lines": (6,)}, "ends at line 5"),
        (CLEAN, {"sheet": "data"}, "needs a workbook"),
        (CLEAN, {"date_format": "%d/%m/%Y"}, "fits none"),
    ],
)
def test_bad_input_is_refused_by_its_cause(text, options, message, write, load):
    with pytest.raises(InputError, match=message):
        load(write(text), **options)


def test_files_that_cannot_be_read_are_named(tmp_path, load):
    (tmp_path / "latin.csv").write_bytes("a,y\n1,2\né,3\n".encode("latin-1"))
    for name in ("bad.xlsx", "bad.parquet", "bad.npz", "old.xls"):
        (tmp_path / name).write_text(CLEAN)
    np.savez(tmp_path / "objects.npz", x=np.array([{}, {}]), y=np.zeros(2))
    np.savez(tmp_path / "ragged.npz", x=np.zeros(3), y=np.zeros(2))
    for name, message in {
        "absent.csv": "cannot read .*absent.csv",
        ".": "cannot read",
        "latin.csv": r"not UTF-8 text \(line 3\)",
        "bad.xlsx": "not a readable .xlsx",
        "bad.parquet": "not a readable .parquet",
        "bad.npz": "not a readable .npz",
        "old.xls": "does not read .xls",
        "objects.npz": "pickled",
        "ragged.npz": r"x \(3,\), y \(2,\)",
    }.items():
        with pytest.raises(InputError, match=message):
            load(tmp_path / name)


def test_a_file_too_large_for_memory_is_refused_unread(write, load, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 100}))
    with pytest.raises(InputError, match=r"reading .* memory"):
        load(write(CLEAN))


def test_floats_are_read_exactly(load):
    folder = Path(__file__).parents[1] / "reference" / "plane"
    dataset = load(folder / "train.csv", test_file=str(folder / "test.csv"), standardize=False)
    train, test = (
        np.loadtxt(folder / f"{part}.csv", delimiter=",", skiprows=1) for part in ("train", "test")
    )
    np.testing.assert_array_equal(np.hstack([dataset.x_train, dataset.y_train]), train)
    np.testing.assert_array_equal(np.hstack([dataset.x_test, dataset.y_test]), test)
    np.testing.assert_array_equal(dataset.probes, test[:128, :2])
    sha = hashlib.sha256((folder / "test.csv").read_bytes()).hexdigest()
    assert json.loads(json.dumps(dataset.source))["sha256"]["test_file"] == sha


def test_quoted_separators_and_line_breaks_stay_in_their_cell(tmp_path, read):
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["k", "y"], ["a;b,c", 1], ["d\n#e", 5], ["a;b,c", 2], ["d\n#e", 3]])
    rows, dataset = read(tmp_path / "t.csv")
    assert (rows, dataset.inputs) == ([[0, 1], [1, 5], [0, 2], [1, 3]], ("k=d #e",))


def test_rows_that_start_with_a_hash_are_not_lost_in_silence(write, read):
    rows, dataset = read(write(CLEAN + "#N/A,1,2\n#3,1,2\n"))
    notes = " ".join(dataset.notes)
    assert rows == ROWS and "dropped 1" in notes and "1 comment shaped like a row (line 7)" in notes


def test_a_workbook_is_read_from_the_sheet_with_the_table(tmp_path, read):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the trial"])
    sheet = book.create_sheet("data")
    for row in [["Trial"], [], ["a", "b", "y"], *ROWS[:2], [], *ROWS[2:]]:
        sheet.append([None, *row])
    sheet["H40"].number_format = "0.0"
    book.save(tmp_path / "t.XLSX")
    rows, dataset = read(tmp_path / "t.XLSX")
    assert (rows, dataset.inputs, dataset.source["test_lines"]) == (ROWS, ("a", "b"), [8])

    other = book.create_sheet("other")
    for row in [["day", "y"], [date(1970, 1, 1), 5], [date(2370, 1, 1), 3]]:
        other.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"data, other.*--data.sheet"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", sheet="other")[0] == [[1970, 5], [2370, 3]]


def test_a_parquet_index_is_never_the_target(tmp_path, read):
    frame = pd.DataFrame([*ROWS, [1, None, 2]], columns=["a", "b", "y"], index=[8, 3, 5, 1, 2])
    frame.to_parquet(tmp_path / "t.parquet")
    rows, dataset = read(tmp_path / "t.parquet")
    assert (rows, dataset.inputs, dataset.targets) == (ROWS, ("a", "b"), ("y",))


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "npz"])
def test_durations_are_seconds(suffix, tmp_path, read):
    seconds, file = [90, 5400, 2 * 86400 + 1, 30], tmp_path / f"t.{suffix}"
    frame = pd.DataFrame({"wait": pd.to_timedelta(seconds, unit="s"), "y": [4, 1, 7, 2]})
    if suffix == "xlsx":
        book = openpyxl.Workbook()
        for row in [["wait", "y"], *frame.itertuples(index=False)]:
            book.active.append(row)
        book.save(file)
    else:
        frame.to_parquet(file) if suffix == "parquet" else np.savez(file, **frame)
    assert read(file)[0] == [[90, 4], [5400, 1], [172801, 7], [30, 2]]


def test_the_array_named_y_is_the_target_of_an_npz(tmp_path, read):
    values = np.array(ROWS)
    np.savez(tmp_path / "one.npz", y=values[:, 2], X=values[:, :2])
    np.savez(tmp_path / "two.npz", x=values[:, 0], out=values[:, 1:])
    (one, first), (two, second) = read(tmp_path / "one.npz"), read(tmp_path / "two.npz")
    assert one == two == ROWS
    assert (first.inputs, first.targets, second.targets) == (("X1", "X2"), ("y",), ("out1", "out2"))
