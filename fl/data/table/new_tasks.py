"""More columns of a run's table, as the targets of new tasks on the same rows and the same split."""

from dataclasses import replace

import numpy as np

from fl.data.dataset import Dataset, Units
from fl.data.table.columns import Column, Reader
from fl.data.table.encoding import encode, encode_like
from fl.data.table.files import read_table
from fl.data.table.grid import Table
from fl.data.table.options import TableOptions
from fl.data.table.roles import describe_target, places
from fl.data.table.wording import shown
from fl.errors import InputError

ARGUMENT = "`downstream.target`"


def read_new_tasks(options: TableOptions, targets: tuple[str, ...], dataset: Dataset) -> Dataset:
    """The data set with these targets in place of its own, without the rows that lack one."""
    source = dataset.source
    assert options.file is not None
    if dataset.image:
        raise InputError(f"{ARGUMENT} names a table's columns, and these are images; leave it out")
    table = _unchanged(read_table(options.file, options), source["sha256"]["file"])
    inputs = [Column.from_json(entry) for entry in source["columns"]]
    # A run of an earlier release has neither entry. Its targets are numbers.
    others = [*map(Column.from_json, source.get("other_columns", ()))] or [*map(Column, dataset.targets)]
    used, train = [*inputs, *others], source.get("train_rows")
    wanted = places(table, targets, ARGUMENT)
    for name in map(table.name, wanted):
        if name in (column.name for column in others):
            raise InputError(
                f"{ARGUMENT} {shown(name)} is not new, as the run is fitted to it; see `data.target`"
            )
        if name in (column.name for column in inputs):
            raise InputError(
                f"{ARGUMENT} {shown(name)} is an input of the run; leave it out with `data.ignore`"
            )
    reader = Reader(table, options, wanted)
    columns = {place: describe_target(reader, place, ARGUMENT) for place in wanted}
    width, held = source["width_without_header"], source["test_rows"]
    if train is None or len(train) != len(dataset.x_train):
        # The run has only the rows that lack nothing, as its release or its method required.
        whole = np.flatnonzero(encode_like(table, options, used, width).complete)
        train = whole if train is None else np.intersect1d(train, whole)
    values = encode(reader, columns).values
    if options.test_file is None:
        y, y_test = values[np.setdiff1d(train, held)], values[held]
    else:
        other = read_table(options.test_file, replace(options, skip_lines=()), skippable=False)
        _unchanged(other, source["sha256"]["test_file"])
        y, y_test = values[train], encode_like(other, options, [*used, *columns.values()], width).values
        y_test = y_test[held, -len(columns) :]
    seen, unseen = (~np.isnan(each).any(axis=1) for each in (y, y_test))
    if not (seen.any() and unseen.any()):
        raise InputError(f"{ARGUMENT} has no value in the run's {'test' if seen.any() else 'training'} rows")
    units = Units.standard(y[seen]) if options.standardize else Units.identity(len(columns))
    return replace(
        dataset,
        x_train=dataset.x_train[seen],
        y_train=units.to_model(y[seen]),
        x_test=dataset.x_test[unseen],
        y_test=units.to_model(y_test[unseen]),
        y_units=units,
        targets=tuple(column.name for column in columns.values()),
        classes=(),
        errors_train=None,
        errors_test=None,
        probe_rows=None,
    )


def _unchanged(table: Table, sha256: str) -> Table:
    if table.sha256 != sha256:
        raise InputError(f"{table.path} has changed since the run; restore it, or start a new run")
    return table
