import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import fl
from fl.cli import main
from fl.cli.parsing import parse_with_settings
from fl.cli.train import Train
from fl.config.files import build_config, flag, options

ROOT = Path(__file__).parents[2]
SMALL = ["--model.kind", "rff", "--model.width", "4", "--data.n-train", "9", "--data.n-test", "5"]


def modules_after(code):
    script = f"import sys, contextlib\nwith contextlib.suppress(SystemExit): {code}\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    )
    return done.stdout, set(done.stdout.splitlines()[-1].split())


def test_help_lists_every_flag_and_loads_no_heavy_library():
    text, modules = modules_after("from fl.cli import main; main(['train', '--help'])")
    assert not modules & {"jax", "mlflow", "pandas"}
    assert [name for name in [*options(), "resume", "store"] if flag(name) not in text] == []


def test_the_mathematics_needs_neither_mlflow_nor_tyro():
    _, modules = modules_after("import fl.experiment, fl.inference, fl.metrics")
    assert "jax" in modules
    assert not modules & {"mlflow", "tyro", "orbax"}


def test_every_public_name_exists():
    assert [getattr(fl, name).__name__.removeprefix("fl.") for name in fl.__all__] == fl.__all__


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", {}),
        ("--model.width 128", {"model.width": 128}),
        ("--data.n_train=0 --seeds.noise 3", {"data.n_train": 0, "seeds.noise": 3}),
        ("--model.learn --json", {"model.learn": ()}),
        ("--model.learn noise variance", {"model.learn": ("noise", "variance")}),
        ("--model.learn None --model.noise None", {"model.learn": None, "model.noise": None}),
        ("--model.output-bias --data.no-standardize", {"model.output_bias": True, "data.standardize": False}),
        ("--model.noise-prior.width 1e-3", {"model.noise_prior.width": 0.001}),
        ("--data.file f --data.missing -999", {"data.file": "f", "data.missing": ("-999",)}),
    ],
)
def test_only_the_flags_given_become_settings(line, expected):
    settings = parse_with_settings(Train, line.split(), "fl train")[1]
    assert settings.keys() == expected.keys()
    assert build_config(settings) == build_config(expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --model.width -3", "--model.width -3"),
        ("train --model.width", "--model.width"),
        ("train --model.widht 3", "did you mean --model.width?"),
        ("train --data.teacher sine", "sine"),
        ("train --config absent.toml", "absent.toml"),
        ("train --data.file absent.csv", "absent.csv"),
        ("train --data.file table.csv --data.target height", "height"),
        ("train --data.file empty.csv", "empty.csv"),
        ("train --model.width 100000000000", "memory"),
        ("train --model.kind gp --inference.method sgld", "--inference.method sgld"),
        ("train --name latest", "--name latest"),
        ("train --resume latest", "no runs"),
        ("train --model.kind rff --model.width 4 --data.n-train 9 --store table.csv", "--store"),
        ("ui --port 70000", "--port"),
        ("ui --store absent", "no such folder"),
        ("ui --port x", "--port"),
        ("fit", "no command 'fit'"),
    ],
)
def test_bad_input_gets_one_line_and_creates_nothing(line, message, table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.csv").write_text("a,b\n")
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    out, err = capsys.readouterr()
    assert (stop.value.code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert {path.name for path in tmp_path.iterdir()} == {"table.csv", "empty.csv"}


def test_a_busy_port_is_named(store, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="2"):
        main(["ui", "--store", str(store), "--port", str(taken.getsockname()[1])])
    assert "choose another --port" in capsys.readouterr().err


def test_flags_override_the_file_and_json_is_all_of_stdout(train, store, tmp_path, capsys):
    (tmp_path / "c.toml").write_text("seed = 5\n[model]\nwidth = -1\nlengthscale = 0.7")
    main(["train", "--config", str(tmp_path / "c.toml"), *SMALL, "--store", str(store), "--json"])
    printed = json.loads(capsys.readouterr().out)
    result = fl.load(printed["run_id"], store=store)
    assert (result.config.seed, result.config.model.width, result.config.model.lengthscale) == (5, 4, 0.7)
    assert printed == {
        "run_id": result.run_id,
        "artifacts": str(result.artifacts),
        "metrics": result.metrics,
        "warnings": list(result.warnings),
    }


@pytest.mark.parametrize(("method", "kept"), [("sghmc", True), ("map", False)])
def test_another_method_does_not_inherit_a_files_tuning(method, kept, tmp_path, monkeypatch, capsys):
    (tmp_path / "c.toml").write_text("seed = 5\n[inference]\nmethod = 'sghmc'\nlearning_rate = 1e-6")
    monkeypatch.setattr("fl.runs.training.run", lambda settings, **_: sys.exit(settings))
    with pytest.raises(SystemExit) as stop:
        main(["train", "--config", str(tmp_path / "c.toml"), "--inference.method", method])
    tuning = {"inference.learning_rate": 1e-6} if kept else {}
    assert stop.value.code == {"seed": 5, "inference.method": method, **tuning}
    assert ("options are for sghmc" in capsys.readouterr().err) != kept


def test_the_summary_sets_the_posterior_beside_the_prior_and_the_oracle(train, store, capsys):
    main(["train", *SMALL, "--store", str(store)])
    out, err = capsys.readouterr()
    metrics = fl.load("latest", store=store).metrics
    row = next(line for line in out.splitlines() if "log-likelihood" in line).replace(",", "").split()
    expected = [metrics[prefix + "y/log_lik"] for prefix in ("", "prior/", "oracle/")]
    assert [float(cell) for cell in row[-3:]] == pytest.approx(expected, rel=0.005)
    assert f"fl ui --store {store}" in out
    assert err == ""
