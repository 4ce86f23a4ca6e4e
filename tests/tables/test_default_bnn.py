"""The model that a table gets when no option describes one."""

import pickle
import tomllib
from dataclasses import replace

import jax
import numpy as np
import pytest
import tyro

import fl
from benchmarks import made_up, table_defaults
from fl.cli.parsing import Shared, parse_with_settings
from fl.config import Config, DataConfig, ModelConfig, Prior, resolve_model
from fl.config.files import build_config, config_hash, settings_of, to_toml, with_absolute_paths
from fl.config.saving import to_plain
from fl.config.table_defaults import notes_on_defaults
from fl.experiment import prepare
from fl.runs.request import Request, budgets_of
from fl.sklearn import Regressor
from fl.studies.calibration import planted_study
from fl.studies.planning.plan import plan
from fl.studies.sweep import defaults_notice

DIABETES = {"data.file": "sklearn:diabetes", "data.max_train": 12}


def config_of(flags):
    return build_config(parse_with_settings(Shared, f"--data.file t.csv {flags}".split(), "fl")[1])


def resolved(flags, dim=9):
    return resolve_model(config_of(flags), dim)


def traits(model):
    return model.width, model.kernel, model.lengthscale, model.lengthscale_prior.width


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--model.kind bnn --seed 3 --inference.method vi",
        "--model.likelihood student-t --model.tail 3 --model.noise-varies-with input",
        "--model.table-defaults",
    ],
)
def test_a_table_of_numbers_gets_them(flags):
    model = resolved(flags)
    assert traits(model) == (64, "matern52", 6.0, 3.0)
    assert model.ard and model.learn == ("lengthscale", "noise", "variance")


@pytest.mark.parametrize(
    "flags",
    [
        "--model.width 128",
        "--model.depth 1",
        "--model.activation cos",
        "--model.kernel rbf",
        "--model.bias-scale 1",
        "--model.lengthscale-prior.width 1",
        "--model.noise-prior.family lognormal",
        "--model.ard",
        "--model.learn lengthscale noise variance",
    ],
)
def test_naming_a_general_default_gives_the_general_model(flags):
    assert resolved(flags) == resolved("--model.no-table-defaults")
    assert traits(resolved(flags)) == (128, "rbf", 0.5, 1.0)


@pytest.mark.parametrize(
    ("flags", "changed"),
    [
        ("--model.width 128", {"width": 128}),
        ("--model.kernel rbf", {"kernel": "rbf"}),
        ("--model.activation tanh", {"activation": "tanh", "kernel": "rbf"}),
        ("--model.widths 8 4", {"widths": (8, 4), "width": 128, "depth": 2}),
        ("--model.lengthscale-prior.width 1", {"lengthscale_prior": Prior()}),
        ("--model.noise 1", {"noise": 1, "noise_prior": Prior(), "learn": ("lengthscale", "variance")}),
    ],
)
def test_when_they_are_asked_for_an_option_changes_only_itself(flags, changed):
    assert resolved(f"--model.table-defaults {flags}") == replace(resolved(""), **changed)


@pytest.mark.parametrize("flags", ["--model.kind rff", "--model.kind gp", "--model.likelihood bernoulli"])
def test_other_models_and_classes_keep_their_own(flags):
    noisy = "bernoulli" not in flags
    off, unset, on = (
        resolve_model(config_of(f"{flags} {switch}"), 9, noisy)
        for switch in ("--model.no-table-defaults", "", "--model.table-defaults")
    )
    assert off == unset == on and (on.width, on.kernel) == (128, "rbf")


def test_the_marks_on_defaults_pass_tyros_random_check_of_its_cache(monkeypatch):
    monkeypatch.setattr("random.random", lambda: 0.0)
    assert tyro.cli(Config, args=["--data.file", "t.csv"]).model == ModelConfig()


def test_a_copy_of_a_config_remembers_what_was_left_out():
    config = Config(data=DataConfig(file="t.csv"))
    copies = (
        with_absolute_paths(config),
        pickle.loads(pickle.dumps(config)),
        replace(config, model=replace(config.model, likelihood=None)),
    )
    assert all(resolve_model(copy, 9) == resolved("") for copy in copies)
    assert resolve_model(replace(config, model=ModelConfig(width=128)), 9).lengthscale == 0.5


