"""The collapsed sampler's moves, with the signatures of earlier releases."""

from typing import NamedTuple

from jaxtyping import PRNGKeyArray, ScalarLike

from fl.inference.collapsed import moves, schedule
from fl.inference.collapsed.moves import Info, Target, Tuning
from fl.inference.collapsed.moves.hamiltonian import uses_short_trajectory
from fl.inference.mcmc.diagnostics import Diagnosis
from fl.models import Theta


class Spending(NamedTuple):
    effort: int
    rungs: int


def raised(target: Target, now: Spending, asked: Spending, diagnosis: Diagnosis, draws: int) -> Spending:
    sizes = uses_short_trajectory(target), schedule.gradient_work(target), target.y.size
    measured = schedule.Measurements(diagnosis.rhat, diagnosis.ess_bulk / draws, None, *sizes)
    return Spending(
        *schedule.choose_schedule(
            measured, schedule.Schedule(*now), schedule.Schedule(*asked, trajectory="short")
        )[:2]
    )


def jump(key: PRNGKeyArray, target: Target, theta: Theta, effort: ScalarLike = 1) -> tuple[Theta, Info]:
    return moves.in_turn(schedule.gradient_free_moves(target, effort))(key, target, theta)


def hamiltonian(
    key: PRNGKeyArray, target: Target, theta: Theta, tuning: Tuning, effort: ScalarLike = 1
) -> tuple[Theta, Theta, Info]:
    theta, info = moves.hamiltonian(key, target, theta, tuning=tuning, effort=effort)
    return theta, info.pop("gradient", {}), info


def sweep(key: PRNGKeyArray, target: Target, theta: Theta, group: int) -> tuple[Theta, Info]:
    return moves.sweep(key, target, theta, group=group)


def redraw(key: PRNGKeyArray, target: Target, theta: Theta, group: int, effort: ScalarLike = 1) -> Theta:
    return moves.redraw(key, target, theta, group=group, effort=effort)[0]


def swap_outer(key: PRNGKeyArray, target: Target, theta: Theta, group: int) -> Theta:
    return moves.swap_tail(key, target, theta, group=group)[0]


def choose(key: PRNGKeyArray, target: Target, theta: Theta) -> Theta:
    return moves.gibbs_step(key, target, theta)[0]


def leap(key: PRNGKeyArray, target: Target, theta: Theta) -> Theta:
    return moves.jump_modes(key, target, theta)[0]


def rescale(key: PRNGKeyArray, target: Target, theta: Theta) -> Theta:
    return moves.rescale(key, target, theta)[0]
