"""`fl compare`."""

import contextlib
import dataclasses
import sys
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import tyro

from fl.cli.output import print_json, table
from fl.cli.parsing import OpensRuns, parse
from fl.errors import InputError

if TYPE_CHECKING:
    from fl.runs.comparison import Comparison


@dataclass(frozen=True, kw_only=True)
class Compare(OpensRuns):
    """Measure how far runs on the same data are from a reference run, and log a table and a figure."""

    runs: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="REFERENCE RUN…")]
    """The reference, exact or not, then the runs to compare with it: each an id, a name or `latest`."""
    name: Annotated[str | None, tyro.conf.arg(metavar="NAME", help_behavior_hint="")] = None
    """A name for the comparison's own run."""


def report(comparison: "Comparison") -> str:
    from fl.runs.comparison import FIGURE, KEY, TABLE, distance_table, layer_table

    notes = [KEY, *(f"warning: {warning}" for warning in comparison.warnings)]
    wrapped = (textwrap.fill(note, 110, subsequent_indent="  ", break_on_hyphens=False) for note in notes)
    files = f"Figure: {comparison.artifacts / FIGURE}\nTable:  {comparison.artifacts / TABLE}"
    tables = (table(rows) for rows in (distance_table(comparison), layer_table(comparison)) if rows)
    return "\n\n".join([*tables, "\n".join(wrapped), files])


def _page(comparison: "Comparison", folder: str | None) -> str:
    from fl.runs.links import run_link, served_address
    from fl.runs.store import Store

    store = Store(folder)
    link = run_link(store.client.get_run(comparison.run_id).info.experiment_id, comparison.run_id)
    return f"Page:   {served_address(store)}/{link}" + " (while fl ui runs)" * (not store.server)


def main(args: list[str]) -> None:
    options = parse(Compare, args, "fl compare")
    if len(options.runs) < 2:
        raise InputError("fl compare needs a reference run and at least one other: fl compare REFERENCE RUN…")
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
        print(report(comparison), _page(comparison, options.store), sep="\n")
