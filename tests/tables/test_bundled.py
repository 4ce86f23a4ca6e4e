import numpy as np
import pytest
from sklearn import datasets

from fl.config.files import build_config, settings_of, with_absolute_paths
from fl.errors import InputError
from fl.inference import Prediction
from fl.metrics.predictive import scores


def test_diabetes_is_scikit_learns(read):
    expected = np.column_stack(datasets.load_diabetes(return_X_y=True, scaled=False))
    np.testing.assert_array_equal(read("sklearn:diabetes")[0], expected)


def test_digits_are_one_hot_and_scored_by_their_accuracy(load):
    dataset = load("sklearn:digits", target=tuple(f"is{digit}" for digit in range(10)))
    labels = datasets.load_digits().target[dataset.source["test_rows"]]
    guess = np.eye(10)[np.maximum(labels, 2)][None]
    found = scores(Prediction(np.ones(1), guess, np.ones_like(guess), np.ones((1, 10))), dataset)
    assert (dataset.x_train.shape[1], found["y/accuracy"]) == (64, np.mean(labels >= 2))


def test_a_bundled_tables_name_is_no_path_and_a_wrong_one_is_named(load):
    assert with_absolute_paths(build_config({"data.file": "sklearn:digits"})).data.file == "sklearn:digits"
    with pytest.raises(InputError, match="did you mean digits"):
        load("sklearn:digit")


def test_a_recipe_is_found_by_name_unless_the_user_has_such_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert settings_of("table-gp")["model.kind"] == settings_of("configs/table-gp.toml")["model.kind"] == "gp"
    (tmp_path / "table-gp").write_text("seed = 3")
    assert settings_of("table-gp") == {"seed": 3}
