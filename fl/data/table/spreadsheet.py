"""Cells for a CSV file that a spreadsheet may open."""

from fl.data.table.cells import Cell, is_number, label


def as_text(cell: Cell) -> str:
    """The cell, behind an apostrophe if a spreadsheet would run it as a formula."""
    text = cell if isinstance(cell, str) else label(cell)
    formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if formula and not is_number(text) else text