@pytest.mark.parametrize("flags", ["", "--model.no-table-defaults", "--model.table-defaults --model.depth 2"])
def test_a_stored_config_keeps_its_model(flags):
    stored = replace(config_of(flags), model=resolved(flags))
    read = build_config(settings_of(tomllib.loads(to_toml(stored))))
    assert config_hash(replace(read, model=resolve_model(read, 400))) == config_hash(stored)
    assert notes_on_defaults(read.model, read.data.file) == ()


@pytest.mark.parametrize("began", [{}, {"model.table_defaults": False}], ids=["table", "general"])
def test_a_run_resumes_with_the_model_that_it_began_with(began):
    config, bare = prepare(build_config(DIABETES | began)).config, build_config(DIABETES)
    request = Request(config, budgets_of(bare), "", {})
    for given in ({}, DIABETES | began, bare):
        assert prepare(request.amended(given)[0]).config == config
    with pytest.raises(fl.InputError, match=r"cannot change --model\.width"):
        request.refuse_changes(
            prepare(request.amended(build_config(DIABETES | {"model.width": 7}))[0]).config
        )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "has the defaults for a table"),
        ({"model.width": 4}, "Since --model.width is given"),
        ({"model.kind": "gp", "model.table_defaults": True}, "does nothing here"),
        ({"model.kind": "gp"}, None),
        ({"data.file": "sklearn:iris"}, None),
    ],
)
def test_a_run_says_which_defaults_it_has(settings, words):
    notes = [note for note in prepare(build_config(DIABETES | settings)).dataset.notes if "defaults" in note]
    assert [words in note for note in notes] == [True] * bool(words)


@pytest.mark.parametrize(("asked", "lengthscale"), [(None, 0.5), (False, 0.5), (True, 6.32)])
def test_a_sweep_has_them_in_all_arms_or_in_none(asked, lengthscale, store):
    base = DIABETES | ({} if asked is None else {"model.table_defaults": asked})
    study = fl.load_sweep({"base": base, "arms": {"bare": {}, "deep": {"model.depth": 2}}}, store=store)
    assert [task.config.model.lengthscale for task in study.distinct] == [lengthscale] * 2
    assert bool(defaults_notice(study)) == (asked is None)


def test_a_default_that_depends_on_the_table_is_not_taken_for_a_given_value():
    slices = {"scale": {"model.lengthscale": [1.0, 2.0]}, "size": {"model.width": [32, 64]}}
    points = plan({"base": DIABETES | {"model.table_defaults": True}, "slices": slices}).design.points
    assert [tuple(point.labels.values()) for point in points] == [(1, 64), (2, 64), (None, 32), (None, 64)]


def test_a_calibration_judges_the_model_of_a_run(store):
    planted = planted_study(DIABETES, 2, store).distinct[0]
    assert planted.config.model == prepare(build_config(DIABETES)).config.model


def test_the_regressor_shares_them():
    assert resolve_model(Regressor()._config(), 9) == resolved("")
    narrow = Regressor(width=8, options={"model.table_defaults": True})
    assert resolve_model(narrow._config(), 9) == replace(resolved(""), width=8)


def test_a_regressor_of_no_named_kind_is_saved_as_plain_values():
    config = Regressor()._config()
    experiment = prepare(config, prepare(build_config(DIABETES)).dataset)
    draws = fl.inference.prior(experiment.method.problem, jax.random.key(0), draws=1)
    saved = to_plain(experiment.config, experiment.dataset, draws)["config"]
    assert {type(value).__module__ for value in saved.values()} == {"builtins"}


@pytest.mark.slow
def test_they_fit_friedmans_function_as_a_tuned_gp_does():
    """These chains are too short to converge, so this guards the prior's scales and nothing finer."""
    table = made_up.friedman(seed=7)
    found = table_defaults.of_fl(settings_of(table_defaults.SHORT), table)
    assert found["rmse"] < 1.05 * table_defaults.of_gp(table)["gp"]
    assert 0.9 < found["coverage"] < 0.98


def test_a_made_up_table_has_the_traits_that_are_asked_for():
    table = made_up.table(3, rows=40, inputs=6, signal="none", target="real", sampling="fresh")
    assert table.x.shape == (40, 6) and np.ptp(table.mean_test) == 0
