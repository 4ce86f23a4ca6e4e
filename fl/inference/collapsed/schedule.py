"""The moves of an iteration of the collapsed sampler, and the choice of schedule from warm-up's measurements.

Work is counted, never timed, so that the choice is the same on every machine.
"""

import math
from functools import partial
from typing import Literal, NamedTuple, get_args

from jaxtyping import Array, PRNGKeyArray, ScalarLike

from fl.inference.collapsed.lifting import USUAL_STEP
from fl.inference.collapsed.moves import (
    Info,
    Move,
    Target,
    either,
    gibbs_step,
    jump_modes,
    lower_layers,
    redraw,
    rescale,
    swap_lower,
    swap_tail,
    sweep,
)
from fl.inference.collapsed.moves.hamiltonian import MOST_DOUBLINGS, swappable
from fl.inference.collapsed.moves.precisions import redraw_precisions
from fl.inference.collapsed.tempering import rungs_needed
from fl.models import FeatureModel, Theta

STUCK_RHAT = 1.1
"""Chains that disagree this much over the second half of warm-up need more work."""
STUCK_RHAT_IF_LONG = 1.3
"""Long and lifted trajectories are dear, so short of this they are thinned and not warmed up again."""
SLOW_ESS = 0.15
"""So do chains whose smallest ESS per draw is below this."""
SLOW_ESS_OF_LABELS = 0.04
"""The Pólya-Gamma precisions alone hold it near the level above, which longer trajectories do not mend."""
MORE_EFFORT = 5
THIN_ESS, WANTED_ESS = 0.1, 0.2
"""Per draw. Below the first, the default draws would fall short, and are thinned to reach the second.

Long and lifted trajectories are thinned below the second: at an ESS of 500, a monitor that has converged
shows an R-hat above 1.01 about one time in five, and such a run is dear to repeat.
"""
MOST_THINNING = 8
MOST_WORK = 1.2e9
"""The most that warm-up will raise one iteration of one chain to: about a quarter of a second on a core."""
FEWEST_RUNGS = 4
MOST_TIERS = 3
MOST_TO_TEMPER = 400
"""Beyond this many observations, a ladder of affordable length barely raises the noise."""

Trajectory = Literal["short", "long", "lifted"]
TRAJECTORIES = get_args(Trajectory)
LENGTH = 1.5
"""Of a long or lifted trajectory, in prior sds: about a quarter turn of an orbit under the prior alone."""
STRETCH = 2
"""Multiplies the length of slow chains' long trajectories. Up to it, the ESS grows faster than the cost."""
MOST_LEAPFROGS, MOST_LEAPFROGS_IF_STRETCHED = 1024, 4096
FEW_OBSERVATIONS = 100
"""With no more than these, separate modes also limit the mixing, and redraws and tempering are the remedy."""
LEAST_LONG_STEPS, LEAST_LONG_STEPS_IF_FEW = 30, 2**MOST_DOUBLINGS
"""If fewer leapfrog steps make that length, more effort gives the short trajectory about as many."""
LEAST_ADVANTAGE = 2.0
"""The factor by which a lifted trajectory must cost less than a long one, since it decorrelates less."""

SWAP_ONLY_PERIOD = 16
NARROWEST = 32
"""Of a layer that may have the swap-only schedule."""
STICKY_SWEEPS = 8
"""A unit is sticky once this many sweeps in a row have left it in place."""
MOST_STICKY = 0.15
"""The mean number of sticky units in warm-up, above which swaps alone are not enough."""
LEAST_WORK_FOR_TAIL = 1e6
"""Below this `gradient_work`, trajectories for the outlying units cost about as much as one for all."""


class Schedule(NamedTuple):
    """What an iteration does. In what the user has asked for, 0 or None leaves the choice to warm-up."""

    effort: int = 1
    """What multiplies the short trajectory's length and the number of redraws, or else counts the rounds."""
    rungs: int = 1
    """The noise levels of parallel tempering."""
    period: int = 1
    """One iteration in this many has redraws and a trajectory. The others have swaps only, unless `tail`."""
    trajectory: Trajectory | None = "short"
    tiers: int = 1
    """How many times over the ladder triples the noise."""
    thinning: int = 1
    """The iterations between draws, once warm-up has ended."""
    tail: int = 0
    """1 if the other iterations of a period keep their redraws, and take trajectories of outlying units."""
    stretch: int = 1
    """What multiplies the length of a long trajectory."""

    @property
    def length(self) -> float:
        """Of a long or lifted trajectory, in prior sds."""
        return LENGTH * self.stretch

    @property
    def rounds(self) -> int:
        """How many times all the moves are made for one draw."""
        return self.thinning * (1 if self.trajectory == "short" else self.effort)


