"""From a user's table to training and test rows."""

from dataclasses import replace

import numpy as np

from fl.data.dataset import MAX_PROBES, Dataset, Units
from fl.data.table import cells
from fl.data.table.cells import label
from fl.data.table.checks import refuse_totals, suspicions
from fl.data.table.columns import Reader
from fl.data.table.encoding import Encoded, encode, encode_like
from fl.data.table.files import read_table, refuse_idle_options
from fl.data.table.options import TableOptions
from fl.data.table.roles import choose, describe, places
from fl.data.table.splits import NOUNS, ORDERED, held_out
from fl.data.table.wording import counted, listed, shown
from fl.errors import InputError


def load_rows(options: TableOptions, split: np.random.SeedSequence) -> Dataset:
    assert options.file is not None
    refuse_idle_options([path for path in (options.file, options.test_file) if path is not None], options)
    table = read_table(options.file, options)
    reader, inputs, targets, left_out = choose(table, options)
    columns = [*inputs.values(), *targets.values()]
    width = None if any(table.header) else len(table.present)
    forms = (None, "none", *(column.date_format for column in columns))
    if options.date_format not in forms and options.split not in ORDERED:
        raise InputError(f"`data.date_format` {options.date_format} fits none of the inputs; mend or drop it")

    train = test = encode(reader, inputs | targets)
    train_rows, notes = _usable(train, options)
    notes += left_out
    if options.test_file is None:
        keys = _split_keys(reader, train_rows, options)
        held, how = held_out(keys, options, split)
        train_rows, test_rows = train_rows[~held], train_rows[held]
    else:
        other = read_table(options.test_file, replace(options, skip_lines=()), skippable=False)
        test, how = encode_like(other, options, columns, width), f"from {other.path}"
        test_rows, more = _usable(test, options)
        notes += more

    features = tuple(name for column in inputs.values() for name in column.features)
    names = tuple(column.name for column in targets.values())
    seen, unseen = train.values[train_rows], test.values[test_rows]
    notes += [
        f"Inputs: {', '.join(map(str, columns[: min(len(inputs), 40)]))}"
        + (f" and {len(inputs) - 40} more." if len(inputs) > 40 else "."),
        f"Target{'s' * (len(names) > 1)}: {listed(names)}.",
        f"{counted(len(seen), 'training row')} and {counted(len(unseen), 'test row')} ({how}).",
        *suspicions(seen, unseen, features + names),
    ]
    (x, y), (x_test, y_test) = (np.hsplit(values, [len(features)]) for values in (seen, unseen))
    x_units, y_units = Units.identity(len(features)), Units.identity(len(names))
    if options.standardize:
        x_units, y_units = Units.standard(x), Units.standard(y)
        # Scaling would put a rare category far from all the others.
        indicator = [column.kind == "category" for column in inputs.values() for _ in column.features]
        x_units = replace(x_units, scale=np.where(indicator, 1.0, x_units.scale))
    return Dataset(
        x_train=x_units.to_model(x),
        y_train=y_units.to_model(y),
        x_test=x_units.to_model(x_test),
        y_test=y_units.to_model(y_test),
        probes=x_units.to_model(x_test[:MAX_PROBES]),
        x_units=x_units,
        y_units=y_units,
        inputs=features,
        targets=names,
        notes=tuple(notes),
        source={
            "sha256": {"file": table.sha256, "test_file": None if test is train else test.table.sha256},
            "columns": [column.to_json() for column in inputs.values()],
            "width_without_header": width,
            "test_rows": test_rows.tolist(),
            "test_lines": [test.table.lines[row] for row in test_rows],
        },
    )


def _usable(rows: Encoded, options: TableOptions) -> tuple[np.ndarray, list[str]]:
    """The rows that lack nothing, and notes on how the file was read."""
    table, usable = rows.table, np.flatnonzero(rows.complete)
    if rows.unknown:
        raise InputError(f"{rows.unknown[0]}; mend it, or drop such rows by naming it in `data.missing`")
    numbers = [rows.blocks[place] for place, column in rows.columns.items() if column.kind == "number"]
    refuse_totals(table, np.hstack(numbers), options.categorical)
    if not len(usable):
        raise InputError(
            f"{table.path} has no usable rows: each lacks a value ({rows.gaps()}); "
            "leave the emptiest columns out of `data.inputs`"
        )
    dropped = len(table) - len(usable)
    lost = (
        f"; dropped {dropped} with missing values ({rows.gaps()}), leaving {len(usable)}" if dropped else ""
    )
    return usable, [f"Read {counted(len(table), 'row')} from {table.path}{lost}.", *table.notes]


def _split_keys(reader: Reader, rows: np.ndarray, options: TableOptions) -> np.ndarray:
    """Each row's group or time, or else its place in the file."""
    if options.split_by is None:
        return rows
    table = reader.table
    place = places(table, [options.split_by], "`data.split_by`")[0]
    present = reader.present(place, frozenset() if options.split == "group" else cells.NO_NUMBER)
    noun = NOUNS[options.split].removesuffix("s")
    for row in rows:
        if row not in present:
            raise InputError(f"{table.at(row, place)} gives no {noun}; mend it, or {table.skipping(row)}")
    if options.split == "group":
        return np.array([label(present[row]) for row in rows])
    reader = Reader(table, options, [place])
    if reader.kind(place) == "text":
        raise InputError(
            f"`data.split_by` {shown(table.name(place))} holds no {noun}s; name numbers or dates"
        )
    return reader.encode(place, describe(reader, place))[rows, 0]
