import numpy as np
import pytest

from fl.inference.collapsed.schedule import Measurements, Schedule, choose_schedule, needs_warmup
from fl.inference.collapsed.tempering import Barrier

FINE = Measurements(
    rhat=1.0, ess_per_draw=0.5, sticky_units=None, short_trajectory=True, gradient_work=3e5, observations=40
)
SLOW, STUCK = FINE._replace(rhat=1.05, ess_per_draw=0.07), FINE._replace(rhat=1.5, ess_per_draw=0.01)
DEEP, COSTLY = {"short_trajectory": False}, {"gradient_work": 2e8}
FREE = (0, 0)

CASES = {
    "an easy posterior needs nothing": (FINE, {}, (1, 1), FREE, (1, 1, 1), False),
    "no sticky units: swaps only": (FINE, {"sticky_units": 0.1}, (1, 1), FREE, (1, 1, 16), False),
    "sticky units keep their redraws": (FINE, {"sticky_units": 0.2}, (1, 1), FREE, (1, 1, 1), False),
    "a given effort keeps them too": (FINE, {"sticky_units": 0.0}, (1, 1), (1, 0), (1, 1, 1), False),
    "so does tempering": (FINE, {"sticky_units": 0.0}, (1, 4), (0, 4), (1, 4, 1), False),
    "so do slow chains": (SLOW, {"sticky_units": 0.0, **COSTLY}, (1, 1), FREE, (1, 1, 1), False),
    "slow chains work harder, and are judged again": (SLOW, {}, (1, 1), FREE, (5, 1, 1), True),
    "so do stuck ones": (STUCK, {}, (1, 1), FREE, (5, 1, 1), True),
    "more effort was enough": (FINE, {}, (5, 1), FREE, (5, 1, 1), False),
    "still slow: temper": (SLOW, {}, (5, 1), FREE, (5, 6, 1), True),
    "still stuck: temper": (STUCK, {}, (5, 1), FREE, (5, 6, 1), True),
    "slow at a given effort": (SLOW, {}, (5, 1), (5, 0), (5, 1, 1), False),
    "stuck at a given effort": (STUCK, {}, (1, 1), (1, 0), (1, 6, 1), True),
    "tempering is the last step": (STUCK, {}, (5, 6), FREE, (5, 6, 1), False),
    "one rung was asked for": (STUCK, {}, (5, 1), (0, 1), (5, 1, 1), False),
    "given rungs are outside the budget": (STUCK, {}, (1, 90), (0, 90), (5, 90, 1), True),
    "a slow deep network": (SLOW, DEEP, (1, 1), FREE, (1, 1, 1), False),
    "a stuck deep network": (STUCK, DEEP, (1, 1), FREE, (1, 6, 1), True),
    "fewer rungs where they are costly": (STUCK, {"gradient_work": 3.5e6}, (5, 1), FREE, (5, 4, 1), True),
    "none if four cost too much": (STUCK, {"gradient_work": 5e6}, (5, 1), FREE, (5, 1, 1), False),
    "effort costs too much": (STUCK, COSTLY, (1, 1), FREE, (1, 1, 1), False),
    "too many rows to temper": (STUCK, {"observations": 401}, (5, 1), FREE, (5, 1, 1), False),
    "no rows to temper": (STUCK, {"observations": 0}, (5, 1), FREE, (5, 1, 1), False),
}


@pytest.mark.parametrize("case", CASES)
def test_the_schedule_follows_from_the_measurements(case):
    measured, changes, now, asked, expected, again = CASES[case]
    chosen = choose_schedule(measured._replace(**changes), Schedule(*now), Schedule(*asked, trajectory=None))
    assert (chosen[:4], needs_warmup(Schedule(*now), chosen)) == (Schedule(*expected)[:4], again)


LADDER, COLD = Schedule(5, 6), STUCK._replace(top_ess_per_draw=0.05, hotter_rungs=9)
OUTLYING = FINE._replace(sticky_units=2.0, inner_sticky_units=0.1)
LAST_CASES = {
    "sticky units that are all outlying": (OUTLYING, Schedule(), {}, Schedule(period=16, tail=1)),
    "but not if some are not": (OUTLYING._replace(inner_sticky_units=0.2), Schedule(), {}, Schedule()),
    "or the chains needed more effort": (OUTLYING, Schedule(5), {}, Schedule(5)),
    "chains that mix are not thinned": (FINE._replace(ess_per_draw=0.11), LADDER, {}, LADDER),
    "slow ones are, to a fifth of a draw": (SLOW, LADDER, {}, LADDER._replace(thinning=3)),
    "by at most eight": (STUCK, LADDER, {}, LADDER._replace(thinning=8)),
    "within the budget": (STUCK._replace(gradient_work=1e6), LADDER, {}, LADDER._replace(thinning=2)),
    "not at a given effort": (STUCK, LADDER, {"effort": 5}, LADDER),
    "a hotter ladder": (COLD, LADDER, {}, Schedule(5, 9, tiers=2)),
    "not if its top mixes": (COLD._replace(top_ess_per_draw=0.3), LADDER, {}, LADDER._replace(thinning=8)),
    "or it costs too much": (COLD._replace(hotter_rungs=90), LADDER, {}, LADDER._replace(thinning=8)),
    "or rungs were given": (COLD, LADDER, {"effort": 5, "rungs": 6}, LADDER),
    "at most three tiers": (
        COLD,
        LADDER._replace(tiers=3),
        {},
        LADDER._replace(tiers=3, thinning=8),
    ),
    "slow long trajectories are thinned": (
        SLOW._replace(rhat=1.2, stride=0.01, observations=250),
        Schedule(trajectory="long", stretch=2),
        {},
        Schedule(trajectory="long", thinning=3, stretch=2),
    ),
}


