"""`file.py:name` and `package.module:name`, on the command line, in configs and in sweeps."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fl
from fl.cli import main

pytestmark = pytest.mark.usefixtures("no_figures")

MINE = """
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from flax import nnx

import fl
from helper import HEIGHT

Path("imported").touch()


def wave(x, frequency=2.0):
    return HEIGHT * np.sin(frequency * x[:, 0])


def cauchy(a, b, scale=1.0):
    return 1 / (1 + jnp.sum((a - b) ** 2) / scale**2)


def layer(dim, rngs):
    return nnx.Sequential(nnx.Linear(dim, 3, rngs=rngs), nnx.tanh)


class Narrow(fl.models.RFF):
    width = 5


class Fragile(fl.inference.EmpiricalBayes):
    def finish(self, progress):
        return super().finish(progress)


wide = fl.models.RFF(width=7, noise=0.1)


def peak(result):
    return result.predict([0.8]).mean.item()
"""
SMALL = ["--data.n-train", "8", "--data.n-test", "5", "--json"]
BASE = {"model.kind": "gp", "data.n_train": 8, "data.n_test": 5}


@pytest.fixture(autouse=True)
def mine(folder):
    Path("mine.py").write_text(MINE + f"# {folder}\n")
    Path("helper.py").write_text("HEIGHT = 1.0\n")


def edit(old, new, file="mine.py"):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def line_of(text):
    return next(
        number for number, line in enumerate(Path("mine.py").read_text().split("\n"), 1) if text in line
    )


def train(capsys, *flags):
    main(["train", *SMALL, *flags])
    return json.loads(capsys.readouterr().out)


def test_flags_name_a_teacher_kernel_method_and_metric(capsys):
    flags = (
        "--model.kind gp --model.kernel mine.py:cauchy --model.learn scale --inference.method mine:Fragile"
    )
    metrics = train(
        capsys, *flags.split(), "--data.teacher", "mine.py:wave(frequency=1.5)", "--metrics", "mine:peak"
    )["metrics"]
    result = fl.load("latest", import_code=True)
    rows = result.dataset
    np.testing.assert_array_equal(rows.truth.f_test, np.sin(1.5 * rows.x_test))
    model = fl.models.GP(lambda a, b, scale=1.0: 1 / (1 + ((a - b) ** 2).sum() / scale**2), learn="scale")
    direct = fl.fit(model, rows.x_train, rows.y_train, fl.inference.EmpiricalBayes())
    assert metrics["user/peak"] == pytest.approx(direct.predict([0.8]).mean.item())
    assert fl.run(result.artifacts / "config.toml").metrics["user/peak"] == metrics["user/peak"]


@pytest.mark.parametrize(
    ("settings", "width", "noise"),
    [
        ({"model.kind": "mine.py:Narrow"}, 5, 0.3),
        ({"model.kind": "mine.py:Narrow", "model.width": 128}, 128, 0.3),
        ({"model.kind": "mine.py:Narrow(width=2, noise=0.1)"}, 2, 0.1),
        ({"model.kind": "mine.py:wide"}, 7, 0.1),
        ({"model.module": "mine.py:layer", "model.frozen": True}, 3, 0.3),
    ],
)
def test_a_models_own_defaults_hold_unless_a_flag_is_given(settings, width, noise):
    config = fl.run({"data.n_train": 8, "data.n_test": 5, "data.noise": 0.3} | settings).config
    model = fl.load("latest", import_code=True).posterior.model
    assert (model.width(), float(model.noise()), config.model.noise) == (width, noise, noise)


def test_opening_a_run_imports_nothing_unless_asked(capsys):
    own = train(capsys, "--model.kind", "mine.py:Narrow")["run_id"]
    taught = train(
        capsys, "--model.kind", "gp", "--data.teacher", "mine.py:wave", "--metrics", "mine.py:peak"
    )["run_id"]
    Path("imported").unlink()
    edit("import fl", "import fl  # Edited, so that it would run again.")
    Path("new.csv").write_text("x0\n0.5\n")
    assert "user/peak" in fl.load(taught).metrics
    for command in (
        ["predict", own, "new.csv"],
        ["compare", own, own],
        ["train", "--resume", own],
        ["train", "--resume", taught],
    ):
        with pytest.raises(SystemExit, match="2"):
            main(command)
        assert "--import-code" in capsys.readouterr().err
    assert not Path("imported").exists()
    main(["predict", own, "new.csv", "--import-code"])
    assert "mean" in capsys.readouterr().out
    edit(
        "width = 5",
        "width = 5\n\n    def build(self, dim, key):\n        return fl.models.GP().build(dim, key)",
    )
    with pytest.raises(fl.InputError, match="is not the"):
        fl.load(own, import_code=True)


@pytest.mark.parametrize(
    ("old", "new", "flags", "cause"),
    [
        ("HEIGHT * np", "HEIGHT * * np", "--data.teacher mine.py:wave", "SyntaxError"),
        ("HEIGHT * np", "HIGHT * np", "--data.teacher mine.py:wave", "NameError"),
        ("jnp.sum", "float", "--model.kind gp --model.kernel mine.py:cauchy", "Error"),
        ("dim, 3,", "dim + 1,", "--model.module mine.py:layer", "TypeError"),
        ("width=7", "width=0", "--model.kind mine.py:wide", "`model.width` 0"),
        ('Path("imported").touch()', "raise SystemExit(0)", "--metrics mine.py:peak", "SystemExit"),
        ('Path("imported").touch()', "fl.run()", "--data.teacher mine.py:wave", "__main__"),
    ],
)
def test_an_error_names_its_file_and_line(old, new, flags, cause, capsys):
    edit(old, new)
    with pytest.raises(SystemExit, match="2"):
        train(capsys, *flags.split())
    (message,) = capsys.readouterr().err.splitlines()
    assert f"mine.py, line {line_of(new)}: " in message and cause in message


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.teacher gone.py:wave", "cannot read"),
        ("--data.teacher gone.module:wave", "there is no module gone.module"),
        ("--data.teacher mine.py", "as file.py:name"),
        ("--model.kind mine.py", "as file.py:name"),
        ("--data.teacher mine.py:wav", "did you mean wave"),
        ("--data.teacher mine.py:wave(exit())", "only keywords"),
        ("--data.teacher mine.py:wave(speed=2)", "speed"),
        ("--data.teacher mine.py:wave --data.lengthscale 2", "does nothing"),
        ("--data.teacher mine.py:wave --data.tasks 2", "--data.tasks does nothing"),
        ("--model.kind mine.py:wave", "ModelSpec"),
        ("--model.kind mine.py:Narrow --model.copies 2", "--model.copies does nothing"),
        ("--model.kind mine.py:Narrow(width=2) --model.width 3", "one place"),
        ("--model.kernel mine.py:cauchy", "--model.kind gp"),
        ("--metrics mine.py:paek", "did you mean peak"),
    ],
)
def test_a_bad_name_is_refused_before_a_run_begins(flags, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        train(capsys, *flags.split())
    assert message in capsys.readouterr().err
    assert not list(Path("mlruns").rglob("config.toml"))


def test_a_run_that_fails_in_the_users_code_goes_on_once_it_is_mended(capsys):
    edit("return super().finish(progress)", "return super().finsh(progress)")
    with pytest.raises(SystemExit, match="2"):
        train(
            capsys, *["--model.kind", "gp", "--model.learn", "noise", "--inference.method", "mine.py:Fragile"]
        )
    message = capsys.readouterr().err
    assert f"line {line_of('finsh')}: AttributeError" in message and "--import-code" in message
    edit("def finish", "def advance(self, progress, count):\n        raise AssertionError\n\n    def finish")
    edit("finsh", "finish")
    (warning,) = train(capsys, "--resume", "latest", "--import-code")["warnings"]
    assert "--inference.method had been edited" in warning


def test_a_teacher_that_now_gives_other_rows_cannot_resume():
    fl.run(BASE | {"data.teacher": "mine.py:wave"})
    edit("1.0", "2.0", "helper.py")
    with pytest.raises(fl.InputError, match="gives other rows"):
        fl.run(resume="latest", import_code=True)


def test_an_edit_makes_a_new_cell_and_a_move_does_not():
    def swept(teacher="mine.py:wave"):
        study = fl.sweep({"base": BASE, "grid": {"data.teacher": [teacher, "rbf"]}})
        assert study.frame["data.teacher"].tolist() == [teacher, "rbf"]
        tops = study.measure("top", lambda result: result.dataset.truth.f_probes.max())["user/top"]
        return study.counts["ran"], tops[0].round()

    assert [swept(), swept()] == [(2, 1), (0, 1)]
    edit("1.0", "3.0", "helper.py")
    assert swept() == (1, 3)
    shutil.copytree(
        ".", "moved", ignore=lambda _, names: [name for name in names if not name.endswith(".py")]
    )
    assert swept("moved/mine.py:wave") == (0, 3)
    edit("=2.0", "=2.5")
    assert swept() == (1, 3)


def test_a_mended_metric_makes_a_new_cell_from_the_same_fit(monkeypatch):
    Path("score.py").write_text("def count(result):\n    return len(result.posterio)\n")
    spec = {
        "base": BASE
        | {"model.learn": "noise", "inference.method": "empirical-bayes", "metrics": "score.py:count"}
    }
    assert "score.py, line 2: AttributeError" in fl.sweep(spec).frame["failure"][0]
    edit("posterio", "posterior", "score.py")
    monkeypatch.setattr(fl.inference.EmpiricalBayes, "advance", None)
    assert fl.sweep(spec).frame["user/count"].tolist() == [1]


def test_a_package_is_read_with_the_modules_that_it_imports():
    Path("lab").mkdir()
    Path("lab/__init__.py").write_text("")
    Path("lab/sizes.py").write_text("SLOPE = 2\n")
    Path("lab/teachers.py").write_text("from .sizes import SLOPE\n\ndef line(x):\n    return SLOPE * x\n")
    for slope in 2, 3:
        rows = fl.run(BASE | {"data.teacher": "lab.teachers:line"}).dataset
        np.testing.assert_array_equal(rows.truth.f_test, slope * rows.x_test)
        edit("SLOPE =", "SLOPE = 3  #", "lab/sizes.py")


def test_a_worker_runs_the_source_that_the_sweep_began_with(monkeypatch):
    from fl.studies.sweep import carry_out

    spec = {
        "base": BASE | {"data.teacher": "mine.py:wave", "model.kernel": "mine:cauchy", "metrics": "mine:peak"}
    }
    study = fl.load_sweep(spec)
    expected = fl.run(spec["base"], store="other").metrics["user/peak"]
    Path("mine.py").unlink()
    Path("helper.py").unlink()
    carry_out(study, None, 1, None, False, False)
    assert study.frame["user/peak"].tolist() == [pytest.approx(expected)]


def test_a_function_that_cannot_be_imported_is_refused_in_a_sweep():
    with pytest.raises(fl.InputError, match="top level of a file"):
        fl.sweep({"base": {"data.teacher": lambda x: x}})
