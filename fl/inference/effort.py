"""What warm-up decides to spend on a hard posterior: first longer iterations, then tempering.

Work is counted, never timed, so that the decision is the same on every machine.
"""

from typing import NamedTuple

from fl.inference.diagnostics import Diagnosis
from fl.inference.moves import Target
from fl.inference.moves.hamiltonian import MOST_DOUBLINGS, swaps_do_the_travelling
from fl.inference.tempering import rungs_needed
from fl.models import FeatureModel

STUCK_RHAT = 1.1
"""Chains that disagree this much over the second half of warm-up warm up again."""
SLOW_ESS = 0.15
"""Below this ESS per draw, trajectories and redraws are multiplied by `MORE_EFFORT`, and then tempered."""
MORE_EFFORT = 5
MOST_WORK = 1.2e9
"""The most that warm-up will raise one iteration of one chain to: about a quarter of a second on a core."""
FEWEST_RUNGS = 4
MOST_TO_TEMPER = 400
"""Beyond this many observations, a ladder of affordable length barely raises the noise."""


class Spending(NamedTuple):
    effort: int
    rungs: int


def gradient_work(target: Target) -> float:
    """About how many multiply-adds a gradient is worth, by its leading term."""
    model, rows = target.model, len(target.x)
    width = model.width() if isinstance(model, FeatureModel) else rows
    return 1e5 + rows * (width * min(rows, width) + sum(v.size for v in model.theta().values()))


def _work(target: Target, spending: Spending) -> float:
    """The same for an iteration."""
    gradients = 15 * spending.effort if swaps_do_the_travelling(target) else 2**MOST_DOUBLINGS
    return spending.rungs * gradients * gradient_work(target)


def raised(target: Target, now: Spending, asked: Spending, diagnosis: Diagnosis, draws: int) -> Spending:
    """What to spend next, given the diagnosis of this many draws. Only what was `asked` as 0 may change."""
    stuck, slow = diagnosis.rhat > STUCK_RHAT, diagnosis.ess_bulk < SLOW_ESS * draws
    longer = now._replace(effort=MORE_EFFORT)
    may_lengthen = not asked.effort and now.effort == 1 and swaps_do_the_travelling(target)
    if may_lengthen and (stuck or slow):
        # Rungs that the user chose are not held against the budget.
        return longer if _work(target, longer._replace(rungs=1)) <= MOST_WORK else now
    # Chains that share one of several modes can agree by chance, but they stay slow.
    still_slow = slow and now.effort > 1 and not asked.effort
    if (stuck or still_slow) and not asked.rungs and now.rungs == 1 and 0 < target.y.size <= MOST_TO_TEMPER:
        rungs = min(rungs_needed(target.y.size), int(MOST_WORK / _work(target, now)))
        return now._replace(rungs=rungs) if rungs >= FEWEST_RUNGS else now
    return now
