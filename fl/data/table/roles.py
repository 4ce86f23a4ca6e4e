"""Which columns are targets and inputs, and of what kind."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fl.data.labels import MOST_STRAYS, in_order, seem_identifiers
from fl.data.table import cells
from fl.data.table.cells import Cell, label
from fl.data.table.columns import Column, Reader
from fl.data.table.grid import Table
from fl.data.table.options import TableOptions
from fl.data.table.wording import counted, listed, shown
from fl.errors import InputError

MAX_LEVELS = 30
FEW_CLASSES = 5
ROW_LABELS = re.compile(r"(id|index|no\.?|#|row|row[ ._]?names?|.*[ _.]id)", re.IGNORECASE)
PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)?")
NUMBERED_TARGET = re.compile(r"(y|target|output)[ _]?\d+", re.IGNORECASE)

Columns = dict[int, Column]
"""By their place in the table."""


class Roles(NamedTuple):
    reader: Reader
    inputs: Columns
    targets: Columns
    errors: Columns
    notes: list[str]
    """On the columns that were left out."""


def places(table: Table, names: Sequence[str], flag: str) -> list[int]:
    found = [
        place
        for name in names
        for place in table.arrays.get(name) or [table.find(str(cells.tidy(name)), flag, by_number=True)]
    ]
    if len(set(found)) < len(found):
        raise InputError(f"{flag} names a column twice; name each once")
    return found


def choose(table: Table, options: TableOptions, classify: bool = False) -> Roles:
    """A single target of text is read as classes, and so is one of numbers if asked to `classify`."""
    errors = places(table, options.errors or (), "`data.errors`")
    ignored = places(table, options.ignore, "`data.ignore`")
    last = [place for place in table.present if place not in ignored + errors][-1:]
    if len(table.arrays) > 1:
        last = next((own for own in reversed([*table.arrays.values()]) if not set(own) & set(errors)), [])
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
    _check_errors(table, errors, targets, named)
    others = targets + groups + ignored + errors
    candidates = named or [place for place in table.present if place not in others]
    if stray := set(forced) - set(candidates):
        raise InputError(f"`data.categorical` names {shown(table.name(min(stray)))}, which is not an input")
    reader = Reader(table, options, [place for place in candidates + targets + errors if place not in forced])
    if len(targets) == 1 and _holds_classes(reader, targets[0], classify):
        outputs = {targets[0]: _describe_classes(reader, targets[0], options)}
    else:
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
    for place in (*inputs, *outputs, *errors):
        table.find(table.name(place), "its name")
    return Roles(reader, inputs, outputs, {place: Column(table.name(place)) for place in errors}, notes)


def _check_errors(table: Table, errors: list[int], targets: list[int], inputs: list[int]) -> None:
    if both := set(errors) & {*targets, *inputs}:
        role = "a target" if min(both) in targets else "an input"
        raise InputError(
            f"`data.errors` names {shown(table.name(min(both)))}, which is also {role}; give it one role"
        )
    if len(errors) not in (0, 1, len(targets)):
        raise InputError(
            f"`data.errors` names {len(errors)} columns for {counted(len(targets), 'target')}; name one for "
            "each of `data.target`, in the same order, or one for them all"
        )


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
    _refuse_misspellings(table, place, present, as_categories)
    return Column(name, "category", levels=levels)


def _refuse_misspellings(table: Table, place: int, present: Mapping[int, Cell], remedy: str) -> None:
    spellings: dict[str, str] = {}
    counts = Counter(present.values())
    for row, cell in sorted(present.items(), key=lambda entry: -counts[entry[1]]):
        visible = unicodedata.normalize("NFKC", "".join(filter(str.isprintable, label(cell))))
        if (first := spellings.setdefault(visible.casefold().rstrip("."), label(cell))) != label(cell):
            raise InputError(
                f"{table.at(row, place)} looks like another spelling of {shown(first)}; "
                f"mend it, or keep the two apart with {remedy}"
            )


def _holds_classes(reader: Reader, place: int, asked: bool) -> bool:
    """Numbers with a stray word among them are not classes, even if classes are asked for."""
    if (kind := reader.kind(place)) != "number":
        return kind == "text"
    values = list(reader.present(place).values())
    words = sum(not cells.is_number(cell) for cell in values)
    if asked:
        return not 0 < words <= MOST_STRAYS
    # The likes of 1st and 2nd, or <=50K and >50K, only resemble numbers.
    return words == len(values) and len(set(values)) <= min(FEW_CLASSES, len(values) / 4)


def _describe_classes(reader: Reader, place: int, options: TableOptions) -> Column:
    table, present = reader.table, reader.labels(place)
    name, levels = table.name(place), in_order(present.values())
    if options.classes:
        return Column(name, "class", levels=levels)
    fractions = len(levels) > MAX_LEVELS and any((reader.number(level) or 0) % 1 for level in levels)
    if fractions or len(levels) == len(present) > 1 or seem_identifiers(present.values()):
        found = (
            f"{table.path}: the target {shown(name)} has {len(levels)} different values in {len(present)} "
            f"rows, such as {shown(present[max(present)])}, which is too many for classes"
        )
        if reader.kind(place) == "number":
            raise InputError(f"{found}; use a likelihood for regression, or name another `data.target`")
        raise InputError(
            f"{found}: they look like identifiers, and are not numbers; {_numeric(reader, '`data.target`')}"
        )
    _refuse_misspellings(table, place, present, "a list of all the classes in `data.classes`")
    return Column(name, "class", levels=levels)


def describe_target(reader: Reader, place: int, flag: str = "`data.target`") -> Column:
    table, values = reader.table, list(reader.present(place).values())
    name = shown(table.name(place))
    if not values:
        raise InputError(f"{table.path} has no usable rows: the target {name} is empty; see {flag}")
    if reader.kind(place) != "number" and not all(map(cells.is_number, values)):
        alone = "name it alone to classify it, or " * (
            flag == "`data.target`" and reader.kind(place) == "text"
        )
        raise InputError(
            f"{table.path}: the target {name} holds the likes of {shown(values[-1])}, not numbers; "
            + alone
            + _numeric(reader, flag)
        )
    return Column(table.name(place))


def _numeric(reader: Reader, flag: str) -> str:
    """The remedy for a target that holds no numbers."""
    names = listed(reader.table.name(i) for i in reader.table.present if reader.kind(i) == "number")
    return f"give {flag} one of {names}" if names else "no column has any, so see `data.separator`"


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
    return seem_identifiers(reader.present(place).values())
