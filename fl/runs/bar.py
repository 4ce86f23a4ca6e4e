"""The line on a terminal that says what a run is doing."""

import sys
from collections.abc import Iterable
from typing import Self

from tqdm import tqdm

from fl.inference import Chunk

STEPS = "{desc:<12}{percentage:4.0f}% |{bar:30}| {n_fmt}/{total_fmt}, {remaining} left"


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


class Bar:
    """It writes to standard error, and only if that is a terminal."""

    def __init__(self, show: bool) -> None:
        self._show = show and is_watched()
        self._line: tqdm | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()

    def tell(self, sentences: Iterable[str]) -> None:
        for sentence in sentences if self._show else ():
            tqdm.write(sentence, sys.stderr)

    def say(self, activity: str) -> None:
        self._replace(desc=activity, bar_format="{desc}…")

    def __call__(self, chunk: Chunk) -> None:
        line, step, plan = self._line, chunk.progress.step, chunk.plan
        if line is not None and line.bar_format == STEPS:
            line.total, line.desc = plan.total, plan.phase
            line.update(step - line.n)
        else:
            # The first chunk includes compilation, so the pace is measured from its end.
            self._replace(desc=plan.phase, bar_format=STEPS, initial=step, total=plan.total, smoothing=0.1)

    def _replace(self, **settings: object) -> None:
        self._clear()
        self._line = tqdm(leave=False, miniters=1, **settings) if self._show else None

    def _clear(self) -> None:
        if self._line is not None:
            self._line.close()
