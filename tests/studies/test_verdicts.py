"""Verdicts and figures' numbers on made-up cells, against SciPy's tests and NumPy's fits."""

from dataclasses import asdict

import numpy as np
import pytest
from scipy import stats

from fl.studies.analysis.charts import chart_table
from fl.studies.analysis.rankings import standings
from fl.studies.analysis.results import Record, Results
from fl.studies.analysis.verdicts import finding, replicates_needed, verdicts
from fl.studies.planning.plan import plan
from fl.studies.planning.spec import Chart, Hypothesis, Ranking
from fl.studies.reporting.digest import tables
from fl.studies.reporting.wording import caveats

ROWS = np.array([8, 32, 64, 512])
SEEDS = 12
DESIGN = plan(
    {"replicates": SEEDS, "arms": {"A": {}, "B": {}}, "grid": {"data.n_train": ROWS.tolist()}}
).design


@pytest.fixture
def errors():
    """By arm, rows and seed. The teachers differ far more than the arms do."""
    rng = np.random.default_rng(0)
    trend = np.array([[-0.5], [-0.7]]) * np.log(ROWS)
    return np.exp(trend[..., None] + 3 * rng.normal(size=SEEDS) + 0.1 * rng.normal(size=(2, 4, SEEDS)))


def results_of(errors, unconverged=()):
    return Results(
        DESIGN,
        [
            [
                Record("failed")
                if np.isnan(value)
                else Record(
                    "finished",
                    "",
                    (point, seed) not in unconverged,
                    metrics={"e": value, "at/2/e": 2 * value, "score": np.sin(1e3 * value)},
                )
                for seed, value in enumerate(row)
            ]
            for point, row in enumerate(errors.reshape(8, SEEDS))
        ],
    )


def verdicts_of(errors, unconverged=(), **keys):
    hypothesis = Hypothesis(**{"claim": "c", "metric": "e", "expect": "above"} | keys)
    return verdicts((hypothesis,), results_of(errors, unconverged))


def interval_of(effects, level=0.95):
    """The manual's formula, from SciPy's t test and skewness."""
    count, mean = len(effects), effects.mean()
    student = np.array(stats.ttest_1samp(effects, 0).confidence_interval(level))
    lean = np.array([-1, 1]) * stats.skew(effects, bias=False) * count**0.5
    return mean + (student - mean) * (1 + np.maximum(0, 6 + 2 * lean) / count)


def assert_interval(verdict, effects, back=lambda values: values, level=0.95):
    expected = back(np.array([effects.mean(), *interval_of(effects, level)]))
    np.testing.assert_allclose([verdict.effect, verdict.low, verdict.high], expected, rtol=1e-9)


def test_a_contrast_is_a_paired_t_test_widened_for_skew(errors):
    (verdict,) = verdicts_of(errors, log=True, contrast={"arm": ["A", "B"]})
    a, b = np.log(errors).mean(1)
    assert_interval(verdict, a - b, np.exp)
    assert verdict.standardised == pytest.approx(stats.ttest_rel(a, b).statistic / SEEDS**0.5)
    assert (verdict.verdict, verdict.replicates, verdict.cells) == ("supported", SEEDS, 96)
    assert stats.ttest_ind(a, b).pvalue > 0.05


def test_slopes_limits_and_their_differences_are_least_squares_fits(errors):
    slopes = [np.polyfit(np.log(ROWS), np.log(arm), 1)[0] for arm in errors]
    for verdict, own in zip(
        verdicts_of(errors, log=True, slope="data.n_train", each="arm"), slopes, strict=True
    ):
        assert_interval(verdict, own)
        assert verdict.verdict == "refuted"
    (both,) = verdicts_of(errors, log=True, slope="data.n_train", contrast={"arm": ["A", "B"]})
    assert_interval(both, slopes[0] - slopes[1])
    (limit,) = verdicts_of(errors, limit="data.n_train", against="1/log x", where={"arm": "B"})
    assert_interval(limit, np.polyfit(1 / np.log(ROWS), errors[1], 1)[1])
    (twice,) = verdicts_of(errors, contrast={"arm": ["A", "B"], "data.n_train": [8, [32, 64]]})
    gaps = errors[0] - errors[1]
    assert_interval(twice, gaps[0] - gaps[1:3].mean(0))


def test_unconverged_cells_are_in_the_effect_and_failed_ones_cost_their_replicate(errors):
    errors[0, 1, 5] = np.nan
    (verdict,) = verdicts_of(errors, {(0, 2), (7, 2), (3, 9)}, log=True, contrast={"arm": ["A", "B"]})
    effects = np.log(errors[0] / errors[1]).mean(0)
    assert (verdict.missing, verdict.unconverged, verdict.verdict) == (1, 3, "undecided")
    assert_interval(verdict, np.delete(effects, 5), np.exp)
    assert_interval(verdict.converged_only, np.delete(effects, [2, 5, 9]), np.exp)
    assert (verdict.converged_only.replicates, verdict.converged_only.verdict) == (9, "undecided")
    assert "3 of 96 cells are unconverged; the 9 replicates without any give" in caveats(asdict(verdict))


