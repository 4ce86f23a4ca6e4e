"""How often a claim whose true effect is on its boundary gets a verdict, in simulated sweeps.

Run as a script, this prints the tables of docs/hypotheses.md.
"""

from functools import lru_cache

import numpy as np
import pytest
from scipy import stats

from fl.studies.analysis.intervals import TAIL, Sample
from fl.studies.analysis.results import Record, Results
from fl.studies.analysis.verdicts import finding
from fl.studies.planning.plan import plan
from fl.studies.planning.selection import cases_of
from fl.studies.planning.spec import Hypothesis

LAWS = {
    "normal": stats.norm(),
    "Student's t, 3 degrees": stats.t(3),
    "log-normal, σ = 0.5": stats.lognorm(0.5),
    "exponential": stats.expon(),
    "log-normal, σ = 1": stats.lognorm(1),
}
COVERED = list(LAWS)[:-1]
ARMS, ROWS = {"arm": ["A", "B"]}, "data.n_train"
KINDS = {
    "mean": {"where": {"arm": "A", ROWS: 8}},
    "contrast": {"contrast": ARMS},
    "factor": {"contrast": ARMS, "metric": "exp", "log": True},
    "two contrasts": {"contrast": ARMS | {ROWS: [8, 64]}},
    "slope": {"slope": ROWS},
    "limit": {"limit": ROWS},
    "near": {"contrast": ARMS},
    "pick": {"pick": ROWS, "by": "score", "contrast": ARMS, "where": {ROWS: [16, 64]}},
}
UNEVEN = {"uneven pick": KINDS["pick"] | {"where": {}}}
"""A choice among rivals of unequal spread is more skewed than any of them, so it can exceed the level."""
SCALES = np.array([1, 0.3, 0.3, 0.3, 0.1, 0.1])
"""By point. One cell leads, since equal cells would cancel each other's skew."""


def results_of(source, metrics):
    """All the trials as one long sweep, from metrics by point and seed."""
    rows = np.stack(list(metrics.values()), axis=-1).tolist()
    records = [[Record("finished", metrics=dict(zip(metrics, c, strict=True))) for c in row] for row in rows]
    return Results(plan(source).design, records)


def sample_of(results, keys):
    hypothesis = Hypothesis(**{"claim": "c", "metric": "e", "expect": "above"} | keys)
    (case,) = cases_of(hypothesis, results.design)
    return hypothesis, results.sample(case.entries, case.weights, hypothesis)


