"""Which rows of a grid are titles, which is the header, and which are data."""

import itertools
from collections import Counter

from fl.data.table.cells import NO_NUMBER, Cell, is_number, label, number, resembles_date
from fl.data.table.grid import Grid, Row, Table, skipping
from fl.data.table.options import ReadingOptions
from fl.data.table.text import SAMPLE
from fl.data.table.wording import counted, listed
from fl.errors import InputError


def lay_out(grid: Grid, path: str, sha256: str, options: ReadingOptions, skippable: bool) -> Table:
    if not grid.rows:
        raise InputError(f"{path} has no rows of data")
    notes = list(grid.notes)
    width = Counter(len(row.cells) for row in reversed(grid.rows)).most_common(1)[0][0]
    if grid.names is not None:
        header, body = grid.names, grid.rows
    else:
        top, start = _find_header(grid, width, path, options.header)
        body = grid.rows[start:]
        if not body:
            raise InputError(f"{path} has no rows of data under line {grid.rows[-1].line}")
        header = [""] * width if top is None else _names(top, body, width, path, options.header)
        if titles := [row.line for row in grid.rows[:start] if row is not top]:
            notes.append(f"Skipped {counted(len(titles), 'line')} above the table ({listed(titles, 5)}).")
        if top is not None and top in grid.comments:
            notes.append(f"Took the columns' names from the comment on line {top.line}.")
        if hidden := [row.line for row in grid.comments if _is_row(row, width) and row is not top]:
            notes.append(
                f"Skipped {counted(len(hidden), 'comment')} shaped like a row (line {listed(hidden, 5)}); "
                "a first cell that starts with # is kept if it is quoted."
            )
    if options.header in ("ignore", "none"):
        header = [""] * width
    if not any(header):
        notes.append(f"No header was read, so the columns are called 1 to {width}.")
    for row in body:
        if len(row.cells) < width or any(cell != "" for cell in row.cells[width:]):
            raise InputError(
                f"{path}, line {row.line}: {counted(len(row.cells), 'field')} where most rows have {width}; "
                f"mend it, {skipping(row.line, skippable)}, or see `data.separator`"
            )
    columns = [[row.cells[column] for row in body] for column in range(width)]
    lines = [row.line for row in body]
    # In a table of one column, an empty line is a row without its value.
    inside = range(max((row.line for row in grid.rows[: -len(body)]), default=0) + 1, lines[-1])
    blanks = [row.line for row in grid.blanks if row.line in inside and max(len(row.cells), 1) >= width]
    return Table(path, sha256, header, columns, lines, blanks, grid.arrays, tuple(notes), skippable)


def _is_value(cell: Cell) -> bool:
    return is_number(cell) or resembles_date(cell)


def _is_word(cell: Cell) -> bool:
    return isinstance(cell, str) and cell != "" and cell.lower() not in NO_NUMBER and not _is_value(cell)


def _is_row(row: Row, width: int) -> bool:
    return len(row.cells) == width and any(map(is_number, row.cells))


def _find_header(grid: Grid, width: int, path: str, mode: str) -> tuple[Row | None, int]:
    """The row of names, if there is one, and the index of the first row of data."""
    rows = grid.rows
    sample = [row.cells for row in rows[:SAMPLE] if len(row.cells) == width]
    valued = [
        column
        for column, cells in enumerate(zip(*sample, strict=True))
        if sum(map(_is_value, cells)) >= max(sum(map(_is_word, cells[1:])), 1)
    ]

    def values(row: Row) -> int:
        return sum(_is_value(row.cells[column]) for column in valued if column < len(row.cells))

    def is_wordy(row: Row) -> bool:
        telling = (
            [row.cells[column] for column in valued] if valued and len(row.cells) == width else row.cells
        )
        return any(map(_is_word, telling))

    def is_title(row: Row) -> bool:
        return width > 1 and row.filled == 1 and _is_word(row.cells[0]) and not values(row)

    titles = sum(1 for _ in itertools.takewhile(is_title, rows[:-1]))
    if mode == "none":
        return None, titles
    data = (i for i, row in enumerate(rows) if len(row.cells) == width and 2 * values(row) > len(valued))
    first = next(data, min(len(rows), SAMPLE))
    above = [i for i in range(titles, first) if is_wordy(rows[i])]
    if mode == "auto":
        above = [i for i in above if not values(rows[i])]
    elif mode == "names" and first < len(rows):
        above = [i for i in above if 2 * rows[i].filled > rows[first].filled] or [first]
    if above:
        # Of rows as wide as the table the fullest is the header, since titles and group names have gaps.
        wide = [i for i in above if len(rows[i].cells) == width]
        best = max(wide, key=lambda i: rows[i].filled) if wide else above[-1]
        return rows[best], best + 1
    # NumPy and gnuplot write the header as a comment.
    for comment in grid.comments:
        if comment.line == rows[titles].line - 1 and len(comment.cells) == width and not values(comment):
            return comment, titles
    if _counts_up(rows[titles].cells) and not any(map(_counts_up, sample[1:][-5:])):
        if mode != "auto":
            return rows[titles], titles + 1
        raise InputError(
            f"{path}, line {rows[titles].line}: {listed(rows[titles].cells, 4)} could be names or data; "
            "say which with `data.header='names'` or `data.header='none'`"
        )
    return None, titles


def _counts_up(cells: list[Cell]) -> bool:
    """Whether the numbers are like 0, 1, 2 or 1990, 2000, 2010, which often name columns."""
    numbers = [value for value in map(number, cells) if value is not None]
    steps = {after - before for before, after in itertools.pairwise(numbers)}
    whole = all(value.is_integer() for value in numbers) and not any("." in str(cell) for cell in cells)
    return whole and len(steps) == 1 and (min(steps) == 1 or (min(steps) > 0 and len(numbers) > 2))


def _names(top: Row, body: list[Row], width: int, path: str, mode: str) -> list[str]:
    names = [label(cell) for cell in top.cells]
    labelled = len(names) == width - 1 and len({row.cells[0] for row in body}) == len(body)
    # R's write.table quotes its row names and gives them no name.
    quoted = all(row.quoted for row in (top, *body))
    if labelled and (mode == "row-names" or (mode == "auto" and quoted)):
        return ["", *names]
    if mode == "row-names":
        raise InputError(
            f"{path} has no unnamed first column of unique labels; drop `data.header='row-names'`"
        )
    unnamed = any(cell != "" for row in body for cell in row.cells[len(names) : width])
    if mode != "ignore" and (unnamed or any(names[width:])):
        row_names = ", or `data.header='row-names'` if the first field only labels the rows"
        raise InputError(
            f"{path}, line {top.line}: {counted(len(top.cells), 'name')} over rows of {width} fields, so the "
            "names cannot be matched to columns; use `data.header='ignore'` and give `data.target` and "
            f"`data.inputs` by number{row_names if labelled else ''}"
        )
    return (names + [""] * width)[:width]
