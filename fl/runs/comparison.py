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


def finding(comparison: Comparison) -> str:
    several, parts = len(comparison.rows) > 1, []
    for key in ("gram_kl", "predictive_kl"):
        if rows := [row for row in comparison.rows if row.get(key) is not None]:
            best = min(rows, key=itemgetter(key))
            parts.append(f"{DISTANCES[key]} {_number(best[key])}" + f" ({best['name']})" * several)
    return f"{'Smallest distances' if several else 'Distances'}: {', '.join(parts)}." if parts else ""
