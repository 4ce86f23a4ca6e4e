"""The tables at the top of a report, from the verdicts that name one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Row = Mapping[str, Any]


class Table(NamedTuple):
    title: str
    study: Row
    claims: list[str]
    columns: list[Any]
    rows: dict[Any, list[list[Row | None]]]
    """By row, column and claim: the verdict, if there is one."""


def _table(title: str, study: Row, verdicts: list[Row]) -> Table:
    cells = {(*verdict["labels"].values(), verdict["claim"]): verdict for verdict in verdicts}
    rows, columns, claims = (list(dict.fromkeys(keys)) for keys in zip(*cells, strict=True))
    grid = {
        row: [[cells.get((row, column, claim)) for claim in claims] for column in columns] for row in rows
    }
    return Table(title, study, claims, columns, grid)


def tables(studies: Sequence[Row]) -> list[Table]:
    found = []
    for study in studies:
        named = defaultdict(list)
        for verdict in (verdict for verdict in study["verdicts"] if verdict["table"]):
            named[verdict["table"]].append(verdict)
        found += [_table(title, study, verdicts) for title, verdicts in named.items()]
    return found


def ranked_groups(standing: Row) -> list[list[Row]]:
    """The other levels: those not shown to be worse, those that are worse, and those with no verdict."""
    groups: list[list[Row]] = [[], [], []]
    for other in standing["others"]:
        groups[2 if other["withheld"] else other["verdict"] == "supported"].append(other)
    return groups