def verdicts_in(hypothesis, sample, count):
    trials = np.split(sample.parts, sample.parts.shape[1] // count, axis=1)
    return np.array([finding(hypothesis, Sample(parts, sample.overlaps)).verdict for parts in trials])


def worse_side(found):
    """To refute "above" is to support "below"."""
    return max(np.mean(found == "supported"), np.mean(found == "refuted"))


@lru_cache(maxsize=1)
def new_data(law, seeds):
    rng, law = np.random.default_rng(0), LAWS[law]
    values = SCALES[:, None] * (law.rvs((6, seeds), random_state=rng) - law.mean())
    metrics = {"e": values, "exp": np.exp(values), "score": rng.normal(size=values.shape)}
    return results_of({"arms": {"A": {}, "B": {}}, "grid": {ROWS: [8, 16, 64]}}, metrics)


def rate_with_new_data(kind, law, count, trials):
    hypothesis, sample = sample_of(new_data(law, count * trials), (KINDS | UNEVEN)[kind])
    if kind != "near":
        return worse_side(verdicts_in(hypothesis, sample, count))
    ends = (Hypothesis(claim="c", metric="e", expect="near", value=value, margin=5) for value in (-5, 5))
    return max(np.mean(verdicts_in(each, sample, count) == "supported") for each in ends)


def rate_in_a_ranking(law, count, trials):
    """That the first of five equally good levels is called worse. It alone has this law."""
    rng, law = np.random.default_rng(0), LAWS[law]
    hypothesis, values = (
        Hypothesis(claim="c", metric="e", expect="above"),
        rng.normal(size=(trials, 4, count)),
    )
    own = (law.rvs((trials, count), random_state=rng) - law.mean()) / law.std()
    best = values[np.arange(trials), values.mean(2).argmin(1)]
    return max(
        np.mean([finding(hypothesis, gaps, TAIL / 4).verdict == "supported" for gaps in sign * own - best])
        for sign in (1, -1)
    )


def line_error(x, y, train):
    slope = (train * x * y).sum(-1, keepdims=True) / (train * x**2).sum(-1, keepdims=True)
    return (y - slope * x) ** 2


def neighbour_error(x, y, train):
    order = np.argsort(x)
    places, sorted_train = np.arange(len(x)), train[..., order]
    left = np.maximum.accumulate(np.where(sorted_train, places, -1), -1)
    right = np.minimum.accumulate(np.where(sorted_train, places, len(x))[..., ::-1], -1)[..., ::-1]
    ends = np.append(x[order], np.inf)  # Both -1 and len(x) index the last.
    nearest = np.where(abs(ends[left] - x[order]) < abs(ends[right] - x[order]), left, right)
    return ((y[order] - y[order][nearest]) ** 2)[..., np.argsort(order)]


SPLITS = {
    "lines, a tenth held out": (line_error, {"test_fraction": 0.1}, "y/mse"),
    "lines, three quarters held out": (line_error, {"test_fraction": 0.75}, "y/mse"),
    "nearest neighbours, a tenth held out": (neighbour_error, {"test_fraction": 0.1}, "y/mse"),
    "nearest neighbours, half held out": (neighbour_error, {"test_fraction": 0.5}, "y/mse"),
    "lines, mean of five folds": (line_error, {"folds": 5}, "y/mse"),
    "lines, error on the training rows": (line_error, {"test_fraction": 0.1}, "training/mse"),
}


def rates_with_one_table(name, count, trials, rows=200):
    """Student's, and fl's. Two learners each see one of two inputs that matter equally."""
    (error, options, metric), rng = SPLITS[name], np.random.default_rng(0)
    folds, cells = options.get("folds", 1), []
    held = round(rows * options.get("test_fraction", 1 / folds))
    for _ in range(trials):
        x = rng.normal(size=(2, rows))
        y = x.sum(0) + rng.normal(size=rows)
        test = rng.random((count, rows)).argsort(1) // held == np.arange(folds)[:, None, None]
        scored = test if metric == "y/mse" else ~test
        cells.append([(error(own, y, ~test) * scored).sum(-1) / scored.sum(-1) for own in x])
    source = {"base": {"data": {"file": "table.csv"} | options}, "arms": {"A": {}, "B": {}}}
    source["grid"] = {"data.fold": list(range(folds))}
    values = np.concatenate(cells, axis=-1).reshape(2 * folds, -1)
    hypothesis, sample = sample_of(results_of(source, {metric: values}), {"metric": metric, "contrast": ARMS})
    student = stats.ttest_1samp(sample.values.reshape(trials, count), 0, axis=1, alternative="greater")
    return np.mean(student.pvalue < TAIL), worse_side(verdicts_in(hypothesis, sample, count))


def assert_within_the_level(rate, trials):
    assert stats.binomtest(round(rate * trials), trials, TAIL, alternative="greater").pvalue > 0.001


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "law", [law if law == "exponential" else pytest.param(law, marks=pytest.mark.slow) for law in COVERED]
)
def test_a_true_null_is_supported_at_most_once_in_forty(kind, law):
    assert_within_the_level(rate_with_new_data(kind, law, 10, 1500), 1500)


def test_ten_replicates_usually_show_an_effect_of_one_and_a_half_sds():
    sample = Sample.independent(np.random.default_rng(0).normal(1.5, size=10 * 500))
    found = verdicts_in(Hypothesis(claim="c", metric="e", expect="above"), sample, 10)
    assert np.mean(found == "supported") > 0.75


def test_a_ranking_calls_an_equal_level_worse_at_most_once_in_forty():
    assert_within_the_level(rate_in_a_ranking("exponential", 10, 1500), 1500)


@pytest.mark.parametrize("name", SPLITS)
def test_overlapping_splits_mislead_students_interval_and_not_this_one(name):
    student, ours = rates_with_one_table(name, 20, 500)
    assert student > 2 * TAIL
    assert_within_the_level(ours, 500)


def print_row(name, pairs):
    print(f"| {name} |", *(f"{100 * few:.1f}, {100 * more:.1f} |" for few, more in pairs), flush=True)


if __name__ == "__main__":
    for law in LAWS:
        columns = (
            [
                *(rate_with_new_data(kind, law, count, 5000) for kind in KINDS | UNEVEN),
                rate_in_a_ranking(law, count, 5000),
            ]
            for count in (10, 20)
        )
        print_row(law, zip(*columns, strict=True))
    for name in SPLITS:
        print_row(name, np.transpose([rates_with_one_table(name, count, 2000) for count in (10, 50)]))
