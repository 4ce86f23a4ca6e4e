"""Python's garbage collector, set for a process that belongs to fl. A user's own program is left alone."""

import atexit
import contextlib
import gc
import sys
from collections.abc import Iterator
from functools import cache

THRESHOLDS = 50_000, 10, 2
"""New objects between collections of the youngest, and collections of each generation between the next's."""


@cache
def collect_seldom() -> None:
    """Call it before the libraries are imported.

    They make a million objects that live as long as the process. By default Python searches those for cycles
    a dozen times as they accumulate, and again as it exits, which is a quarter of a closed-form run.
    """
    gc.set_threshold(*THRESHOLDS)
    atexit.register(gc.freeze)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """What the block makes is never searched for cycles, so it should only import."""
    if "jax" in sys.modules or not gc.isenabled():  # The command was called from a program of the user's.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
