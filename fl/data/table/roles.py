"""Which columns are targets and inputs, and of what kind."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence

from fl.data.table import cells
from fl.data.table.cells import Cell, label
from fl.data.table.columns import Column, Reader, likeness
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
    if not inputs:
        raise InputError(
            f"{table.path} has no input beside the target {shown(table.name(targets[0]))}; "
            + " ".join(["name one with `data.inputs`, or see `data.separator`.", *notes])
        )
    for place in (*inputs, *outputs):
        table.find(table.name(place), "its name")
    return reader, inputs, outputs, notes


def describe(reader: Reader, place: int, categorical: bool = False) -> Column:
    table, name = reader.table, reader.table.name(place)
    if categorical:
        return Column(name, "category", levels=_levels(reader, place, frozenset()))
    present = reader.present(place)
    if not present:
        raise InputError(f"{table.path} has no usable rows: {shown(name)} has no values; see `data.inputs`")
    if _holds_dates(reader, place):
        return Column(name, "date", reader.date_format(place))
    as_categories = f"`data.categorical` {shlex.quote(listed([name]))}"
    if _mostly(cells.resembles_number, list(present.values())):
        for row, cell in present.items():
            if reader.number(cell) is None:
                hint = f"; for categories, say {as_categories}; to drop the column, see `data.inputs`"
                raise InputError(f"{reader.not_a_number(row, place)}{'' if cells.is_number(cell) else hint}")
        return Column(name)
    levels = _levels(reader, place, cells.MISSING)
    if len(levels) > MAX_LEVELS or _are_identifiers(list(present.values())):
        raise InputError(
            f"{table.path}: the column {shown(name)} has {len(levels)} different texts in {len(table)} rows; "
            f"leave it out of `data.inputs`, or give each a column of its own with {as_categories}"
        )
    spellings: dict[str, str] = {}
    counts = Counter(present.values())
    for row, cell in sorted(present.items(), key=lambda entry: -counts[entry[1]]):
        if (first := spellings.setdefault(likeness(label(cell)), label(cell))) != label(cell):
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
    if not _mostly(cells.resembles_number, values):
        raise InputError(
            f"{table.path}: the target {name} holds the likes of {shown(values[-1])}, not numbers; "
            f"give {flag} one of {listed(map(table.name, table.present))}"
        )
    return Column(table.name(place))


def _reason_to_leave_out(reader: Reader, place: int, targets: list[int]) -> str | None:
    table, values = reader.table, list(reader.present(place).values())
    if not values:
        return "it has no values"
    own, target = (NUMBERED_TARGET.fullmatch(table.name(i)) for i in (place, targets[0]))
    if own and target and own[1] == target[1]:
        return "it looks like another target (name it in `data.target` or `data.inputs` to use it)"
    if _holds_dates(reader, place):
        return None
    name = table.header[place]
    index = PANDAS_INDEX.fullmatch(name) or (place == table.present[0] and not name and any(table.header))
    labels = index or (ROW_LABELS.fullmatch(name) and len(set(values)) == len(table))
    if labels and all(label(cell).isdecimal() for cell in values):
        return "it only labels the rows (name it in `data.inputs` to use it)"
    if not _mostly(cells.resembles_number, values) and _are_identifiers(values):
        return "most of its texts occur only once (see `data.categorical` and `data.date_format`)"
    return None


def _holds_dates(reader: Reader, place: int) -> bool:
    values, given = list(reader.present(place).values()), reader.options.date_format
    forms = () if given == "none" else (*filter(None, [given]), *cells.DIGIT_FORMATS)
    return _mostly(cells.resembles_date, values) or any(
        _mostly(lambda cell, form=form: cells.year(cell, form) is not None, values, 0.9) for form in forms
    )


def _mostly(test: Callable[..., bool], values: list[Cell], share: float = 0.5) -> bool:
    """Whether the test holds for this share of the cells, or of the different cells, in an even sample."""
    samples = {tuple(some[:: len(some) // 100 + 1]) for some in (values, list(dict.fromkeys(values)))}
    return any(sum(map(test, sample)) >= share * len(sample) for sample in samples)


def _are_identifiers(values: list[Cell]) -> bool:
    different = len(set(values))
    return different == len(values) > 3 or different > max(len(values) / 2, 10)


def _levels(reader: Reader, place: int, markers: frozenset[str]) -> tuple[str, ...]:
    levels = tuple(sorted({label(cell) for cell in reader.present(place, markers).values()}))
    if not levels:
        raise InputError(
            f"{reader.table.path} has no usable rows: {shown(reader.table.name(place))} is empty"
        )
    return levels
