"""A program that was written from the release's manual still runs."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fl

HERE, PACKAGE = Path(__file__).parent, Path(fl.__file__).parent
QUICK, SLOW = ("runs", "tables", "sweeps", "regressor", "kernels", "theory", "together"), ("modules", "flags")
EXTENSIONS = {
    "bumps.py.txt": ("models", "ModelKind"),
    "exponential.py": ("models", "ModelKind"),
    "importance.py.txt": ("inference", "MethodName"),
    "metropolis.py": ("inference", "MethodName"),
    "posterior_mode.py": ("inference", "MethodName"),
}
"""The two examples of the release's docs/extending.md are text files, so that no formatter changes them."""


def run_apart(part, package, folder):
    """In a process of its own, which must import the package at this path."""
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    command = [sys.executable, HERE / "program.py", part]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"Using {package / '__init__.py'}" in done.stdout


@pytest.mark.parametrize("part", [*QUICK, *(pytest.param(part, marks=pytest.mark.slow) for part in SLOW)])
def test_the_program_runs(part, store, monkeypatch):
    monkeypatch.chdir(store.parent)
    runpy.run_path(str(HERE / "program.py"))[part]()


@pytest.mark.slow
def test_the_program_runs_a_cluster_and_the_user_interface(store):
    run_apart("servers", PACKAGE, store.parent)


def test_models_and_methods_are_added_by_a_file_and_a_name(store, tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "copy" / "fl")
    names = package / "config" / "names.py"
    for file, (folder, table) in EXTENSIONS.items():
        stem = file.split(".")[0]
        shutil.copy(HERE / "extensions" / file, package / folder / f"{stem}.py")
        entry = f'"{stem.replace("_", "-")}", '
        text, found = re.subn(
            rf"^{table} = Literal\[", rf"\g<0>{entry}", names.read_text("utf-8"), flags=re.M
        )
        assert found == 1, f"fl/config/names.py has no Literal called {table}"
        names.write_text(text, "utf-8")
    run_apart("extensions", package, store.parent)
