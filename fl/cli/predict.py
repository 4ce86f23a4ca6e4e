"""`fl predict`."""

import contextlib
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import tyro

import fl
from fl.cli.output import print_json
from fl.cli.parsing import OpensRuns, parse
from fl.data.table.cells import Cell
from fl.data.table.encoding import Encoded
from fl.data.table.new_rows import read_new_rows
from fl.data.table.options import ReadingOptions
from fl.data.table.spreadsheet import to_csv
from fl.data.table.wording import counted
from fl.errors import InputError, NumericalError

if TYPE_CHECKING:
    from fl.runs.result import Result

BLOCK = 512
"""Rows per prediction. A large one is thinned, and a row's result must not depend on the file's size."""
WITHOUT_ERRORS = "sd_y, lower and upper leave out the known errors of these rows, which add in quadrature."


@dataclass(frozen=True, kw_only=True)
class Predict(OpensRuns):
    """Write a table's rows again as CSV, with a run's mean, sds and interval, or its class probabilities."""

    run: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """A run's id or name, or `latest`."""
    file: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="FILE")]
    """The new rows. Columns are matched by name, and any others are carried along."""
    output: Annotated[str | None, tyro.conf.arg(metavar="FILE.csv", help_behavior_hint="")] = None
    """Where to write; standard output unless given."""
    level: float = 0.95
    """The probability of the central interval from `lower` to `upper`."""
    data: ReadingOptions = field(default_factory=ReadingOptions)


def main(args: list[str]) -> None:
    options = parse(Predict, args, "fl predict")
    if not 0 < options.level < 1:
        raise InputError(f"--level {options.level} is not a probability; give one such as 0.95")
    _check_output(options.output, options.file)
    with contextlib.redirect_stdout(sys.stderr):
        result = fl.load(options.run, store=options.store, import_code=options.import_code)
    _check_output(options.output, result.config.data.file, result.config.data.test_file)
    rows = read_new_rows(options.file, result.dataset, result.config.data, options.data)
    warnings = [*_unpredicted(rows), *result.warnings]
    table = rows.table
    lines = sorted(table.lines + table.blanks)

    def aligned(cells: list[Cell], at: list[int]) -> list[Cell]:
        by_line = dict(zip(at, cells, strict=True))
        return [by_line.get(line, "") for line in lines]

    usable = np.compress(rows.complete, table.lines).tolist()
    predicted = _predict(result, rows.values[rows.complete], options.level)
    columns = {name: aligned(values, usable) for name, values in predicted.items()}
    carried = [
        (
            f"input:{name}" if (name := table.name(i)) in columns else name,
            aligned(table.columns[i], table.lines),
        )
        for i in table.present
    ]
    content = to_csv([*carried, *columns.items()])
    if options.output is not None:
        _write(Path(options.output).expanduser(), content)
    written = [f"Wrote {counted(len(lines), 'row')} to {options.output}."] if options.output else []
    notes = [*table.notes, *[WITHOUT_ERRORS] * (result.dataset.errors_train is not None)]
    for message in (*notes, *written, *(f"warning: {warning}" for warning in warnings)):
        print(message, file=sys.stderr)
    if options.json:
        numbers = {
            name: [None if v in ("", np.inf) else v for v in values] for name, values in columns.items()
        }
        about = {"run_id": result.run_id, "output": options.output, "level": options.level}
        print_json({**about, "lines": lines, "predictions": numbers, "warnings": warnings})
    elif options.output is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)


def _predict(result: "Result", x: np.ndarray, level: float) -> dict[str, list[Cell]]:
    """The columns of `predictions.csv`, and the quantiles of the predictive mixture."""
    from fl.runs.columns import LABEL, prediction_columns

    blocks = [
        prediction_columns(result.predict(x[start : start + BLOCK]), result.dataset, level)
        for start in range(0, len(x), BLOCK)
    ]
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    # Student's noise has no sd if its tail is 2 or less.
    numbers = (values for name, values in columns.items() if name.split(":")[0] not in (LABEL, "sd_y"))
    if not all(np.isfinite(values).all() for values in numbers):
        raise NumericalError("a prediction is not finite; check that the inputs are in the training units")
    return {name: column.tolist() for name, column in columns.items()}


def _unpredicted(rows: Encoded) -> list[str]:
    if rows.complete.all():
        return []
    causes = [f"missing or unknown values: {rows.gaps()}", *rows.unknown]
    if not rows.complete.any():
        raise InputError(f"{rows.table.path} has no usable rows ({'; '.join(causes)})")
    return [f"No prediction for {counted(int((~rows.complete).sum()), 'row')} ({'; '.join(causes)})."]


def _check_output(output: str | None, *kept: str | None) -> None:
    if output is None:
        return
    path = Path(output).expanduser()
    for other in (Path(name).expanduser() for name in kept if name):
        if path.exists() and other.exists() and path.samefile(other):
            raise InputError(f"--output would overwrite the data in {other}; name another file")
    if path.suffix.lower() != ".csv":
        raise InputError(f"--output {output}: predictions are CSV, so name a file that ends in .csv")
    if not path.parent.is_dir():
        raise InputError(f"--output {output}: there is no folder {path.parent}; create it first")


def _write(path: Path, content: bytes) -> None:
    """An older file is replaced only by a whole new one."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; give another --output") from None
