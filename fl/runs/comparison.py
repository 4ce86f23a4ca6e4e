"""A comparison's numbers, and the words for them that the terminal and MLflow share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

from fl.metrics.comparison import DISTANCES, noise_limit
from fl.runs.store import LONGEST_NAME

OTHER_COLUMNS = {"true_kernel_kl": "KL from truth", "log_lik": "log-lik", "cpu_seconds": "CPU s"}
KEY = (
    "Distances are from the reference. ≈ marks one that its Monte Carlo error could explain, "
    "and ± is a run's own Monte Carlo error."
)
LAYER_CKA = "layer_cka"
"""The key of a row's CKA with the reference: a list for each of its layers, over the reference's layers."""
FIGURE, TABLE = "comparison.png", "comparison.csv"

Row = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """An undefined number is None."""

    run_id: str
    """Of the comparison itself."""
    artifacts: Path
    reference: Row = field(repr=False)
    monte_carlo_error: Row = field(repr=False)
    """How far chance alone puts the reference from its limit, in each distance."""
    prior: Row = field(repr=False)
    """The distances of the reference's prior."""
    rows: list[Row]
    """One for each compared run, in the order given."""
    warnings: tuple[str, ...]


def default_name(names: Sequence[str]) -> str:
    """The first name is the reference's."""
    name = f"compare {', '.join(names[1:])} with {names[0]}"
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def distance_table(comparison: Comparison) -> list[list[str]]:
    """Under the headings: the reference, its Monte Carlo error, each run, and the prior."""
    errors, headings = comparison.monte_carlo_error, DISTANCES | OTHER_COLUMNS
    if comparison.reference.get("true_kernel_kl") is None:
        del headings["true_kernel_kl"]

    def line(title: str, row: Row) -> list[str]:
        cells = {key: _number(row.get(key)) for key in headings}
        for key in DISTANCES:
            if row is not errors and errors.get(key) and row.get(key) is not None:
                cells[key] = "≈ " * (row[key] <= noise_limit(key, errors[key])) + cells[key]
        if row.get("gram_distance") and row.get("gram_mc_error"):
            cells["gram_distance"] += f" ± {row['gram_mc_error']:.2g}"
        return [title, row.get("method", ""), *cells.values()]

    return [
        ["", "method", *headings.values()],
        line(f"{comparison.reference['name']} (reference)", comparison.reference),
        line("  its Monte Carlo error", errors),
        *(line(row["name"], row) for row in comparison.rows),
        line("the prior", comparison.prior),
    ]


def layer_table(comparison: Comparison) -> list[list[str]]:
    """The CKA of each layer of each run with each of the reference's. It is empty unless one is deep."""
    named = [*((row["name"], row) for row in comparison.rows), ("the prior", comparison.prior)]
    tables = [(name, row[LAYER_CKA]) for name, row in named if LAYER_CKA in row]
    if all(len(table) == len(table[0]) == 1 for _, table in tables):
        return []
    lines = [
        ["" if layer else name, f"layer {layer}", *("-" if v is None else f"{v:.3f}" for v in values)]
        for name, table in tables
        for layer, values in enumerate(table)
    ]
    return [["CKA with the reference's", "", *(f"layer {n}" for n in range(len(lines[0]) - 2))], *lines]


def finding(comparison: Comparison) -> str:
    several, parts = len(comparison.rows) > 1, []
    for key in ("gram_kl", "predictive_kl"):
        if rows := [row for row in comparison.rows if row.get(key) is not None]:
            best = min(rows, key=itemgetter(key))
            parts.append(f"{DISTANCES[key]} {_number(best[key])}" + f" ({best['name']})" * several)
    return f"{'Smallest distances' if several else 'Distances'}: {', '.join(parts)}." if parts else ""
