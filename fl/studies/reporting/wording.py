"""A verdict in words, the same on a terminal, in the report and in Markdown."""

import math
import re
from collections.abc import Mapping
from typing import Any

from fl.studies.planning.spec import FEWEST_REPLICATES


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def interval(finding: Mapping[str, Any]) -> str:
    """With enough digits to tell the ends apart."""
    effect, low, high = (finding[name] for name in ("effect", "low", "high"))
    if effect is None or low is None or high is None:
        return "no value" if effect is None else f"{effect:.3g}"
    size = max(abs(low), abs(high))
    digits = min(max(2 + math.floor(math.log10(size / (high - low))), 3), 6) if high > low else 3
    return f"{effect:.{digits}g} [{low:.{digits}g}, {high:.{digits}g}]"


def rough(verdict: Mapping[str, Any]) -> str:
    """For a crowded table. A dagger marks unconverged cells."""
    effect, low, high = (verdict[name] for name in ("effect", "low", "high"))
    if effect is None or low is None or high is None:
        return interval(verdict)
    ends = ", ".join(f"{end:.{2 * (abs(end) < 10)}f}" for end in (low, high))
    return f"{effect:.{2 * (abs(effect) < 10)}f} [{ends}]" + "†" * bool(verdict["unconverged"])


def anchor(heading: str) -> str:
    """As GitHub names a heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _without_them(only: Mapping[str, Any]) -> str:
    count = only["replicates"]
    if count < 2:
        return f"the one replicate without any gives {interval(only)}" if count else "every replicate has one"
    outcome = only["verdict"] if count >= FEWEST_REPLICATES else "too few for a verdict"
    return f"the {count} replicates without any give {interval(only)}, {outcome}"


def caveats(verdict: Mapping[str, Any]) -> str:
    found = []
    if verdict["missing"]:
        found.append(f"{verdict['missing']} of {verdict['cells']} cells give no number.")
    if verdict["unconverged"]:
        rest = _without_them(verdict["converged_only"])
        found.append(f"{verdict['unconverged']} of {verdict['cells']} cells are unconverged; {rest}.")
    return " ".join(filter(None, [*found, verdict["note"]]))


def verdict_line(verdict: Mapping[str, Any]) -> str:
    case = f"{verdict['case']}: " * bool(verdict["case"])
    expected = f"expected {verdict['expected']}, n = {verdict['replicates']}"
    return f"{verdict['verdict']:<10} {case}{interval(verdict)}, {expected}. {caveats(verdict)}".rstrip()
