"""From a file of any format to a `Table`."""

import hashlib
import io
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from fl.data.table.bundled import bundled_csv
from fl.data.table.cells import is_number, tidy
from fl.data.table.grid import SAMPLE, Grid, Row, Table
from fl.data.table.layout import lay_out
from fl.data.table.options import BUNDLED, ReadingOptions
from fl.data.table.text import read_text
from fl.data.table.wording import listed, shown
from fl.errors import InputError
from fl.memory import require_memory

FLOATS_PER_CELL = 16
"""The memory that a cell takes while it is a Python object."""
BYTES_PER_CELL = 4
UNREAD = (".xls", ".xlsb", ".ods", ".json", ".jsonl", ".pkl", ".pickle", ".mat", ".rds", ".rdata", ".h5")
PACKED = (".gz", ".bz2", ".xz", ".zip", ".zst")


def read_bytes(path: str) -> bytes:
    if path.startswith(BUNDLED):
        return bundled_csv(path)
    file = Path(path).expanduser()
    try:
        _require_room(file.stat().st_size / BYTES_PER_CELL, path)
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None


def read_table(path: str, options: ReadingOptions, skippable: bool = True) -> Table:
    suffix = Path(path).suffix.lower()
    if suffix in UNREAD + PACKED:
        remedy = "unpack it" if suffix in PACKED else "save it as CSV, .xlsx, .parquet or .npz"
        raise InputError(f"{path}: fl does not read {suffix} files; {remedy}")
    if not (content := read_bytes(path)):
        raise InputError(f"{path} is empty")
    if suffix in READERS:
        try:
            grid = READERS[suffix](content, path, options)
        except InputError:
            raise
        except Exception as error:  # Each library has many ways to say that a file is damaged.
            cause = " ".join(str(error).split())[:160]
            raise InputError(f"{path} is not a readable {suffix} file ({cause}); save it again") from None
    else:
        grid = read_text(content, path, options)
    return lay_out(grid, path, hashlib.sha256(content).hexdigest(), options, skippable)


def refuse_idle_options(paths: Sequence[str], options: ReadingOptions) -> None:
    readers = {READERS.get(Path(path).suffix.lower(), read_text) for path in paths}
    if options.sheet is not None and _workbook not in readers:
        raise InputError(f"`data.sheet` needs a workbook, and {paths[0]} is not one; drop the flag")
    if options.separator is not None and read_text not in readers:
        raise InputError(f"`data.separator` needs a text file, and {paths[0]} is not one; drop the flag")


def _require_room(cells: float, path: str) -> None:
    require_memory(cells * FLOATS_PER_CELL, f"reading {path}", "use a sample of its rows")


def _require_unpacked_room(content: bytes, path: str) -> None:
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    _require_room(sum(member.file_size for member in members) / BYTES_PER_CELL, path)


def _rows(records: Iterable[Sequence[object]], options: ReadingOptions) -> list[Row]:
    numbered = enumerate(records, start=1)
    return [Row(line, [*map(tidy, record)]) for line, record in numbered if line not in options.skip_lines]


def _workbook(content: bytes, path: str, options: ReadingOptions) -> Grid:
    import pandas as pd

    _require_unpacked_room(content, path)
    # The warnings concern styles and extensions, never values.
    with warnings.catch_warnings(action="ignore"), pd.ExcelFile(io.BytesIO(content), "openpyxl") as book:
        if options.sheet not in (None, *book.sheet_names):
            raise InputError(f"{path} has no such sheet; give `data.sheet` one of {listed(book.sheet_names)}")
        frames = book.parse(options.sheet and [options.sheet], header=None, dtype=object, na_filter=False)
    # pandas gives NaN only for an error such as #DIV/0!, which must not pass for an empty cell.
    sheets = {title: _rows(frame.fillna("#N/A").to_numpy(), options) for title, frame in frames.items()}
    tables = [t for t, rows in sheets.items() if sum(any(map(is_number, r.cells)) for r in rows[:SAMPLE]) > 1]
    title, *others = tables or [t for t, rows in sheets.items() if rows] or [*sheets][:1]
    if others:
        raise InputError(
            f"{path} has tables on the sheets {listed([title, *others])}; pick one with `data.sheet`"
        )
    return Grid(sheets[title], notes=(f"Read the sheet {shown(title)}.",) * (len(sheets) > 1))


def _parquet(content: bytes, path: str, options: ReadingOptions) -> Grid:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
    _require_room(file.metadata.num_rows * file.metadata.num_columns, path)
    table = file.read(use_threads=False)
    # pandas writes its index last, where it would be taken for the target.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    table = table.select(sorted(range(table.num_columns), key=lambda i: table.column_names[i] not in index))
    names = ["" if name.startswith("__index_level_") else str(tidy(name)) for name in table.column_names]
    return Grid(_rows(zip(*(column.to_pylist() for column in table.columns), strict=True), options), names)


def _npz(content: bytes, path: str, options: ReadingOptions) -> Grid:
    """A vector is a column, and a matrix X is the columns X1, X2, …"""
    _require_unpacked_room(content, path)
    try:
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise InputError(f"{path} holds pickled objects, which fl never loads; save plain arrays") from None
    shapes = listed(f"{name} {array.shape}" for name, array in arrays.items())
    if len({array.shape[:1] for array in arrays.values()}) != 1 or any(
        array.ndim not in (1, 2) or array.dtype.kind not in "biufUMm" for array in arrays.values()
    ):
        raise InputError(f"{path} holds {shapes}; save only real vectors and matrices with one row per case")
    if any("test" in name.lower().split("_") for name in arrays) and any("train" in name for name in arrays):
        raise InputError(f"{path} holds {shapes}; save the test arrays apart, for `data.test_file`")
    names: list[str] = []
    columns, places = [], {}
    for name in sorted(arrays, key=lambda name: name.lower() in ("y", "target", "targets")):
        array = arrays[name]
        plain = {"M": "datetime64[us]", "m": "timedelta64[us]", "b": "int64"}.get(
            array.dtype.kind, array.dtype
        )
        own = np.atleast_2d(array.astype(plain).T).tolist()
        places[name] = list(range(len(names), len(names) + len(own)))
        names += [name] if len(own) == 1 else [f"{name}{i + 1}" for i in range(len(own))]
        columns += own
    return Grid(_rows(zip(*columns, strict=True), options), names, places)


READERS = {".xlsx": _workbook, ".xlsm": _workbook, ".parquet": _parquet, ".pq": _parquet, ".npz": _npz}
