"""Delimited text."""

import contextlib
import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from fl.data.table.cells import SPREADSHEET_ERRORS, is_number, tidy
from fl.data.table.grid import Grid, Row
from fl.data.table.options import ReadingOptions
from fl.errors import InputError

SEPARATORS = {"tab": "\t", ";": ";", "|": "|", ",": ",", "space": " "}
"""Those that are less often part of a value come first."""
SAMPLE = 300

Line = tuple[int, str]


def read_text(content: bytes, path: str, options: ReadingOptions) -> Grid:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path} is not UTF-8 text (line {line}); save it as UTF-8 CSV, or as .xlsx, .parquet or .npz"
        ) from None
    numbered = list(enumerate(io.StringIO(text, newline=None), start=1))
    if max(options.skip_lines, default=0) > len(numbered):
        raise InputError(f"{path} ends at line {len(numbered)}; take later lines out of `data.skip_lines`")
    lines = [(number, line) for number, line in numbered if number not in options.skip_lines]
    separator = SEPARATORS[options.separator or _separator(lines)]
    comments: list[Line] = []
    try:
        rows = list(_rows(lines, separator, comments))
    except csv.Error as error:
        raise InputError(f"{path}, {error}; mend the quotation marks, or see `data.separator`") from None
    bare = ((number, line.lstrip().lstrip("#").replace('"', "")) for number, line in comments)
    remarks = [row for line in bare for row in _rows([line], separator, [])]
    return Grid([row for row in rows if row.filled], remarks, [row for row in rows if not row.filled])


def _rows(lines: Iterable[Line], separator: str, comments: list[Line]) -> Iterator[Row]:
    """Comments are set aside unparsed, since their quotes need not pair up."""
    record: list[Line] = []

    def feed() -> Iterator[str]:
        for number, line in lines:
            if not record and line.lstrip(" ").startswith("#") and not line.startswith(SPREADSHEET_ERRORS):
                comments.append((number, line))
                continue
            record.append((number, line))
            yield line.replace("\t", " ").strip() + "\n" if separator == " " else line

    try:
        for fields in csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True):
            (number, line), cells = record[0], [tidy(field) for field in fields]
            record.clear()
            yield Row(number, cells, quoted=line.startswith('"'))
    except csv.Error as error:
        raise csv.Error(f"line {record[0][0]}: {error}") from None


def _separator(lines: list[Line]) -> str:
    """The first separator that cuts most lines into equally many fields; numbers among them count for it."""
    scores = {}
    for name, separator in SEPARATORS.items():
        rows: list[Row] = []
        with contextlib.suppress(csv.Error):  # The rows before a broken quotation still tell.
            rows.extend(itertools.islice((row for row in _rows(lines, separator, []) if row.filled), SAMPLE))
        widths = Counter(len(row.cells) for row in reversed(rows))
        width, count = widths.most_common(1)[0] if rows else (0, 0)
        numbers = any(is_number(cell) for row in rows if len(row.cells) == width for cell in row.cells)
        if width > 1 and (numbers or name != "space"):
            scores[name] = count if numbers else count / 2
    best = max(scores.values(), default=0)
    return next((name for name, score in scores.items() if score >= 0.8 * best), ",")