class Measurements(NamedTuple):
    """Of the second half of a warm-up, and of the problem."""

    rhat: float
    ess_per_draw: float
    sticky_units: float | None
    """Their mean number; None for a model that cannot have the swap-only schedule."""
    short_trajectory: bool
    gradient_work: float
    observations: int
    stride: float | None = None
    """A leapfrog step, in prior sds of a weight; None unless the model is a dense network."""
    lifted_work: float | None = None
    """Of a lifted step; None if there can be none."""
    labels: bool = False
    """Whether θ holds Pólya-Gamma precisions."""
    top_ess_per_draw: float | None = None
    """Of the hottest rung's log evidence, if there is a ladder."""
    hotter_rungs: int = 0
    """How many that ladder would need with one more tier."""
    inner_sticky_units: float | None = None
    """The mean number of sticky units that a choice of outlying ones passes over; None if none is made."""

    @property
    def few(self) -> bool:
        return self.observations <= FEW_OBSERVATIONS


def most_leapfrogs(gradient_work: float, schedule: Schedule) -> int:
    """Of a long trajectory."""
    most = MOST_LEAPFROGS if schedule.stretch == 1 else MOST_LEAPFROGS_IF_STRETCHED
    return int(min(max(MOST_WORK / gradient_work, 2**MOST_DOUBLINGS), most))


def _work(measured: Measurements, schedule: Schedule) -> float:
    """Of an iteration on one rung. Rungs that the user chose are not held against the budget."""
    if schedule.trajectory == "lifted":
        return schedule.effort * schedule.length / USUAL_STEP * (measured.lifted_work or 0)
    if schedule.trajectory == "long":
        most = most_leapfrogs(measured.gradient_work, schedule)
        steps = min(schedule.length / measured.stride, most) if measured.stride else most
        return schedule.effort * (15 + steps) * measured.gradient_work
    return (15 * schedule.effort if measured.short_trajectory else 2**MOST_DOUBLINGS) * measured.gradient_work


def _trajectory_for(measured: Measurements) -> Trajectory:
    """The cheapest way across the prior, given how short the data have made a leapfrog step."""
    least = LEAST_LONG_STEPS_IF_FEW if measured.few else LEAST_LONG_STEPS
    if not measured.stride or (steps := LENGTH / measured.stride) <= least:
        return "short"
    lifted = _work(measured, Schedule(trajectory="lifted"))
    return "lifted" if 0 < LEAST_ADVANTAGE * lifted < steps * measured.gradient_work else "long"


def choose_schedule(measured: Measurements, now: Schedule, asked: Schedule) -> Schedule:
    """What follows a warm-up under `now`: longer trajectories, more effort, tempering, and then thinning."""
    stuck = measured.rhat > (STUCK_RHAT if now.trajectory == "short" else STUCK_RHAT_IF_LONG)
    slow = measured.ess_per_draw < (SLOW_ESS_OF_LABELS if measured.labels else SLOW_ESS)
    if (
        (stuck or slow)
        and not asked.effort
        and (new := _with_more_effort(measured, now, asked, stuck)) != now
    ):
        return new
    if asked.rungs > now.rungs:
        return now._replace(rungs=asked.rungs)
    # Chains that share one of several modes can agree by chance, but they stay slow.
    lengthened = now.trajectory != "short" and measured.few and measured.short_trajectory
    still_slow = slow and (now.effort > 1 or lengthened) and not asked.effort
    if (stuck or still_slow) and not asked.rungs and (new := _tempered(measured, now)) != now:
        return new
    if asked.effort:
        return now
    if measured.ess_per_draw < (THIN_ESS if now.trajectory == "short" else WANTED_ESS):
        affordable = MOST_WORK / (_work(measured, now) * now.rungs)
        wanted = math.ceil(WANTED_ESS / max(measured.ess_per_draw, WANTED_ESS / MOST_THINNING))
        return now._replace(thinning=max(int(min(wanted, affordable)), 1))
    return _lightest(measured) if now == Schedule() and not (stuck or slow) else now


