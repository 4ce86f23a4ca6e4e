"""Summaries that earlier versions of fl wrote. They hold each interval, but not its replicates' effects."""

from typing import Any

from fl.studies.analysis.verdicts import Finding, unconverged_objection
from fl.studies.planning.spec import FEWEST_REPLICATES, FULL

EARLIER_RULES = (
    "An earlier version of fl made these intervals. They are Student's, which are too narrow for skewed "
    "effects, for overlapping splits of a table and for a ranking, and the replicates may be copies of one "
    "data set. Only the rule on unconverged cells has been applied since. Run the sweep again for today's "
    "verdicts; no finished cell is fitted again."
)


def _verdict(old: dict[str, Any]) -> dict[str, Any]:
    if old["replicates"] < FEWEST_REPLICATES:
        return old | {"withheld": "few replicates"}
    found = Finding(**{name: old[name] for name in old["converged_only"]})
    if objection := unconverged_objection(found, Finding(**old["converged_only"])):
        return old | {"verdict": "undecided", "withheld": "unconverged", "needed": None, "note": objection}
    return old | {"withheld": None}


def brought_up_to_date(summary: dict[str, Any]) -> dict[str, Any]:
    if "earlier_rules" in summary:
        return summary
    cells = {"cells": [cell | {"outdated": None} for cell in summary["cells"]]} if "cells" in summary else {}
    return (summary | cells) | {
        "earlier_rules": EARLIER_RULES * bool(summary["verdicts"] or summary["rankings"]),
        "changes": ["the text here may describe the full one"] * (summary["profile"] != FULL),
        "left_out": [],
        "verdicts": [_verdict(verdict) for verdict in summary["verdicts"]],
        "rankings": [row | {"others": [*map(_verdict, row["others"])]} for row in summary["rankings"]],
    }
