"""How messages quote a table."""

from collections.abc import Iterable

from fl.data.table.cells import Cell, label


def shown(cell: Cell) -> str:
    """The cell as a message quotes it: short, and with control characters spelled out."""
    text = cell if isinstance(cell, str) else label(cell)
    return repr(text if len(text) <= 40 else text[:39] + "…")


def listed(items: Iterable[object], most: int = 20) -> str:
    texts = [text if text.isprintable() and len(text) <= 60 else shown(text) for text in map(str, items)]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
