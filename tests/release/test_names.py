"""The release's modules, public names, parameters and flags are all still there. See `make_names.py`."""

import importlib
import inspect
import json
import pkgutil
import runpy
import shlex
from pathlib import Path

import pydantic
import pytest
from flax import nnx

import fl.cli

HERE = Path(__file__).parent
RELEASE = json.loads((HERE / "names.json").read_text("utf-8"))
TRAINING = runpy.run_path(str(HERE / "program.py"))["training_commands"]()
READING = (
    "--data.separator ';' --data.header names --data.skip-lines 2 3 --data.sheet spring --data.decimal , "
    "--data.date-format %d/%m/%Y --data.missing -999"
)
OTHERS = {
    "train --resume latest --inference.draws 10 --store absent --json": "no runs",
    f"predict latest new.csv --output out.csv --level 0.9 {READING} --store absent --json": "no runs",
    "compare first second --name both --store absent --json": "no runs",
    "report widths --profile quick --output a.md --ui http://127.0.0.1:1 --store absent --json": "no sweep",
    "sweep absent.toml --profile quick --workers 0 --scheduler unused --seed 1 --replicates 2 --dry-run "
    "--run-figures --store absent --json": "absent.toml",
    "ui --port 0 --store absent": "no such folder",
}
"""Each command lacks its store or its file, which it can say only once it has accepted its flags."""


def test_every_module_imports():
    missing = []
    for module in RELEASE["modules"]:
        try:
            importlib.import_module(module)
        except ImportError as error:
            missing.append(f"{module}: {error}")
    assert not missing


@pytest.mark.parametrize("name", RELEASE["names"])
def test_a_public_name_takes_the_calls_that_it_took(name):
    """New parameters are allowed if they have defaults and displace no old ones."""
    value, recorded = pkgutil.resolve_name(name), RELEASE["names"][name]
    if recorded is None:
        return
    if pydantic.dataclasses.is_pydantic_dataclass(value if inspect.isclass(value) else object):
        pydantic.dataclasses.rebuild_dataclass(value)  # Until its first use, it has no signature.
    is_module = inspect.isclass(value) and issubclass(value, nnx.Module)
    signature = inspect.signature(value.__init__ if is_module else value)
    now = [each for each in signature.parameters.values() if each.name != "self"]
    words = recorded.split()
    old = [word.rstrip("=") for word in words if word != "*"]
    ordered = old[: words.index("*")] if "*" in words else old
    assert set(old) <= {each.name for each in now}
    assert [each.name for each in now if each.kind == each.POSITIONAL_OR_KEYWORD][: len(ordered)] == ordered
    named = (each for each in now if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    assert {each.name for each in named if each.default is each.empty} <= set(words)


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def of(line):
        with pytest.raises(SystemExit) as stop:
            fl.cli.main(shlex.split(line))
        assert stop.value.code == 2
        return capsys.readouterr().err

    return of


def test_the_commands_here_use_every_flag_of_the_release():
    lines = [*(f"train {line}".split() for line in TRAINING), *(line.split() for line in OTHERS)]
    for command, flags in RELEASE["flags"].items():
        assert set(flags) <= {word for words in lines if words[0] == command for word in words}


@pytest.mark.parametrize("number", range(len(TRAINING)))
def test_the_flags_of_a_fit_are_accepted(number, refusal):
    """The name `latest` is refused only after the options have been checked, so nothing is fitted."""
    assert "--name latest" in refusal(f"train {TRAINING[number]} --name latest")


@pytest.mark.parametrize("line", OTHERS, ids=lambda line: line.split()[0])
def test_the_flags_of_the_other_commands_are_accepted(line, refusal):
    assert OTHERS[line] in refusal(line)
    assert OTHERS[line] not in refusal(f"{line} --misspelt")


@pytest.mark.parametrize("flags", ["--model.misspelt 1", "--model.width 0"])
def test_a_bad_flag_is_refused_before_the_name(flags, refusal):
    """Otherwise the test of a fit's flags would pass whatever they were."""
    assert "--name latest" not in refusal(f"train {flags} --name latest")
