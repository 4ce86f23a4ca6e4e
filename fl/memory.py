"""Refuse what will not fit, before allocating it."""

import psutil

from fl.errors import InputError


def crowding(floats: float) -> float:
    """This many float64 numbers, as a share of what fl lets itself hold: 80% of the machine's memory."""
    return 8 * floats / (0.8 * psutil.virtual_memory().total)


def require_memory(floats: float, what: str, remedy: str) -> None:
    """Raise an `InputError` if this many float64 numbers would crowd the machine's memory."""
    if crowding(floats) > 1:
        needed, present = 8 * floats, psutil.virtual_memory().total
        raise InputError(
            f"{what} would take about {needed / 2**30:,.0f} GiB of memory, and this machine has "
            f"{present / 2**30:.0f} GiB; {remedy}"
        )
