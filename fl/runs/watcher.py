"""What happens between chunks of a run: the progress bar, curves in MLflow, checkpoints, and the clock."""

import time
from typing import Self

import numpy as np
from tqdm import tqdm

from fl.inference import Chunk, Progress
from fl.runs import checkpoints
from fl.runs.checkpoints import Cost
from fl.runs.signals import Signals
from fl.runs.tracker import Tracker

SAVE_SECONDS = 5.0
SAVE_SHARE = 0.03
"""Saves are spaced so that they take at most this share of the run."""
CURVE_POINTS = 200
TRACE = "trace/"
"""Curves have keys of their own, so that a point on one can never pass for a final metric."""
BAR = "{desc:<12} {percentage:3.0f}% |{bar:30}| {n_fmt}/{total_fmt}, {remaining} left"


class Watcher:
    """A callback of `fit`. Leaving its `with` block saves the last chunk, however the block ends."""

    def __init__(self, tracker: Tracker, signals: Signals, cost: Cost, show: bool) -> None:
        self.tracker, self.signals, self.show = tracker, signals, show
        self.cost, self.step = cost, 0
        self._unsaved: Progress | None = None
        self._points: list[tuple[str, float, int]] = []

    def __enter__(self) -> Self:
        hidden = None if self.show else True  # None hides it unless there is a terminal.
        self._bar = tqdm(desc="compiling", bar_format="{desc}…", leave=False, disable=hidden, smoothing=0.1)
        self._since, self._due = _clocks(), time.monotonic() + SAVE_SECONDS
        return self

    def __exit__(self, *_: object) -> None:
        self._count_time()
        self._bar.close()
        with self.signals.held():
            self._save()

    def __call__(self, chunk: Chunk) -> None:
        with self.signals.held():
            self._count_time()
            self._unsaved = chunk.progress
            self._note_points(chunk)
            self._draw_bar(chunk)
            if chunk.reviewed or time.monotonic() > self._due:
                self._save()
            self._since = _clocks()

    def _count_time(self) -> None:
        """The time spent in this class is no part of a method's cost."""
        self.cost = Cost(*(self.cost + _clocks() - self._since).tolist())
        self._since = _clocks()

    def _note_points(self, chunk: Chunk) -> None:
        """The mean over chains of each scalar record, at about `CURVE_POINTS` steps of the run."""
        steps = np.arange(chunk.progress.step - chunk.steps, chunk.progress.step) + 1
        kept = steps % max(chunk.plan.total // CURVE_POINTS, 1) == 0
        for name, values in chunk.records.items():
            if values.ndim == 2 and values.shape[1] == chunk.steps and not name.startswith("theta/"):
                key = TRACE + name.removeprefix("monitor/")
                with np.errstate(invalid="ignore", over="ignore"):
                    means = values[:, kept].mean(0)
                self._points += [(key, mean, step) for mean, step in zip(means, steps[kept], strict=True)]

    def _draw_bar(self, chunk: Chunk) -> None:
        bar, step = self._bar, chunk.progress.step
        if bar.disable:
            return
        bar.total, bar.desc = chunk.plan.total, chunk.plan.phase
        if bar.bar_format != BAR:
            # The first chunk includes compilation, and says nothing of the pace.
            bar.reset()
            bar.bar_format, bar.initial, bar.n, bar.last_print_n = BAR, step, step, step
        bar.update(step - bar.n)

    def _save(self) -> None:
        if self._unsaved is None:
            return
        began, progress, self._unsaved = time.monotonic(), self._unsaved, None
        checkpoints.save(self.tracker.folder / "checkpoints", progress, self.cost)
        points, self._points = self._points, []
        self.tracker.log_points(points)
        ended = time.monotonic()
        self._due = ended + max(SAVE_SECONDS, (ended - began) / SAVE_SHARE)


def _clocks() -> np.ndarray:
    return np.array([time.process_time(), time.monotonic()])
