"""How far a sweep has got: a bar on a terminal, and an occasional plain line anywhere else."""

import sys
import threading
import time
from typing import Self

from tqdm import tqdm

from fl.runs.bar import is_watched
from fl.studies.reporting.wording import duration

SHORTEST_PAUSE, LONGEST_PAUSE = 15.0, 600.0
"""Seconds between lines. Within these bounds, a pause is a quarter of the time so far."""


class Progress:
    """It writes to standard error. Lines come from a thread, so a long cell does not hold them up."""

    def __init__(self, name: str, total: int, finished: int, show: bool) -> None:
        self.name, self.total, self.show = name, total, show
        self.skipped, self.ran, self.failed = finished, 0, 0
        self._began, self._ended = time.monotonic(), threading.Event()
        self._lines = threading.Thread(target=self._write_lines, daemon=True)

    def __enter__(self) -> Self:
        self._bar = tqdm(
            desc=self.name,
            total=self.total,
            initial=self.skipped,
            unit="cell",
            leave=False,
            smoothing=0.05,
            disable=not (self.show and is_watched()),
        )
        if self.show and not is_watched():
            self._lines.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._lines.is_alive():
            self._lines.join()
        self._bar.close()

    def count(self, place: str, failure: str | None) -> None:
        """A cell has ended."""
        if failure is None:
            self.ran += 1
        else:
            self.failed += 1
            if self.show:
                self._bar.write(f"failed at {place}: {failure}", sys.stderr)
        self._bar.update()

    def line(self, seconds: float) -> str:
        finished = self.skipped + self.ran
        text = f"{self.name}: {finished:,} of {self.total:,} cells finished"
        text += f", {self.failed:,} failed" * bool(self.failed) + f", after {duration(seconds)}"
        left = self.total - finished - self.failed
        return text + (f"; roughly {duration(seconds * left / self.ran)} left." if self.ran and left else ".")

    def _write_lines(self) -> None:
        seconds = 0.0
        while not self._ended.wait(min(max(seconds / 4, SHORTEST_PAUSE), LONGEST_PAUSE)):
            seconds = time.monotonic() - self._began
            print(self.line(seconds), file=sys.stderr, flush=True)
