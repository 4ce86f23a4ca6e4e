"""A sweep and its verdicts in words, the same on a terminal, in its run's description and in the report."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from fl.data.table.wording import counted
from fl.studies.planning.spec import FEWEST_REPLICATES

REFRESH = "Run the sweep with --refresh to compute them again."
RULES = (
    "A cell is one fit or other measurement, and a replicate is the cells of one seed. A claim's effect is "
    "worked out in each replicate, so its comparisons are paired. The claim is supported if the mean "
    "effect's 95% interval lies wholly in the expected range, refuted if wholly outside, and otherwise "
    "undecided.",
    f"A verdict needs {FEWEST_REPLICATES} replicates whose cells all converged, and must be the same with "
    "and without any others. Copies of one data set give none. A claim that fails these rules is undecided, "
    "whatever its interval, and the reason stands beside it. The intervals are not widened for the number "
    "of claims.",
)
COLUMNS = {
    "case": "The setting that a row is about, if the claim is tested in several.",
    "effect": "The mean, over replicates, of the quantity under the claim. With ÷ it is a factor, and 1 "
    "means no difference.",
    "expected": "The range of effects that would bear the claim out.",
    "in sds": "The effect's distance from the claim's value, in standard deviations between replicates.",
    "replicates": "How many seeds gave the effect.",
}
RANKING_RULE = (
    "Each level has its paired contrast with the one whose mean is best: a factor if the metric is taken in "
    "logarithms, and otherwise a difference. The intervals are widened for the choice of the best. A "
    "contrast that fails the rules above has no verdict."
)
WITHHELD = {
    "copies": "the replicates are copies of one data set",
    "unconverged": "cells did not converge",
    "few replicates": f"a verdict needs {FEWEST_REPLICATES} replicates",
}


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _is_one_number(finding: Mapping[str, Any]) -> bool:
    return finding.get("withheld") == "copies" and math.isclose(finding["low"], finding["high"])


def interval(finding: Mapping[str, Any]) -> str:
    """With enough digits to tell the ends apart."""
    effect, low, high = (finding[name] for name in ("effect", "low", "high"))
    if effect is None or low is None or high is None or _is_one_number(finding):
        return "no value" if effect is None else f"{effect:.3g}"
    size = max(abs(low), abs(high))
    digits = min(max(2 + math.floor(math.log10(size / (high - low))), 3), 6) if high > low else 3
    return f"{effect:.{digits}g} [{low:.{digits}g}, {high:.{digits}g}]"


def rough(verdict: Mapping[str, Any]) -> str:
    """For a crowded table. A dagger marks unconverged cells."""
    effect, low, high = (verdict[name] for name in ("effect", "low", "high"))
    if effect is None or low is None or high is None or _is_one_number(verdict):
        return interval(verdict)
    effect, low, high = (
        f"{v:.2g}" if abs(v) < 0.1 else f"{v:.{2 * (abs(v) < 10)}f}" for v in (effect, low, high)
    )
    return f"{effect} [{low}, {high}]" + "†" * bool(verdict["unconverged"])


def anchor(heading: str) -> str:
    """As GitHub names a heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _without_them(only: Mapping[str, Any]) -> str:
    count = only["replicates"]
    if count < 2:
        return f"the one replicate without any gives {interval(only)}" if count else "every replicate has one"
    return f"the {count} replicates without any give {interval(only)}"


def _outdated(verdict: Mapping[str, Any]) -> str:
    count = verdict["outdated"]
    mixed = count < verdict["cells"] - verdict["missing"]
    which = (
        f"It mixes {counted(count, 'outdated cell')} with current ones" if mixed else "Its cells are outdated"
    )
    return f"{which} ({verdict['outdated_because']}). {REFRESH}"


def caveats(verdict: Mapping[str, Any]) -> str:
    found = []
    if verdict["missing"]:
        found.append(f"{verdict['missing']} of {verdict['cells']} cells give no number.")
    if verdict["unconverged"]:
        rest = _without_them(verdict["converged_only"])
        found.append(f"{verdict['unconverged']} of {verdict['cells']} cells are unconverged; {rest}.")
    if verdict.get("outdated"):
        found.append(_outdated(verdict))
    return " ".join(filter(None, [*found, verdict["note"]]))


def verdict_line(verdict: Mapping[str, Any]) -> str:
    case = f"{verdict['case']}: " * bool(verdict["case"])
    expected = f"expected {verdict['expected']}, n = {verdict['replicates']}"
    return f"{verdict['verdict']:<10} {case}{interval(verdict)}, {expected}. {caveats(verdict)}".rstrip()


def heading(summary: Mapping[str, Any]) -> str:
    return (summary["title"] or summary["name"]) + f" ({summary['flags']})" * bool(summary["flags"])


def tally(summary: Mapping[str, Any]) -> str:
    found = Counter(verdict["verdict"] for verdict in summary["verdicts"])
    outcomes = ", ".join(f"{found[each]} {each}" for each in ("supported", "refuted", "undecided"))
    return f"Verdicts: {outcomes}." * bool(found)


def cell_counts(summary: Mapping[str, Any]) -> str:
    counts = summary["counts"]
    states = "{ran:,} ran, {skipped:,} skipped, {failed:,} failed".format(**counts)
    return f"{counted(counts['total'], 'cell')}: {states}."


def warnings(summary: Mapping[str, Any]) -> list[str]:
    """Why the numbers may not be trusted."""
    counts, found = summary["counts"], []
    for state, words in (
        ("failed", "failed"),
        ("pending", "did not run"),
        ("unconverged", "did not converge"),
    ):
        if counts[state]:
            found.append(f"{counts[state]:,} of {counted(counts['total'], 'cell')} {words}.")
    withheld = Counter(verdict["withheld"] for verdict in summary["verdicts"])
    found += [
        f"{withheld[obstacle]} of {counted(withheld.total(), 'verdict')} cannot be given, since {reason}."
        for obstacle, reason in WITHHELD.items()
        if withheld[obstacle]
    ]
    if outdated := [cell["outdated"] for cell in summary.get("cells", ()) if cell["outdated"]]:
        found.append(
            f"Another version of fl made {counted(len(outdated), 'cell')} whose results may differ today "
            f"({'; '.join(dict.fromkeys(outdated))}). {REFRESH}"
        )
    return found


def profile_sentence(summary: Mapping[str, Any]) -> str:
    """How what ran differs from the file as it stands."""
    if not summary["changes"] and not summary["left_out"]:
        return ""
    changed = f": {'; '.join(summary['changes'])}" * bool(summary["changes"])
    lost = f" It leaves out {counted(len(summary['left_out']), 'claim')}." * bool(summary["left_out"])
    return f"The profile {summary['profile']} differs from the full study{changed}.{lost}"


def claims(summary: Mapping[str, Any]) -> list[tuple[str, list[Mapping[str, Any]]]]:
    return [(claim, list(rows)) for claim, rows in groupby(summary["verdicts"], lambda row: row["claim"])]


def terminal_text(summary: Mapping[str, Any]) -> str:
    lines = [f"{summary['name']}: {cell_counts(summary)}", tally(summary), *warnings(summary)]
    lines = list(filter(None, [*lines, profile_sentence(summary)]))
    for claim, rows in claims(summary):
        lines += ["", claim]
        for measure, same in groupby(rows, lambda row: row["measure"]):
            lines += [f"  ({measure})", *("  " + verdict_line(row) for row in same)]
    return "\n".join(lines)
