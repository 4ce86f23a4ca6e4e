"""Users' names in a sweep's figures."""

import io

import fl
from fl.studies.analysis.results import Record


def test_a_figure_shows_every_name_as_it_was_written(store):
    names = ["_base", "$5 to $\\x", "long " * 15 + "one", "long " * 15 + "two"]
    arms = {name: {"model.lengthscale": 1 + number} for number, name in enumerate(names)}
    base = {"model.kind": "gp", "data.n_train": 5}
    study = fl.load_sweep({"base": base, "arms": arms, "grid": {"data.noise": [0.1, 0.2]}}, store=store)
    study.records = {key: Record("finished", metrics={"f/error": 1.0}) for key in study.records}
    figure = study.figure("f/error", x="data.noise", lines="arm", title="$\\x$" * 40, xlabel="$\\y$")
    figure.savefig(io.BytesIO())
    shown = [text.get_text() for text in figure.legends[0].get_texts()]
    assert [" ".join(text.replace("\\$", "$").lstrip("\u200b").split()) for text in shown] == names
