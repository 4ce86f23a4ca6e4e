"""Refuse what will not fit, before allocating it."""

import psutil

from fl.errors import InputError


def require_memory(floats: float, what: str, remedy: str) -> None:
    """Raise an `InputError` if this many float64 numbers would crowd the machine's memory."""
    needed, present = 8 * floats, psutil.virtual_memory().total
    if needed > 0.8 * present:
        raise InputError(
            f"{what} would take about {needed / 2**30:,.0f} GiB of memory, and this machine has "
            f"{present / 2**30:.0f} GiB; {remedy}"
        )
