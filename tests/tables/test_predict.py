import csv
import io
import json

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import fl
from fl.cli import main

NOISE = 0.2
GP = {
    "model.kind": "gp",
    "model.kernel": "rbf",
    "model.lengthscale": 1.0,
    "model.noise": NOISE,
    "model.learn": (),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Runs named `table`, whose file is gone, and `teacher`."""
    folder = tmp_path_factory.mktemp("store")
    file = folder / "train.csv"
    lines = (f"{'ab'[i % 2]},{100 + 3 * i},{50 + 20 * np.sin(i / 3) + 5 * (i % 2)}\n" for i in range(20))
    file.write_text("site,dose,y\n" + "".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fl.plots.run_figures", lambda *_: {})
        fl.run(GP | {"data.file": str(file)}, name="table", store=folder)
        teacher = {"data.dim": 2, "data.tasks": 2, "data.n_train": 18, "data.n_test": 2}
        fl.run(GP | teacher, name="teacher", store=folder)
    file.unlink()
    return str(folder)


@pytest.fixture
def predict(store, capsys):
    def predict(*args):
        capsys.readouterr()
        main(["predict", *args, "--store", store])
        return capsys.readouterr()

    return predict


def records(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_predictions_match_scikit_learn_in_the_users_units(store, predict, write):
    rows = records(predict("table", write("Dose;extra;site\n110,5;p;b\n140;q;a\n"), "--level", "0.8").out)
    data = fl.load("table", store=store).dataset
    gp = GaussianProcessRegressor(RBF(1.0), alpha=NOISE**2, optimizer=None).fit(data.x_train, data.y_train)
    mean, sd = gp.predict(data.x_units.to_model(np.array([[1, 110.5], [0, 140]])), return_std=True)
    shift, scale = data.y_units.shift[0], data.y_units.scale[0]
    y = norm(shift + scale * mean, scale * np.hypot(sd, NOISE))
    expected = {
        "mean": y.mean(),
        "sd_f": scale * sd,
        "sd_y": y.std(),
        "lower": y.ppf(0.1),
        "upper": y.ppf(0.9),
    }
    assert list(rows[0]) == ["Dose", "extra", "site", *expected]
    for name, values in expected.items():
        np.testing.assert_allclose([float(row[name]) for row in rows], values, rtol=1e-9)


def test_rows_without_a_prediction_keep_their_place(predict, write):
    file = write("id,site,dose\n1,a,\n2,b,110\n,,\n4,c,120\n5,a,140\n")
    report = json.loads(predict("table", file, "--json").out)
    assert report["lines"] == [2, 3, 4, 5, 6]
    assert [mean is None for mean in report["predictions"]["mean"]] == [True, False, True, True, False]
    assert "No prediction for 2 rows" in report["warnings"][0] and "line 5: 'c'" in report["warnings"][0]
    rows = records(predict("table", file).out)
    assert [row["id"] for row in rows] == ["1", "2", "", "4", "5"]
    assert [float(row["mean"]) if row["mean"] else None for row in rows] == report["predictions"]["mean"]


def test_text_stays_text_in_a_spreadsheet(predict, write):
    file = write("=A1,mean,site,dose\n@SUM(1),-3,a,110\n-2+3,+cmd,b,120\n")
    first, second = records(predict("table", file).out)
    assert (first["'=A1"], second["'=A1"]) == ("'@SUM(1)", "'-2+3")
    assert (first["input:mean"], second["input:mean"]) == ("-3", "'+cmd")


def test_a_teachers_inputs_are_matched_by_name_or_taken_in_order(store, predict, write):
    result = fl.load("teacher", store=store)
    (first, second), targets = result.dataset.inputs, result.dataset.targets
    expected = result.predict([[0.5, -1], [1.5, 0.25]]).mean
    for text in (f"{second},{first}\n-1,0.5\n0.25,1.5\n", "0.5 -1\n1.5 0.25\n"):
        rows = records(predict("teacher", write(text)).out)
        assert [[float(row[f"mean:{target}"]) for target in targets] for row in rows] == expected.tolist()


def test_the_output_file_is_what_would_be_printed(predict, write, tmp_path):
    file, output = write("site,dose\na,110\nb,120\n"), tmp_path / "out.csv"
    assert predict("table", file, "--output", str(output)).out == ""
    assert output.read_text() == predict("table", file).out


def test_bad_requests_exit_with_their_cause_and_lose_nothing(predict, write, tmp_path, capsys):
    text = "site,dose\na,110\n"
    file = write(text)
    (tmp_path / "link.csv").symlink_to(file)
    for args, message in [
        (["table", file, "--output", file], "would overwrite"),
        (["table", file, "--output", str(tmp_path / "link.csv")], "would overwrite"),
        (["table", file, "--output", str(tmp_path / "out.xlsx")], "ends in .csv"),
        (["table", file, "--level", "95"], "not a probability"),
        (["table", file, "--data.skip-lines", "0"], "skip"),
        (["table", write("site,dosage\na,1\n", "a.csv")], "no column 'dose'"),
        (["table", write("site,dose\nz,1\n", "b.csv")], "no usable rows"),
        (["table", write("site,dose\na,1\nb,much\n", "c.csv")], "line 3: 'much'"),
        (["teacher", write("0.5,2,7\n", "d.csv")], "3 columns and no header"),
        (["table", str(tmp_path / "absent.csv")], "cannot read"),
    ]:
        with pytest.raises(SystemExit) as stop:
            predict(*args)
        error = capsys.readouterr().err
        assert stop.value.code == 2 and message in error and error.count("\n") == 1, error
    assert (tmp_path / "table.csv").read_text() == text
