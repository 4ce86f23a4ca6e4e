"""Delimited text, read by Python's `csv`."""

import contextlib
import csv
import io
import itertools
from collections.abc import Iterator
from functools import partial

from fl.data.table.cells import SPREADSHEET_ERRORS, is_number, tidy
from fl.data.table.grid import SAMPLE, Grid, Row, usual_width
from fl.data.table.options import ReadingOptions
from fl.errors import InputError

SEPARATORS = {"tab": "\t", ";": ";", "|": "|", ",": ",", "space": " "}
"""Those that are less often part of a value come first, and win a tie."""

Lines = list[tuple[int, str]]


def read_text(content: bytes, path: str, options: ReadingOptions) -> Grid:
    try:
        numbered = list(enumerate(io.StringIO(content.decode("utf-8-sig"), newline=None), start=1))
        if max(options.skip_lines, default=0) > len(numbered):
            raise InputError(
                f"{path} ends at line {len(numbered)}; take later lines out of `data.skip_lines`"
            )
        lines = [(number, line) for number, line in numbered if number not in options.skip_lines]
        name = max([options.separator] if options.separator else SEPARATORS, key=partial(_fit, lines))
        return Grid(list(_rows(lines, SEPARATORS[name])), separator=name)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path} is not UTF-8 text (line {line}); save it as UTF-8 CSV, or as .xlsx"
        ) from None
    except csv.Error as error:
        raise InputError(f"{path}, {error}; mend the quotation marks, or see `data.separator`") from None


def _rows(lines: Lines, separator: str) -> Iterator[Row]:
    def is_comment(line: str) -> bool:
        return line.lstrip(" ").startswith("#") and not line.startswith(SPREADSHEET_ERRORS)

    def spaced(line: str) -> str:
        return line.replace("\t", " ").strip() + "\n" if separator == " " else line

    remaining = iter(lines)
    for number, line in remaining:
        # A quoted cell may run on into the following lines. The quotes of a comment need not pair up.
        first = line.lstrip().lstrip("#").replace('"', "") if is_comment(line) else line
        record = map(spaced, itertools.chain([first], (text for _, text in remaining)))
        try:
            fields = next(csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise csv.Error(f"line {number}: {error}") from None
        yield Row(number, [*map(tidy, fields)], is_comment(line))


def _fit(lines: Lines, name: str) -> tuple[bool, int, int]:
    """Whether a separator gives a table with numbers; how many lines it cuts alike; and how many numbers."""
    rows: list[Row] = []
    with contextlib.suppress(csv.Error):  # The rows before a broken quotation still tell.
        found = (row for row in _rows(lines, SEPARATORS[name]) if row.filled and not row.comment)
        rows.extend(itertools.islice(found, SAMPLE))
    width = usual_width(rows)
    alike = [row for row in rows if len(row.cells) == width > 1]
    numbers = sum(is_number(cell) for row in alike for cell in row.cells)
    # Without numbers, a space is more likely part of a label, and one column is read as CSV.
    return numbers > 0, len(alike) * (numbers > 0 or name != "space"), numbers or name == ","
