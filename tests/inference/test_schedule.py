import pytest

from fl.inference.collapsed.schedule import Measurements, Schedule, choose_schedule, needs_warmup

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
    chosen = choose_schedule(measured._replace(**changes), Schedule(*now), Schedule(*asked))
    assert (chosen, needs_warmup(Schedule(*now), chosen)) == (expected, again)
