"""Run a method in chunks, so that callers can show progress, save it, and stop."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from fl.inference.method import Method, Plan, Progress, Records

CHUNK_SECONDS = 0.5


class Chunk(NamedTuple):
    """What a callback sees. `progress` is complete: a run resumed from it ends as this one would."""

    progress: Progress
    plan: Plan
    """What comes next."""
    steps: int
    records: Records
    """Of this chunk alone."""
    reviewed: bool
    """The chunk ended a phase."""


Callback = Callable[[Chunk], None]


def run_method(
    method: Method, progress: Progress | None = None, callbacks: Sequence[Callback] = ()
) -> Progress:
    """Advance to the end, from `progress` or the start. A callback stops the run by raising."""
    progress = progress or method.init()
    plan, pace = method.plan(progress), 1
    while progress.step < plan.total:
        steps, began = min(pace, plan.stop - progress.step), time.perf_counter()
        state, records = method.advance(progress, steps)
        pace = max(1, min(8 * pace, int(CHUNK_SECONDS * steps / (time.perf_counter() - began))))
        chunks = [*progress.chunks, records] if records else progress.chunks
        progress = replace(progress, state=state, step=progress.step + steps, chunks=chunks)
        reviewed = progress.step == plan.stop
        if reviewed:
            progress = method.review(progress)
        plan = method.plan(progress)
        for callback in callbacks:
            callback(Chunk(progress, plan, steps, records, reviewed))
    return progress
