"""Which rows of a grid are titles, which is the header, and which are data."""

import itertools

from fl.data.table.cells import NO_NUMBER, Cell, is_number, label, resembles_date
from fl.data.table.grid import SAMPLE, Grid, Row, Table, skipping, usual_width
from fl.data.table.options import ReadingOptions
from fl.data.table.wording import counted, listed
from fl.errors import InputError


def lay_out(grid: Grid, path: str, sha256: str, options: ReadingOptions, skippable: bool) -> Table:
    rows = [row for row in grid.rows if row.filled and not row.comment]
    comments, width = [row for row in grid.rows if row.comment], usual_width(rows)
    top, start = (None, 0) if grid.names or not rows else _find_header(rows, comments, path, options.header)
    if not (body := rows[start:]):
        raise InputError(f"{path} has no rows of data")
    header = [""] * width
    if options.header not in ("ignore", "none"):
        header = grid.names or (_names(top, body, width, path, options.header) if top else header)
    for row in body:
        if len(row.cells) < width or any(cell != "" for cell in row.cells[width:]):
            raise InputError(
                f"{path}, line {row.line}: {counted(len(row.cells), 'field')} where most rows have {width}, "
                f"with the separator {grid.separator!r}; mend it, {skipping(row.line, skippable)}, or give "
                "another `data.separator`"
            )
    notes = list(grid.notes)
    if titles := [row.line for row in rows[:start] if row is not top]:
        notes.append(f"Skipped {counted(len(titles), 'line')} above the table ({listed(titles, 5)}).")
    if top and top.comment:
        notes.append(f"Took the columns' names from the comment on line {top.line}.")
    if hidden := [row.line for row in comments if len(row.cells) == width and any(map(is_number, row.cells))]:
        notes.append(
            f"Skipped {counted(len(hidden), 'comment')} shaped like a row (line {listed(hidden, 5)}); "
            "a first cell that starts with # is kept if it is quoted."
        )
    if not any(header):
        notes.append(f"No header was read, so the columns are called 1 to {width}.")
    columns = [[row.cells[column] for row in body] for column in range(width)]
    # In a table of one column, an empty line is a row without its value.
    inside = range(rows[start - 1].line if start else 0, body[-1].line)
    empty = (row for row in grid.rows if not (row.filled or row.comment) and row.line in inside)
    blanks = [row.line for row in empty if max(len(row.cells), 1) >= width]
    lines = [row.line for row in body]
    return Table(path, sha256, header, columns, lines, blanks, grid.arrays, tuple(notes), skippable)


def _is_value(cell: Cell) -> bool:
    return is_number(cell) or resembles_date(cell)


def _is_word(cell: Cell) -> bool:
    return isinstance(cell, str) and cell != "" and cell.lower() not in NO_NUMBER and not _is_value(cell)


def _find_header(rows: list[Row], comments: list[Row], path: str, mode: str) -> tuple[Row | None, int]:
    """The row of names, if there is one, and the index of the first row of data.

    The header is the fullest row of words above the first row that has values in most columns of values.
    """
    width = usual_width(rows)
    columns = enumerate(zip(*(row.cells for row in rows[:SAMPLE] if len(row.cells) == width), strict=True))
    valued = [
        i for i, cells in columns if sum(map(_is_value, cells)) >= max(sum(map(_is_word, cells[1:])), 1)
    ]

    def values(row: Row) -> int:
        return sum(_is_value(row.cells[i]) for i in valued if i < len(row.cells))

    def has_words(row: Row) -> bool:
        return any(_is_word(row.cells[i]) for i in valued if i < len(row.cells)) or not valued

    def is_title(row: Row) -> bool:
        return width > 1 and row.filled == 1 and _is_word(row.cells[0])

    start = next((i for i, row in enumerate(rows) if not is_title(row)), len(rows) - 1)
    if mode == "none":
        return None, start
    data = (i for i, row in enumerate(rows) if len(row.cells) == width and 2 * values(row) > len(valued))
    first = next(data, min(len(rows), SAMPLE))
    above = [i for i in range(start, first) if len(rows[i].cells) != width or has_words(rows[i])]
    if mode == "auto":
        above = [i for i in above if not values(rows[i]) and any(map(_is_word, rows[i].cells))]
    elif mode == "names" and first < len(rows):
        above = [i for i in above if 2 * rows[i].filled > rows[first].filled] or [first]
    if above:
        best = max(above, key=lambda i: (len(rows[i].cells) == width, rows[i].filled))
        return rows[best], best + 1
    # NumPy and gnuplot write the header as a comment.
    for comment in comments:
        if comment.line == rows[start].line - 1 and len(comment.cells) == width and not values(comment):
            return comment, start
    if _counts_up(rows[start]) and not any(map(_counts_up, rows[start + 1 :][-5:])):
        if mode != "auto":
            return rows[start], start + 1
        raise InputError(
            f"{path}, line {rows[start].line}: {listed(rows[start].cells, 4)} could be names or data; "
            "say which with `data.header='names'` or `data.header='none'`"
        )
    return None, start


def _counts_up(row: Row) -> bool:
    """Whether the numbers are like 0, 1, 2 or 1990, 2000, 2010, which often name columns."""
    texts = [str(cell) for cell in row.cells if is_number(cell)]
    whole = [*map(int, texts)] if all(text.isdecimal() and len(text) < 20 for text in texts) else []
    steps = {after - before for before, after in itertools.pairwise(whole)}
    return len(steps) == 1 and min(steps) > 0 and (min(steps) == 1 or len(whole) > 2)


def _names(top: Row, body: list[Row], width: int, path: str, mode: str) -> list[str]:
    names = [label(cell) for cell in top.cells]
    labelled = len(names) == width - 1 and len({row.cells[0] for row in body}) == len(body)
    if mode == "row-names":
        if labelled:
            return ["", *names]
        raise InputError(
            f"{path} has no unnamed first column of unique labels; drop `data.header='row-names'`"
        )
    if any(names[width:]) or any(cell != "" for row in body for cell in row.cells[len(names) : width]):
        row_names = ", or `data.header='row-names'` if the first field only labels the rows" * labelled
        raise InputError(
            f"{path}, line {top.line}: {counted(len(names), 'name')} over rows of {width} fields; check "
            f"`data.separator`, or use `data.header='ignore'` and give the columns by number{row_names}"
        )
    return (names + [""] * width)[:width]
