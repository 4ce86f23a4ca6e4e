"""A file's rows as the inputs of a trained run."""

import hashlib
from dataclasses import fields, replace
from pathlib import Path

from fl.data.dataset import Dataset
from fl.data.idx import is_idx
from fl.data.table.columns import Column
from fl.data.table.encoding import Encoded, encode_like
from fl.data.table.files import read_bytes, read_table, refuse_idle_options
from fl.data.table.images import read_new_images
from fl.data.table.options import ReadingOptions

HOUSE_STYLE = ("decimal", "date_format", "missing")
"""Options that hold for every file from one source. The others describe a single file."""


def read_new_rows(path: str, dataset: Dataset, trained: ReadingOptions, given: ReadingOptions) -> Encoded:
    """`given` overrides the options that the training file was read with."""
    refuse_idle_options([path], given)
    if is_idx(path):
        return read_new_images(path, dataset)
    source = dataset.source
    same_file = "sha256" in source and has_hash(path, source["sha256"]["file"])
    inherited = {
        option.name: getattr(trained, option.name)
        for option in fields(ReadingOptions)
        if getattr(given, option.name) == option.default and (same_file or option.name in HOUSE_STYLE)
    }
    options = replace(given, **inherited)
    table = read_table(path, options)
    if "columns" not in source:
        # A teacher's inputs are numbers, and a file without a header gives them in order.
        return encode_like(table, options, [Column(name) for name in dataset.inputs], width=0)
    columns = [Column.from_json(entry) for entry in source["columns"]]
    return encode_like(table, options, columns, source["width_without_header"])


def has_hash(path: str, sha256: str | None) -> bool:
    """A pipe is not read, since it could not be read again."""
    file = Path(path).expanduser()
    return file.is_file() and hashlib.sha256(read_bytes(path)).hexdigest() == sha256
