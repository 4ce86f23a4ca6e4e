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


def _device_limit() -> int | None:
    from fl.accelerator import device_memory  # Reading a table does not need JAX.

    return device_memory()


def crowding(floats: float, on_device: bool = False) -> float:
    """This many float64 numbers, as a share of what fl lets itself hold: 80% of the memory limit.

    Those that a compiled program holds are `on_device`, and count against an accelerator if there is one.
    """
    needed = 8 * min(floats, MOST_FLOATS)
    if on_device and (limit := _device_limit()):
        return needed / (SHARE * limit)
    return needed / (SHARE * (memory_limit() if needed > SMALL else psutil.virtual_memory().total))


def require_memory(floats: float, what: str, remedy: str, on_device: bool = False) -> None:
    """Raise an `InputError` if this many float64 numbers would crowd the memory limit."""
    if crowding(floats, on_device) <= 1:
        return
    if on_device and (limit := _device_limit()):
        holder = "the accelerator gives this process"
        remedy += ", or set JAX_PLATFORMS=cpu" * (crowding(floats) <= 1)
    else:
        limit = memory_limit()
        holder = "this job is limited to" if limit < psutil.virtual_memory().total else "this machine has"
    raise InputError(
        f"{what} would take about {_in_gib(8 * min(floats, MOST_FLOATS))} of memory, and {holder} "
        f"{_in_gib(limit)}, of which fl uses at most {SHARE:.0%}; {remedy}"
    )


def _in_gib(size: float) -> str:
    gib = size / 2**30
    return f"{gib:,.0f} GiB" if 10 <= gib < 1e9 else f"{gib:.2g} GiB"
