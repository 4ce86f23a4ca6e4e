"""Run a method in chunks, so that callers can show progress, save it, and stop."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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


def absorbed(method: Method, progress: Progress, state: Any, records: Records, steps: int) -> Progress:
    """The progress after these steps, reviewed if they end a phase."""
    chunks = [*progress.chunks, records] if records else progress.chunks
    after = replace(progress, state=state, step=progress.step + steps, chunks=chunks)
    return method.review(after) if after.step == method.plan(progress).stop else after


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
        reviewed = progress.step + steps == plan.stop
        progress = absorbed(method, progress, state, records, steps)
        plan = method.plan(progress)
        for callback in callbacks:
            callback(Chunk(progress, plan, steps, records, reviewed))
    return progress
