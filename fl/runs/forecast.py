"""A sentence on how long a sampler's run will take, from the pace of its own iterations."""

import sys
import time
from collections.abc import Callable

from tqdm import tqdm

from fl.config import Config
from fl.config.references import ARRAYS
from fl.inference import Chunk

MEASURED_SECONDS, MEASURED_CHUNKS = 2.0, 3
"""The least that a pace is measured over."""
WORTH_SAYING, LONG = 30.0, 120.0
"""Seconds left. A long fit is also told of a quicker one."""
WORTH_REVISING = 1.5
"""The factor by which the whole fit's time must change, unless its plan does."""
UNITS = (("second", 1, 55), ("minute", 60, 90), ("hour", 3600, 48), ("day", 86400, float("inf")))
"""Each with its seconds, and the count at which the next takes over."""


def duration(seconds: float) -> str:
    """Rounded, since a pace is good to little more than one figure."""
    unit, count = next((unit, seconds / size) for unit, size, most in UNITS if seconds / size < most)
    rounded = 5 * round(count / 5) if count > 15 else round(2 * count) / 2 if count < 3 else round(count)
    rounded = max(rounded, 1)
    return f"{rounded:,g} {unit}{'s' * (rounded > 1)}"


def _quicker(config: Config) -> str:
    model, file = config.model, config.data.file
    if file not in (None, ARRAYS) and model.kind == "bnn" and model.likelihood in (None, "gaussian"):
        return "a Gaussian process is usually far quicker (--config table-gp)"
    return "fewer --inference.draws are quicker, and a resume can add more"


class Forecast:
    """A callback of `fit`, for a sampler. It writes to standard error, whether a terminal or a log.

    Parameters
    ----------
    config
        The run's resolved config.
    clock
        The time in seconds.
    """

    def __init__(self, config: Config, clock: Callable[[], float] = time.monotonic) -> None:
        self._config, self._clock = config, clock
        self._began = clock()
        self._last: float | None = None
        self._timed: list[tuple[float, int]] = []
        self._total: int | None = None
        self._cause = ""
        self._promised: float | None = None
        self._advised = False

    def __call__(self, chunk: Chunk) -> None:
        now, plan = self._clock(), chunk.plan
        if chunk.reviewed:
            # What follows may be compiled anew, and have another pace.
            if self._total is not None and plan.total > self._total:
                warming = plan.phase.startswith("warm-up")
                self._cause = "Warm-up has given the chains more work" if warming else "More draws are needed"
            self._last, self._timed = None, []
        else:
            self._timed += [] if self._last is None else [(now - self._last, chunk.steps)]
            self._last = now
        self._total = plan.total
        if (pace := self._pace()) is None:
            return
        left = pace * (plan.total - chunk.progress.step)
        if self._is_news(left, whole := now - self._began + left):
            tqdm.write(self._sentence(left, plan.phase), sys.stderr)
            self._promised, self._cause = whole, ""

    def _pace(self) -> float | None:
        """Seconds a step in the later half of this phase, whose longest chunk may hold a compilation."""
        recent = self._timed[-max(len(self._timed) // 2, 10) :]
        kept = sorted(recent)[:-1]
        seconds = sum(each for each, _ in kept)
        if len(kept) < MEASURED_CHUNKS or seconds < MEASURED_SECONDS:
            return None
        return seconds / sum(steps for _, steps in kept)

    def _is_news(self, left: float, whole: float) -> bool:
        if self._promised is None:
            return left >= WORTH_SAYING
        return bool(self._cause) or max(whole / self._promised, self._promised / whole) > WORTH_REVISING

    def _sentence(self, left: float, phase: str) -> str:
        inference = self._config.inference
        text = f"{self._cause}, so" if self._cause else "At its present pace"
        text += f" the fit needs about {duration(left)} more"
        undecided = inference.method == "hmc" and not (inference.effort and inference.rungs)
        if undecided and phase.startswith("warm-up"):
            text += ", or many times that if warm-up finds the posterior hard"
        elif inference.target_ess:
            text += ", or longer if it falls short of --inference.target-ess"
        if left >= LONG and not self._advised:
            text, self._advised = f"{text}; {_quicker(self._config)}", True
        return f"{text}."
