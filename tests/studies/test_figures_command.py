import json
from pathlib import Path

import pytest

import fl
from fl.cli import main
from fl.runs import recording
from fl.runs.store import Store
from fl.runs.tracker import DESCRIPTION
from fl.studies.reporting import summary

BASE = {"model.kind": "rff", "model.width": 4, "data.n_train": 9, "data.n_test": 5}


@pytest.fixture(autouse=True)
def no_summary_figures(monkeypatch):
    monkeypatch.setattr(summary, "_write_figures", lambda *_: [])


@pytest.mark.slow
def test_a_cell_gets_the_figures_of_the_same_fit_by_hand_without_a_refit(store, capsys, monkeypatch):
    base = BASE | {"downstream.shifts": [1.0]}
    (run_id,) = fl.sweep({"base": base}, store=store).frame["run_id"]
    by_hand, before = fl.run(base, store=store).artifacts, Store(store).client.get_run(run_id)
    assert f"fl figures {run_id}" in before.data.tags[DESCRIPTION]

    monkeypatch.setattr(recording, "run_method", lambda *_: pytest.fail("it was fitted again"))
    main(["figures", run_id, "--store", str(store), "--json"])
    drawn = {Path(path) for path in json.loads(capsys.readouterr().out)["figures"]}
    assert {"gram.png", "downstream.png"} <= {path.name for path in drawn}
    assert {path.name: path.read_bytes() for path in drawn if path.parent.name == "figures"} == {
        path.name: path.read_bytes() for path in by_hand.glob("figures/*.png")
    }
    after = Store(store).client.get_run(run_id)
    assert (after.info.end_time, after.data.metrics) == (before.info.end_time, before.data.metrics)
    assert "fl figures" not in after.data.tags[DESCRIPTION]


def test_a_teacher_of_the_user_s_own_is_not_imported_unasked(store, tmp_path, capsys):
    (tmp_path / "mine.py").write_text("def line(x):\n    return 2 * x\n")
    fl.sweep({"base": BASE | {"data.teacher": f"{tmp_path / 'mine.py'}:line"}}, store=store)
    with pytest.raises(SystemExit, match="2"):
        main(["figures", "latest", "--store", str(store)])
    assert "--import-code" in capsys.readouterr().err
    main(["figures", "latest", "--store", str(store), "--import-code"])
    drawn = capsys.readouterr().out.splitlines()
    assert len(drawn) > 1 and all(Path(path).read_bytes().startswith(b"\x89PNG") for path in drawn)
