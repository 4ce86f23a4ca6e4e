import shutil

import pytest


@pytest.fixture(autouse=True)
def folder(empty_store, tmp_path, monkeypatch):
    """The working folder, which is also the store."""
    monkeypatch.chdir(shutil.copytree(empty_store, tmp_path / "work"))
    return tmp_path / "work"


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("fl.plots.run_figures", lambda *_: {})
    monkeypatch.setattr("fl.studies.reporting.summary._write_figures", lambda *_: [])
