"""Finite-width theories as a run's metrics, and as curves in a sweep's figure."""

import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import fl
from fl.metrics import evaluate, theory
from fl.plots.curves import curves_figure
from fl.studies.analysis.charts import chart_table
from fl.studies.analysis.results import Record, Results
from fl.studies.planning.plan import plan

PAGE = (Path(__file__).parents[2] / "docs" / "finite-width.md").read_text("utf-8")


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.S)[1]


@pytest.mark.slow
def test_the_manuals_example_runs(capsys):
    exec(block("python"), {})
    printed = capsys.readouterr().out
    assert "effective_nodes" in printed and "nan" not in printed


def test_the_manuals_sweep_draws_theory_with_open_markers_and_no_interval():
    planned = plan(tomllib.loads(block("toml")) | {"replicates": 3})
    chart = planned.spec.figures[0]
    records = [
        Record("finished", "", True, metrics=dict.fromkeys(chart.metrics.values(), value))
        for value in (1.0, 2.0, 4.0)
    ]
    table = chart_table(chart, Results(planned.design, [records] * len(planned.design.points)))
    (ax,) = curves_figure(table, chart.x, ["metric"], [], True, "", "", "").axes
    is_open = {line.get_label(): line.get_markerfacecolor() == "none" for line in ax.lines}
    assert is_open == {"sampled": False, "first order": True, "self-consistent": True}
    assert len(ax.collections) == 1


@pytest.mark.parametrize(
    ("keys", "cause"), [({"theory": "c", "lines": "metric"}, "not in metric"), ({"theory": "b"}, "in lines")]
)
def test_a_theory_that_is_not_a_line_is_refused(keys, cause):
    with pytest.raises(fl.InputError, match=cause):
        plan({"figures": [{"metric": ["a", "b"], "x": "arm"} | keys]})


def test_the_limit_as_a_metric_has_the_scores_of_the_gp_with_that_kernel():
    rows = fl.data.SingleIndexTeacher("tanh", dim=2, n_train=8, n_test=8).load()
    options = {"activation": "erf", "depth": 2, "variance": 2.0}
    gp = fl.fit(fl.models.GP("network", **options), rows.x_train, rows.y_train)
    problem = fl.fitting.problem_of(fl.models.BNN(width=4, **options), rows.x_train, rows.y_train)
    draws = fl.inference.prior(problem, jax.random.key(0), 16)
    found = theory.infinite_width(SimpleNamespace(posterior=draws, dataset=rows))
    wanted = evaluate(gp, rows, jax.random.key(0)).metrics
    for name in "f/error", "y/log_lik", "log_marginal_likelihood":
        assert found[name] == pytest.approx(wanted[name])
    assert (found["layer/0/miss"], found["last_layer/limit_scale"]) == pytest.approx((1, 1))


@pytest.mark.slow
def test_a_sweep_lays_the_deep_linear_formula_over_each_layer(store):
    model = {"width": 3, "depth": 2, "activation": "linear", "bias_scale": 0, "lengthscale": 4.0}
    data = {"teacher": "single-index", "link": "linear", "dim": 3, "n_train": 6, "noise": 0.3}
    base = {"model": model, "data": data, "metrics": ["fl.metrics.theory:deep_linear"]}
    (cell,) = fl.sweep({"base": base, "replicates": 1}, store=store).frame.to_dict("records")
    assert cell["converged"]
    for layer in "layer/0/", "layer/1/":
        miss, noise = (cell[f"user/deep_linear/{layer}{name}"] for name in ("miss", "miss_mc"))
        assert miss < 5 * noise < 0.5
        assert np.isclose(cell[layer + "limit_rest"], cell[f"user/deep_linear/{layer}limit_rest"], rtol=0.15)
