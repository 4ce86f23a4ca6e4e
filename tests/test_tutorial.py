"""The manual's examples, run as they are written."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import fl
from fl.cli import main

DOCS = Path(__file__).parents[1] / "docs"


def follow(page, capsys, languages=("python", "sh", "text")):
    """A `text` block holds lines that the block before it prints."""
    printed = ""
    for language, block in re.findall(r"^```(\w+)\n(.+?)^```", (DOCS / page).read_text("utf-8"), re.S | re.M):
        if language not in languages:
            continue
        if language == "python":
            exec(block, {"__name__": "example"})
        elif language == "sh":
            for line in block.replace("\\\n", " ").splitlines():
                program, *args = shlex.split(line)
                assert program == "fl"
                main(args)
        else:
            assert [line for line in block.splitlines() if line not in printed] == []
        printed = " ".join(capsys.readouterr().out.split())
    return printed


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_tutorial_takes_a_table_to_predictions(capsys, monkeypatch):
    monkeypatch.setattr("fl.plots.run_figures", lambda *_: {})  # Other tests draw them.
    follow("tutorial.md", capsys)
    iris, predicted = pd.read_csv("iris.csv"), pd.read_csv("predictions.csv")
    assert len(predicted) == 3
    for row in predicted.itertuples():
        assert row.lower < iris.width[iris.species == row.species].mean() < row.upper < row.lower + 1
    for name in "gp", "bnn":
        assert fl.load(name).metrics["y/rmse"] < iris.width.std() / 3
    assert len(list(Path("mlruns").rglob("comparison.png"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["modules.md", "likelihoods.md", "layers.md", "downstream.md", "python.md", "../README.md"]
)
def test_a_pages_python_examples_print_numbers(page, capsys):
    printed = follow(page, capsys, ["python"])
    assert re.search(r"\d\.\d", printed) and "nan" not in printed