def test_an_unchanged_metric_refutes_a_direction_and_a_misspelt_one_is_named(errors):
    flat = np.broadcast_to(errors[:, :1], errors.shape)
    assert {
        verdicts_of(flat, slope="data.n_train", expect=side)[0].verdict for side in ("above", "below")
    } == {"refuted"}
    (verdict,) = verdicts_of(errors, metric="at/3/e")
    assert (verdict.verdict, verdict.effect) == ("undecided", None)
    assert verdict.note == "No cell has the metric at/3/e; did you mean at/2/e?"


@pytest.mark.parametrize(
    ("mean", "spread", "verdict"),
    [(0, 0.05, "supported"), (0, 1, "undecided"), (0.2, 0.05, "undecided"), (-0.3, 0.05, "refuted")],
)
def test_equivalence_needs_the_whole_interval_inside_the_margin(mean, spread, verdict):
    hypothesis = Hypothesis(claim="c", metric="e", expect="near", margin=0.2)
    assert finding(hypothesis, mean + spread * np.array([-1.0, 1.0] * 5)).verdict == verdict


def test_a_figure_averages_what_it_does_not_show_within_each_replicate(errors):
    table = chart_table(Chart(metric="at/*/e", log=True, x="arm", lines="*"), results_of(errors, {(0, 2)}))
    assert table[["*", "arm", "replicates", "unconverged"]].values.tolist() == [
        [2, "A", 12, 1],
        [2, "B", 12, 0],
    ]
    expected = interval_of(np.log(2 * errors[1]).mean(0))
    np.testing.assert_allclose(table[["low", "high"]].to_numpy(float)[1], np.exp(expected))


def test_each_replicate_picks_its_own_cell_and_needs_all_the_rivals(errors):
    errors[1, 2, 4] = np.nan
    picked = np.take_along_axis(errors, np.sin(1e3 * errors).argmax(1)[:, None], 1)[:, 0]
    keys = {"pick": "data.n_train", "by": "score"}
    (arms,) = verdicts_of(errors, {(1, 7)}, contrast={"arm": ["A", "B"]}, **keys)
    assert_interval(arms, np.delete(picked[0] - picked[1], 4))
    assert (arms.cells, arms.unconverged, arms.missing) == (96, 1, 1)
    (regret,) = verdicts_of(errors, where={"arm": "A"}, contrast={"data.n_train": ["picked", 8]}, **keys)
    assert_interval(regret, picked[0] - errors[0, 0])


def share_supported(hypothesis, mean, count):
    trials = np.random.default_rng(0).normal(mean, size=(1500, count))
    return np.mean([finding(hypothesis, trial).verdict == "supported" for trial in trials])


@pytest.mark.parametrize("keys", [{"expect": "above"}, {"expect": "near", "value": 9, "margin": 8}])
def test_the_replicates_that_are_said_to_be_needed_decide_four_times_in_five(keys):
    hypothesis = Hypothesis(claim="c", metric="e", log=True, **keys)
    pilot = 0.3 + stats.zscore(np.arange(12.0), ddof=1)
    assert finding(hypothesis, pilot).verdict == "undecided"
    count = replicates_needed(hypothesis, pilot)
    assert share_supported(hypothesis, 0.3, count) == pytest.approx(0.8, abs=0.04)
    assert replicates_needed(hypothesis, pilot - 0.3) is None


@pytest.mark.parametrize(("best", "order"), [("lowest", [512, 64, 32, 8]), ("highest", [8, 32, 64, 512])])
def test_a_ranking_pairs_the_others_with_the_best(errors, best, order):
    ranking = Ranking(when="w", metric="e", log=True, among="data.n_train", best=best)
    (standing,) = standings((ranking,), results_of(errors))
    assert [standing.best, *(other.case for other in standing.others)] == [*map(str, order)]
    means = dict(zip(ROWS, np.log(errors).mean(0), strict=True))
    assert_interval(standing.others[-1], means[order[-1]] - means[order[0]], np.exp, level=1 - 0.05 / 3)
    assert {other.verdict for other in standing.others} == {"supported"}


def test_a_table_has_each_claims_verdict_in_its_row_and_column(errors):
    keys = {"each": ["arm", "data.n_train"], "table": "t"}
    found = verdicts_of(errors, **keys) + verdicts_of(errors, claim="d", where={"arm": "A"}, **keys)
    (table,) = tables([{"verdicts": [*map(asdict, found + verdicts_of(errors))]}])
    assert (table.claims, table.columns, [*table.rows]) == (["c", "d"], [*ROWS], ["A", "B"])
    first, second = table.rows["B"][2]
    assert (first["effect"], second) == (pytest.approx(errors[1, 2].mean()), None)


def test_an_equivalence_needs_replicates_for_both_of_its_ends():
    hypothesis = Hypothesis(claim="c", metric="e", expect="near", margin=0.4)
    count = replicates_needed(hypothesis, stats.zscore(np.arange(12.0), ddof=1))
    assert share_supported(hypothesis, 0, count) == pytest.approx(0.8, abs=0.04)


def test_where_narrows_a_picks_rivals_and_a_ranking_shows_a_level_with_no_result(errors):
    (verdict,) = verdicts_of(
        errors, pick="data.n_train", by="e", where={"data.n_train": [32, 64], "arm": "A"}
    )
    assert_interval(verdict, errors[0, 1:3].max(0))
    errors[:, 0] = np.nan
    (standing,) = standings((Ranking(when="w", metric="e", among="data.n_train"),), results_of(errors))
    assert (standing.best, standing.others[-1].case, standing.others[-1].effect) == ("512", "8", None)
