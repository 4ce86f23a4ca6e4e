"""The estimate of a run's time, on a clock that the tests advance."""

import pytest

from fl.config.files import build_config
from fl.inference import Chunk, Plan, Progress
from fl.runs.forecast import Forecast, duration

HMC = {"inference.method": "hmc"}
COMPILING = 20.0


def sentences(capsys, phases, settings=HMC, steps=5):
    """Each phase is a plan and its seconds a step, and begins with a compilation."""
    now, step = [0.0], 0
    forecast = Forecast(build_config(settings), clock=lambda: now[0])
    for (plan, pace), (after, _) in zip(phases, [*phases[1:], phases[-1]], strict=True):
        now[0] += COMPILING
        while step < plan.stop:
            now[0], step = now[0] + steps * pace, step + steps
            ended = step == plan.stop
            forecast(Chunk(Progress({}, step), after if ended else plan, steps, {}, ended))
    return capsys.readouterr().err.splitlines()


def steady(pace):
    return [(Plan("warm-up", 300, 1300), pace), (Plan("sampling", 1300, 1300), pace)]


def test_a_steady_run_is_told_once_and_compiling_is_no_part_of_its_pace(capsys):
    assert sentences(capsys, steady(0.047)) == [
        "At its present pace the fit needs about 1 minute more, or many times that if warm-up finds the "
        "posterior hard."
    ]


def test_a_short_run_is_told_nothing(capsys):
    assert sentences(capsys, steady(0.02)) == []


def test_a_new_schedule_is_timed_afresh(capsys):
    phases = [
        (Plan("warm-up", 300, 1300), 0.047),
        (Plan("warm-up, long trajectories", 600, 1600), 1.0),
        (Plan("sampling, long trajectories", 1600, 1600), 1.0),
    ]
    first, second = sentences(capsys, phases, HMC | {"data.file": "t.csv"})
    assert "table-gp" not in first and second.endswith("(--config table-gp).")
    assert second.startswith("Warm-up has given the chains more work, so the fit needs about 20 minutes more")


def test_a_pace_that_changes_by_itself_is_reported(capsys):
    phases = [(Plan("warm-up", 300, 1300), 0.1), (Plan("sampling", 1300, 1300), 0.6)]
    assert sentences(capsys, phases)[1].startswith("At its present pace the fit needs about 10 minutes more.")


@pytest.mark.parametrize(
    ("settings", "ending"),
    [
        (HMC | {"inference.effort": 1, "inference.rungs": 1}, "more; fewer --inference.draws are quicker"),
        ({"inference.method": "nuts", "inference.target_ess": 400}, "short of --inference.target-ess; fewer"),
        (HMC | {"data.file": "t.csv", "model.likelihood": "bernoulli"}, "posterior hard; fewer"),
    ],
)
def test_it_names_only_what_applies(capsys, settings, ending):
    (sentence,) = sentences(capsys, steady(1.0), settings)
    assert ending in sentence


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0.1, "1 second"),
        (33, "35 seconds"),
        (57, "1 minute"),
        (95, "1.5 minutes"),
        (440, "7 minutes"),
        (2600, "45 minutes"),
        (7000, "2 hours"),
        (4e5, "5 days"),
    ],
)
def test_a_duration_is_rounded(seconds, text):
    assert duration(seconds) == text