def _lightest(measured: Measurements) -> Schedule:
    """Swaps keep replacing any unit that is not sticky, so only the sticky ones need gradients."""
    every, inner = measured.sticky_units, measured.inner_sticky_units
    if every is not None and every <= MOST_STICKY:
        return Schedule(period=SWAP_ONLY_PERIOD)
    if inner is not None and inner <= MOST_STICKY:
        return Schedule(period=SWAP_ONLY_PERIOD, tail=1)
    return Schedule()


def _with_more_effort(measured: Measurements, now: Schedule, asked: Schedule, stuck: bool) -> Schedule:
    better = now.trajectory if asked.trajectory or now.trajectory == "lifted" else _trajectory_for(measured)
    if TRAJECTORIES.index(better) > TRAJECTORIES.index(now.trajectory):
        return now._replace(effort=1, trajectory=better, stretch=1)
    if now.effort > 1:
        return now
    if now.trajectory == "long" and measured.stride:
        stretched = now._replace(stretch=STRETCH)
        # It costs no more if the budget already cuts the trajectory short.
        if _work(measured, stretched) > _work(measured, now):
            return stretched
    if now.trajectory != "short":
        rounds = min(int(MOST_WORK / _work(measured, now)), MORE_EFFORT)
        return now._replace(effort=rounds) if stuck and rounds > 1 and not measured.few else now
    longer = now._replace(effort=MORE_EFFORT)
    return longer if measured.short_trajectory and _work(measured, longer) <= MOST_WORK else now


def _tempered(measured: Measurements, now: Schedule) -> Schedule:
    """With a ladder; or with a hotter one, if even the hottest rung is slow."""
    affordable = int(MOST_WORK / _work(measured, now))
    if now.rungs == 1:
        rungs = min(rungs_needed(measured.observations), affordable)
        useful = rungs >= FEWEST_RUNGS and 0 < measured.observations <= MOST_TO_TEMPER
        return now._replace(rungs=rungs) if useful else now
    too_cold = measured.top_ess_per_draw is not None and measured.top_ess_per_draw < SLOW_ESS
    if too_cold and now.tiers < MOST_TIERS and measured.hotter_rungs <= affordable:
        return now._replace(rungs=measured.hotter_rungs, tiers=now.tiers + 1)
    return now


def needs_warmup(now: Schedule, new: Schedule) -> bool:
    """A schedule that does more is tuned, and judged, in a warm-up of its own."""
    return new._replace(period=now.period, thinning=now.thinning, tail=now.tail) != now


def gradient_work(target: Target) -> float:
    """About how many multiply-adds a gradient is worth, by its leading term."""
    model, rows = target.model, len(target.x)
    width = model.width() if isinstance(model, FeatureModel) else rows
    factored = 0 if isinstance(model, FeatureModel) and model.has_explicit_readout() else min(rows, width)
    return 1e5 + rows * (width * factored + sum(v.size for v in model.theta().values()))


def gradient_free_moves(target: Target, effort: ScalarLike = 1) -> list[Move]:
    """Every move that needs no tuning. One that does not apply to the model does nothing."""
    moves: list[Move] = [gibbs_step, rescale, jump_modes]
    moves += [redraw_precisions] if target.model.drawn_apart() else []
    moves += [partial(swap_lower, layer=layer) for layer in lower_layers(target)]
    for group in range(len(target.swappable_units())):
        moves += [partial(sweep, group=group), partial(redraw, group=group, effort=effort)]
    return moves


def swap_only_width(target: Target) -> int:
    """The width, if θ is one layer of swappable units that may have the swap-only schedule, and else 0."""
    theta = target.model.theta()
    widths = [len(units) for units in theta.values()] if set(theta) == swappable(target) else []
    return widths[0] if len(widths) == 1 and widths[0] >= NARROWEST else 0


def may_take_tail(target: Target) -> bool:
    return bool(swap_only_width(target)) and gradient_work(target) >= LEAST_WORK_FOR_TAIL


def moves_of_one_layer(effort: ScalarLike, redrawn: Array) -> list[Move]:
    """The gradient-free moves of a model that may have the swap-only schedule.

    Where swaps alone keep replacing every unit, redraws add little to the mixing and most of the cost. So an
    iteration that is not `redrawn` takes more swaps of the outermost units instead.
    """
    return [_watched_sweep, either(redrawn, partial(redraw, effort=effort), swap_tail)]


def _watched_sweep(key: PRNGKeyArray, target: Target, theta: Theta) -> tuple[Theta, Info]:
    """A sweep that also reports which units it left `unchanged`."""
    (name,), (swept, info) = theta, sweep(key, target, theta)
    return swept, info | {"unchanged": (swept[name] == theta[name]).all(1)}
