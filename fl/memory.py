"""Refuse what will not fit, before allocating it."""

import psutil

from fl.errors import InputError

SHARE = 0.8
SMALL = 2**28
"""Bytes that any process which can import JAX has to spare. Asking Dask for the limit takes a second."""
MOST_FLOATS = 1e300


def memory_limit() -> int:
    """The bytes that this process may use: the machine's, or fewer in a container or a SLURM job."""
    from distributed import system

    return system.memory_limit()


def crowding(floats: float) -> float:
    """This many float64 numbers, as a share of what fl lets itself hold: 80% of the memory limit."""
    needed = 8 * min(floats, MOST_FLOATS)
    return needed / (SHARE * (memory_limit() if needed > SMALL else psutil.virtual_memory().total))


def require_memory(floats: float, what: str, remedy: str) -> None:
    """Raise an `InputError` if this many float64 numbers would crowd the memory limit."""
    if crowding(floats) > 1:
        limit = memory_limit()
        holder = "this job is limited to" if limit < psutil.virtual_memory().total else "this machine has"
        raise InputError(
            f"{what} would take about {_in_gib(8 * min(floats, MOST_FLOATS))} of memory, and {holder} "
            f"{_in_gib(limit)}, of which fl uses at most {SHARE:.0%}; {remedy}"
        )


def _in_gib(size: float) -> str:
    gib = size / 2**30
    return f"{gib:,.0f} GiB" if 10 <= gib < 1e9 else f"{gib:.2g} GiB"
