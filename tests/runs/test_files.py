import tomllib
from dataclasses import replace

import pytest

from fl.config import Config, DataConfig, ModelConfig, Prior, resolve_model
from fl.config.files import build_config, config_hash, settings_of, to_toml, with_absolute_paths
from fl.errors import InputError


def test_a_config_survives_toml(tmp_path):
    model = ModelConfig(lengthscale=1 / 3, learn=(), noise_prior=Prior(family="gamma", width=1e-7))
    config = Config(model=model, data=DataConfig(file='a "b"\\ü.csv', inputs=("=x", "é\n")), seed=2**63 - 1)
    for each in (config, replace(config, model=resolve_model(config))):
        (tmp_path / "c.toml").write_text(to_toml(each), "utf-8")
        assert build_config(settings_of(tmp_path / "c.toml")) == each


def test_names_may_be_nested_dotted_or_hyphenated():
    text = '"data.n-train" = 3\n[model]\nwidth = 8\nlearn = "noise"\nnoise-prior.width = 2'
    model = ModelConfig(width=8, learn=("noise",), noise_prior=Prior(width=2.0))
    assert build_config(settings_of(tomllib.loads(text))) == Config(model=model, data=DataConfig(n_train=3))


def test_the_hash_follows_values_and_not_their_spelling():
    hashes = [config_hash(build_config({"model.lengthscale": value})) for value in (2, 2.0, "2e0", 2.5)]
    assert hashes[0] == hashes[1] == hashes[2] != hashes[3]
    assert config_hash(build_config({"model.learn": ()})) != config_hash(Config())


def test_paths_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = with_absolute_paths(build_config({"data.file": "a.csv", "data.test_file": "b.csv"})).data
    assert (data.file, data.test_file) == (str(tmp_path / "a.csv"), str(tmp_path / "b.csv"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[model]\nwidht = 3", "no option model.widht; did you mean model.width"),
        (b"width = 3", "did you mean model.width"),
        (b"model = 3", "no option model"),
        (b"[modle]", "no option modle"),
        (b"[model]\nwidth = -3", "--model.width -3: should be greater than or equal to 1"),
        (b"[model]\nwidth = true", "--model.width cannot be true or false"),
        (b"[model]\nwidth = [1]", "--model.width .* should be a valid integer"),
        (b"[model]\nnoise = nan", "--model.noise nan: should be a finite number"),
        (b"[model.noise_prior]\nfamily = 'x'", "--model.noise-prior.family x: should be 'lognormal'"),
        (b"[model\n", "c.toml.* line 1"),
        (b"\xff\xfe", "c.toml"),
    ],
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, content, message):
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(InputError, match=message) as refusal:
        build_config(settings_of(tmp_path / "c.toml"))
    assert "\n" not in str(refusal.value)