@pytest.mark.parametrize("case", LAST_CASES)
def test_the_last_resorts_are_a_hotter_ladder_and_thinning(case):
    measured, now, asked, expected = LAST_CASES[case]
    chosen = choose_schedule(measured, now, Schedule(0, 0, 1, None)._replace(**asked))
    assert (chosen, needs_warmup(now, chosen)) == (expected, expected.tiers > now.tiers)


def test_a_ladder_is_spaced_to_even_out_its_rejections():
    """Where the barrier grows as the square root of the level, the even rungs lie at squares."""
    levels = np.linspace(0, 1, 101)
    barrier = Barrier.of(0.1, 0.01 * np.expm1(2 * levels), np.diff(3 * levels**0.5))
    np.testing.assert_allclose(
        0.5 * np.log1p(barrier.ladder(6) / 0.01), np.linspace(0, 1, 6) ** 2, atol=1e-12
    )
    hotter = barrier.hotter()
    assert 0.01 + hotter.ladder(4)[-1] == pytest.approx((3 * 0.1 * np.e) ** 2)
    assert hotter.rungs_needed() == 1 + np.ceil(2 * (3 + 1.5 * np.log(3)))


LARGE = STUCK._replace(observations=250, gradient_work=8e5, lifted_work=2e7)
TRAJECTORY_CASES = {
    "steps that are long enough": ({"stride": 0.06}, (1, "short"), {}, (5, "short")),
    "short steps": ({"stride": 0.01}, (1, "short"), {}, (1, "long")),
    "tiny steps": ({"stride": 0.001}, (1, "short"), {}, (1, "lifted")),
    "tiny steps, and no way to lift": ({"stride": 0.001, "lifted_work": None}, (1, "short"), {}, (1, "long")),
    "tiny steps, and lifting is dear": ({"stride": 0.001, "lifted_work": 5e8}, (1, "short"), {}, (1, "long")),
    "few rows": ({"stride": 0.03, "observations": 100}, (1, "short"), {}, (5, "short")),
    "as short a step on more rows": ({"stride": 0.03}, (1, "short"), {}, (1, "long")),
    "few rows and short steps": ({"stride": 0.01, "observations": 30}, (1, "short"), {}, (1, "long")),
    "no network": ({}, (1, "short"), {}, (5, "short")),
    "chains that mix all the same": (
        {"stride": 0.001, "rhat": 1, "ess_per_draw": 1},
        (1, "short"),
        {},
        (1, "short"),
    ),
    "steps that shrank at more effort": ({"stride": 0.01}, (5, "short"), {}, (1, "long")),
    "a learned noise has fallen": ({"stride": 0.001}, (3, "long"), {}, (1, "lifted")),
    "never back": ({"stride": 0.2}, (1, "long"), {}, (1, "long")),
    "as many rounds as are affordable": ({"stride": 0.1}, (1, "lifted"), {}, (4, "lifted")),
    "and no more": ({"stride": 0.1}, (4, "lifted"), {}, (4, "lifted")),
    "a given trajectory": ({"stride": 0.001}, (1, "short"), {"trajectory": "short"}, (5, "short")),
    "a given effort": ({"stride": 0.001}, (1, "short"), {"effort": 1}, (1, "short")),
}


@pytest.mark.parametrize("case", TRAJECTORY_CASES)
def test_the_trajectory_follows_from_the_length_of_a_step(case):
    changes, (effort, trajectory), asked, expected = TRAJECTORY_CASES[case]
    now, asked = Schedule(effort, trajectory=trajectory), Schedule(0, 1, 1, None)._replace(**asked)
    chosen = choose_schedule(LARGE._replace(**changes), now, asked)
    assert (chosen.effort, chosen.trajectory) == expected


LONG = Schedule(trajectory="long")
STRETCHED, THIN = LONG._replace(stretch=2), STUCK._replace(stride=0.01)
SLUGGISH, MANY = THIN._replace(rhat=1.2), {"observations": 250}
LENGTH_CASES = {
    "chains that mix keep their length": (FINE._replace(stride=0.01), LONG, LONG),
    "and are thinned to a fifth": (FINE._replace(ess_per_draw=0.16), LONG, LONG._replace(thinning=2)),
    "slow ones double it": (SLUGGISH, LONG, STRETCHED),
    "even from the cap on a trajectory's steps": (THIN._replace(stride=1e-3), LONG, STRETCHED),
    "but not beyond the budget": (THIN._replace(gradient_work=1e7), LONG, LONG),
    "or without weights": (SLUGGISH._replace(stride=None, **DEEP), LONG, LONG._replace(thinning=3)),
    "stuck on many rows: more trajectories": (THIN._replace(**MANY), STRETCHED, STRETCHED._replace(effort=5)),
    "stuck on few: tempering": (THIN._replace(**DEEP), STRETCHED, STRETCHED._replace(rungs=6)),
    "one slow layer on few: tempering": (SLUGGISH, STRETCHED, STRETCHED._replace(rungs=6)),
    "several: thinning": (SLUGGISH._replace(**DEEP), STRETCHED, STRETCHED._replace(thinning=8)),
    "a lifted trajectory is not stretched": (
        THIN._replace(stride=1e-3, lifted_work=1e7),
        STRETCHED,
        Schedule(trajectory="lifted"),
    ),
}


@pytest.mark.parametrize("case", LENGTH_CASES)
def test_slow_long_trajectories_are_lengthened_before_anything_else(case):
    measured, now, expected = LENGTH_CASES[case]
    chosen = choose_schedule(measured, now, Schedule(0, 0, 1, None))
    assert chosen == expected
    assert needs_warmup(now, chosen) == (expected._replace(thinning=1) != now)
