"""The verdict on a method, from the ranks of planted values."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from fl.studies.analysis.uniformity import LEVEL, Uniformity, detectable_shift, uniformity

FEWEST_PROBLEMS = 20
"""With fewer, a method can fail but not pass."""
LEAST_CONVERGED = 0.9


class Judgement(NamedTuple):
    verdict: Literal["passed", "failed", "undecided"]
    summary: str
    tests: list[Uniformity]
    """On all the problems that were fitted."""
    failures: list[str]
    """The quantities whose ranks are not uniform."""


def _tests(ranks: Mapping[str, np.ndarray], kept: np.ndarray) -> list[Uniformity]:
    present = {name: values[kept & ~np.isnan(values)] for name, values in ranks.items()}
    return [uniformity(name, values) for name, values in present.items() if len(values) > 1]


def judge(ranks: Mapping[str, np.ndarray], converged: np.ndarray, unfinished: int = 0) -> Judgement:
    """Each quantity has a rank, or NaN, for each fitted problem.

    Given y, whether a fit converges says nothing of the planted values. So the ranks of the converged fits
    alone must be uniform too, and if they are not, the method is wrong without warning.
    """
    count, good = len(converged), int(converged.sum())
    everywhere = _tests(ranks, np.ones(count, bool))
    trusted = _tests(ranks, converged) if good < count else everywhere
    shares = max(len(everywhere) + len(trusted) * (good < count), 1)

    def rejected(tests: list[Uniformity]) -> list[Uniformity]:
        return sorted(
            (test for test in tests if test.p_value * shares < LEVEL), key=lambda test: test.p_value
        )

    state = f"{good} of the {count} fits converged." + f" {unfinished} more did not finish." * bool(
        unfinished
    )
    if wrong := rejected(trusted) or rejected(everywhere):
        worst, others = wrong[0], f", and {len(wrong) - 1} more of the quantities fail" * (len(wrong) > 1)
        cause = (
            "The fits that call themselves converged are not drawing from the posterior."
            if rejected(trusted)
            else "Run the fits for longer: those that converged show no fault of their own."
            if good
            else "Run the fits for longer."
        )
        found = (
            f"For {worst.quantity}, {worst.fault} (p = {max(worst.p_value * shares, 1e-300):.1g}){others}."
        )
        return Judgement(
            "failed", f"Failed. {found} {state} {cause}", everywhere, [t.quantity for t in wrong]
        )
    if not everywhere or count < FEWEST_PROBLEMS:
        reason = f"A pass needs at least {FEWEST_PROBLEMS} problems."
    elif good < LEAST_CONVERGED * (count + unfinished):
        reason = "A pass needs nine in ten to converge, so run the fits for longer."
    else:
        power = f"A bias of {detectable_shift(count, shares):.1f} posterior sds would probably have shown."
        return Judgement("passed", f"Passed. The ranks look uniform. {state} {power}", everywhere, [])
    return Judgement("undecided", f"Undecided. No fault has shown. {state} {reason}", everywhere, [])
