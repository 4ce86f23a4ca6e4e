"""What MLflow's pages are given to show. `test_screens.py` looks at them in a browser."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from markdown_it import MarkdownIt
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

import fl
from fl.config.adapters.model import spec_of
from fl.config.files import build_config, options, settings_of
from fl.config.run import resolve_model
from fl.config.user_code import Code
from fl.plots.grams import mean_gram_figure
from fl.runs import descriptions, summary
from fl.runs.params import used_settings
from fl.runs.store import Store
from fl.runs.tracker import DESCRIPTION, LONGEST_VALUE, Tracker

OTHER_VALUES = {
    "width": 3,
    "depth": 2,
    "activation": "erf",
    "weight_scale": 0.7,
    "bias_scale": 0.3,
    "kernel": "matern52",
    "lengthscale": 0.9,
    "variance": 1.7,
    "smoothness": 2.2,
    "tau": 0.4,
}


def gram_of(config):
    model = spec_of(resolve_model(config), Code()).build(1, jax.random.key(0))
    x = jax.numpy.array([[0.1], [0.35], [0.8]])
    return np.asarray(model.gram(x, x))


@pytest.mark.parametrize(
    "model",
    [
        {"kind": "gp"},
        pytest.param({"kind": "gp", "kernel": "matern"}, marks=pytest.mark.slow),
        {"kind": "gp", "kernel": "2 * rbf(0.3)"},
        {"kind": "gp", "kernel": "network"},
        {"kind": "bnn", "width": 2, "activation": "tanh"},
        {"kind": "rff", "width": 2},
        {"kind": "mkl", "kernels": ["rbf", "matern32"], "lengthscale_ratios": [1]},
        pytest.param({"kind": "deep-kernel", "width": 2}, marks=pytest.mark.slow),
        pytest.param({"kind": "mixture", "width": 2}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_an_option_of_the_model_is_shown_only_if_it_changes_the_kernel(model):
    config = build_config(settings_of({"model": model}))
    shown, gram = used_settings(replace(config, model=resolve_model(config)), ()), gram_of(config)
    for name, value in OTHER_VALUES.items():
        try:
            changed = not np.array_equal(
                gram_of(build_config(settings_of({"model": model | {name: value}}))), gram
            )
        except fl.InputError:
            changed = False
        assert changed == (f"model.{name}" in shown), name


def test_every_option_of_the_model_is_shown_by_some_run():
    """So that a new option cannot be taken for an unused one."""
    learned = ["lengthscale", "variance", "noise", "smoothness", "period", "alpha", "growth"]
    models = [
        {"kind": "gp", "kernel": "matern * periodic", "period": 7, "learn": learned},
        {"kind": "gp", "kernel": "torus"},
        {"kind": "bnn", "widths": [2, 3], "activation": "relu", "scaling": "mean-field"},
        {"likelihood": "student-t", "tail": 3, "noise_varies_with": ["input"]},
        {"kind": "cnn", "image": [2, 2]},
        {"kind": "average", "kernels": ["rbf"]},
        {"kind": "mixture"},
        {"kind": "deep-kernel"},
        {"module": "net.py:Net"},
    ]
    configs = [build_config(settings_of({"model": model})) for model in models]
    shown = {
        name for config in configs for name in used_settings(replace(config, model=resolve_model(config)), ())
    }
    assert [name for name in options() if name.startswith("model.") and name not in shown] == [
        "model.table_defaults"  # It chooses the other options' values, which are shown.
    ]


def test_a_gp_shows_no_width_no_sampler_and_no_json(train, store):
    train(
        {"model.kind": "gp", "model.width": 7, "data.n_train": 9, "inference.draws": 5, "inference.steps": 3}
    )
    run = Store(store).find("latest")
    shown = run.data.params | {
        key: text for key, text in run.data.tags.items() if not key.startswith("mlflow.")
    }
    assert [key for key in shown if key.startswith("inference.") or "width" in key or "prior" in key] == [
        "inference.method"
    ]
    assert (shown["model.kernel"], shown["data.lengthscale"]) == ("rbf", "0.5")
    assert not any("{" in text for text in shown.values())
    assert fl.load("latest", store=store).config.model.width == 7


def test_a_description_says_what_a_run_is_and_found_and_keeps_text_as_text(train, store, table):
    odd = table.rename(table.with_name("<b>*a*_[b](c)|.csv"))
    result = train({"model.kind": "rff", "model.width": 4, "model.learn": (), "data.file": odd})
    run = Store(store).find("latest")
    head = MarkdownIt().parse(run.data.tags[DESCRIPTION])[1].children
    what, _, found, figures = "".join(
        token.content or "\n" * (token.type == "softbreak") for token in head
    ).splitlines()
    assert (
        what
        == f"Model rff (width 4, cos), method exact, on {len(result.dataset.x_train)} rows of {odd.name}."
    )
    assert float(found.split()[2].rstrip(",")) == pytest.approx(result.metrics["y/log_lik"], rel=0.005)
    assert figures == f"fl figures {result.run_id} draws its figures."
    (entry,) = (each.dataset for each in run.inputs.dataset_inputs)
    assert (entry.name, entry.digest) == (odd.name, result.dataset.digest()[:12])

    facts = summary.Facts.of(result)._replace(warnings=("A line *predicts* better. " * 9, "Mind."))
    head, first, second, *_ = descriptions.fit(Tracker(Store(store), run), facts)
    assert head.splitlines()[1].startswith("**2 warnings: A line &#42;predicts")
    assert (first.count("better"), second) == (9, "**Warning:** Mind.")
    assert summary.trust(facts._replace(warnings=())).startswith("The exact posterior")


def test_a_new_description_keeps_what_the_user_wrote(store):
    tracker = Store(store).start("train")

    def note():
        return tracker.store.client.get_run(tracker.run_id).data.tags[DESCRIPTION]

    tracker.describe(["Old\nlines", "More"])
    tracker.log(tags={DESCRIPTION: f"Mine.\n{note()}\nAlso mine."})
    for _ in range(2):
        tracker.describe(["New", "x" * LONGEST_VALUE, "Last"])
        assert note() == "Mine.\n\nAlso mine.\n\nNew\n\nLast"
    tracker.store.client.set_tag(tracker.run_id, DESCRIPTION, "y" * 7000)
    tracker.describe(["New"])
    assert note() == "y" * 7000


def test_a_run_that_loses_the_race_to_add_its_dataset_still_has_it(train, closed_form, store, monkeypatch):
    log_inputs, failures = MlflowClient.log_inputs, [MlflowException("UNIQUE constraint failed")]

    def racing(*args):
        if failures:
            raise failures.pop()
        log_inputs(*args)

    monkeypatch.setattr(MlflowClient, "log_inputs", racing)
    train(closed_form)
    assert Store(store).find("latest").inputs.dataset_inputs[0].dataset.name == "rbf teacher"


@pytest.mark.parametrize("teacher", [True, False])
def test_grams_on_the_same_data_give_a_value_the_same_colour(teacher):
    dataset = fl.data.GPTeacher(n_train=9, variance=4.0).load(seed=0)
    true = np.asarray(dataset.true_kernel(dataset.probes, dataset.probes))
    colours = []
    for mean in (0.1 * true, 30 * true - 2):
        figure = mean_gram_figure({"mean": mean} | ({"true": true} if teacher else {}), dataset, "a $name")
        (mesh,) = figure.axes[0].collections
        np.testing.assert_array_equal(mesh.get_array(), mean)
        colours.append(mesh.to_rgba(np.array([-2.0, 0, 0.4, 2, 4, 12, 120])))
    assert figure.get_suptitle() == r"a \$name"
    np.testing.assert_array_equal(*colours)
    assert len(np.unique(colours[0], axis=0)) == 7
