"""`fl compare`."""

import contextlib
import dataclasses
import sys
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from fl.cli.output import print_json, table
from fl.cli.parsing import OpensRuns, parse
from fl.errors import InputError

if TYPE_CHECKING:
    from fl.runs.compare import Comparison

OTHER_COLUMNS = {"log_lik": "log-lik", "cpu_seconds": "CPU s"}
KEY = (
    "Distances are from the reference. ≈ marks one that its Monte Carlo error could explain, "
    "and ± is a run's own Monte Carlo error."
)


@dataclass(frozen=True, kw_only=True)
class Compare(OpensRuns):
    """Measure how far runs on the same data are from a reference run, and log a table and a figure."""

    runs: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="EXACT APPROX…")]
    """The reference, then the runs to compare with it: each an id, a name or `latest`."""
    name: Annotated[str | None, tyro.conf.arg(metavar="NAME", help_behavior_hint="")] = None
    """A name for the comparison's own run."""


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def report(comparison: "Comparison") -> str:
    from fl.metrics.comparison import DISTANCES, noise_limit

    errors = comparison.monte_carlo_error

    def line(title: str, row: dict[str, Any]) -> list[str]:
        cells = {key: _number(row.get(key)) for key in DISTANCES | OTHER_COLUMNS}
        for key in DISTANCES:
            if row is not errors and errors[key] and row.get(key) is not None:
                cells[key] = "≈ " * (row[key] <= noise_limit(key, errors[key])) + cells[key]
        if row.get("gram_distance") and row.get("gram_mc_error"):
            cells["gram_distance"] += f" ± {row['gram_mc_error']:.2g}"
        return [title, row.get("method", ""), *cells.values()]

    lines = [
        ["", "method", *DISTANCES.values(), *OTHER_COLUMNS.values()],
        line(f"{comparison.reference['name']} (reference)", comparison.reference),
        line("  its Monte Carlo error", errors),
        *(line(row["name"], row) for row in comparison.rows),
        line("the prior", comparison.prior),
    ]
    notes = [KEY, *(f"warning: {warning}" for warning in comparison.warnings)]
    wrapped = (textwrap.fill(note, 110, subsequent_indent="  ", break_on_hyphens=False) for note in notes)
    return "\n\n".join([table(lines), "\n".join(wrapped), f"Table and figure: {comparison.artifacts}"])


def main(args: list[str]) -> None:
    options = parse(Compare, args, "fl compare")
    if len(options.runs) < 2:
        raise InputError("fl compare needs a reference run and at least one other: fl compare EXACT APPROX…")
    with contextlib.redirect_stdout(sys.stderr):
        from fl.runs.compare import compare

        comparison = compare(
            *options.runs, name=options.name, store=options.store, import_code=options.import_code
        )
    if options.json:
        print_json(dataclasses.asdict(comparison) | {"artifacts": str(comparison.artifacts)})
        for warning in comparison.warnings:
            print(f"warning: {warning}", file=sys.stderr)
    else:
        print(report(comparison))
