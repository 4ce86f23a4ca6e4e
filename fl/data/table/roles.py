"""Which columns are targets and inputs, and of what kind."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from fl.data.table import cells
from fl.data.table.cells import label
from fl.data.table.columns import Column, Reader
from fl.data.table.grid import Table
from fl.data.table.options import TableOptions
from fl.data.table.wording import listed, shown
from fl.errors import InputError

MAX_LEVELS = 30
ROW_LABELS = re.compile(r"(id|index|no\.?|#|row|row[ ._]?names?|.*[ _.]id)", re.IGNORECASE)
PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)?")
NUMBERED_TARGET = re.compile(r"(y|target|output)[ _]?\d+", re.IGNORECASE)

Columns = dict[int, Column]
"""By their place in the table."""


def places(table: Table, names: Sequence[str], flag: str) -> list[int]:
    found = [
        place
        for name in names
        for place in table.arrays.get(name) or [table.find(str(cells.tidy(name)), flag, by_number=True)]
    ]
    if len(set(found)) < len(found):
        raise InputError(f"{flag} names a column twice; name each once")
    return found


def choose(table: Table, options: TableOptions) -> tuple[Reader, Columns, Columns, list[str]]:
    """A reader of the table, its inputs, its targets, and notes on the columns left out."""
    ignored = places(table, options.ignore, "`data.ignore`")
    last = [place for place in table.present if place not in ignored][-1:]
    if len(table.arrays) > 1:
        last = [*table.arrays.values()][-1]
    targets = places(table, options.target, "`data.target`") or last
    named = places(table, options.inputs, "`data.inputs`")
    forced = places(table, options.categorical, "`data.categorical`")
    groups = places(table, [options.split_by or ""], "`data.split_by`") if options.split == "group" else []
    if both := set(named) & set(targets):
        raise InputError(
            f"{shown(table.name(min(both)))} is both an input and the target; "
            "take it out of `data.inputs` or name another `data.target`"
        )
    if not targets or set(ignored) & set(targets):
        raise InputError("`data.ignore` names the target; take it out, or name another `data.target`")
    candidates = named or [place for place in table.present if place not in targets + groups + ignored]
    if stray := set(forced) - set(candidates):
        raise InputError(f"`data.categorical` names {shown(table.name(min(stray)))}, which is not an input")
    reader = Reader(table, options, [place for place in candidates + targets if place not in forced])
    outputs = {place: describe_target(reader, place) for place in targets}
    inputs, notes = {}, []
    for place in candidates:
        reason = None if named or place in forced else _reason_to_leave_out(reader, place, targets)
        if reason:
            notes.append(f"Left out the column {shown(table.name(place))}: {reason}.")
        else:
            inputs[place] = describe(reader, place, place in forced)
            notes += _doubts(reader, place, targets) if not named and inputs[place].kind == "number" else []
    if not inputs:
        raise InputError(
            f"{table.path} has no input beside the target {shown(table.name(targets[0]))}; "
            + " ".join(["name one with `data.inputs`, or see `data.separator`.", *notes])
        )
    for place in (*inputs, *outputs):
        table.find(table.name(place), "its name")
    return reader, inputs, outputs, notes


def describe(reader: Reader, place: int, categorical: bool = False) -> Column:
    table, name, kind = reader.table, reader.table.name(place), reader.kind(place)
    present = reader.present(place, frozenset() if categorical else cells.MISSING)
    levels = tuple(sorted({*map(label, present.values())})) if categorical or kind == "text" else ()
    if not (levels if categorical else kind != "empty"):
        raise InputError(f"{table.path} has no usable rows: {shown(name)} has no values; see `data.inputs`")
    if categorical:
        return Column(name, "category", levels=levels)
    if kind == "date":
        return Column(name, "date", reader.date_format(place))
    as_categories = f"`data.categorical` {shlex.quote(listed([name]))}"
    if kind == "number":
        for row, cell in reader.present(place).items():
            if reader.number(cell) is None:
                hint = f"; for categories, say {as_categories}; to drop the column, see `data.inputs`"
                raise InputError(f"{reader.not_a_number(row, place)}{'' if cells.is_number(cell) else hint}")
        return Column(name)
    if len(levels) > MAX_LEVELS or _are_identifiers(reader, place):
        raise InputError(
            f"{table.path}: the column {shown(name)} has {len(levels)} different texts in {len(table)} rows; "
            f"leave it out of `data.inputs`, or give each a column of its own with {as_categories}"
        )
    spellings: dict[str, str] = {}
    counts = Counter(present.values())
    for row, cell in sorted(present.items(), key=lambda entry: -counts[entry[1]]):
        visible = unicodedata.normalize("NFKC", "".join(filter(str.isprintable, label(cell))))
        if (first := spellings.setdefault(visible.casefold().rstrip("."), label(cell))) != label(cell):
            raise InputError(
                f"{table.at(row, place)} looks like another spelling of {shown(first)}; "
                f"mend it, or keep the two apart with {as_categories}"
            )
    return Column(name, "category", levels=levels)


def describe_target(reader: Reader, place: int, flag: str = "`data.target`") -> Column:
    table, values = reader.table, list(reader.present(place).values())
    name = shown(table.name(place))
    if not values:
        raise InputError(f"{table.path} has no usable rows: the target {name} is empty; see {flag}")
    if reader.kind(place) != "number" and not all(map(cells.is_number, values)):
        numeric = listed(table.name(i) for i in table.present if reader.kind(i) == "number")
        raise InputError(
            f"{table.path}: the target {name} holds the likes of {shown(values[-1])}, not numbers; "
            + (f"give {flag} one of {numeric}" if numeric else "no column has any, so see `data.separator`")
        )
    return Column(table.name(place))


def _is_like_target(table: Table, place: int, targets: list[int]) -> bool:
    """As Y1 is like Y2. Only such columns that end the table together are taken for targets."""
    own, target = (NUMBERED_TARGET.fullmatch(table.name(i)) for i in (place, targets[0]))
    return bool(own and target and own[1] == target[1])


def _reason_to_leave_out(reader: Reader, place: int, targets: list[int]) -> str | None:
    table, kind, values = reader.table, reader.kind(place), reader.present(place).values()
    if kind == "empty":
        return "it has no values"
    if all(_is_like_target(table, i, targets) for i in table.present if i >= min(place, *targets)):
        return "it looks like another target (name it in `data.target` or `data.inputs` to use it)"
    name = table.header[place]
    index = PANDAS_INDEX.fullmatch(name) or (place == table.present[0] and not name and any(table.header))
    labels = index or (ROW_LABELS.fullmatch(name) and len(set(values)) == len(table))
    if labels and kind == "number" and all(label(cell).isdecimal() for cell in values):
        return "it only labels the rows (name it in `data.inputs` to use it)"
    if kind == "text" and _are_identifiers(reader, place):
        return "most of its texts occur only once (see `data.categorical` and `data.date_format`)"
    return None


def _doubts(reader: Reader, place: int, targets: list[int]) -> Iterator[str]:
    name, values = shown(reader.table.name(place)), reader.present(place).values()
    if _is_like_target(reader.table, place, targets):
        yield f"The column {name} is an input; if it is another target, name it in `data.ignore`."
    if not reader.options.date_format and all(cells.year(cell, "%Y%m") for cell in values):
        yield f"The column {name} is read as numbers; for years and months, say `data.date_format` %Y%m."


def _are_identifiers(reader: Reader, place: int) -> bool:
    values = reader.present(place).values()
    return len(set(values)) == len(values) > 3 or len(set(values)) > max(len(values) / 2, 10)
