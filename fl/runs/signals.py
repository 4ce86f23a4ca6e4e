"""Ctrl-C and SIGTERM, as one exception that can be held back while something is being saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Self


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.signal = number


class Signals:
    """Inside `with`, the two signals raise `Interrupted`, unless the program has its own use for them."""

    def __init__(self) -> None:
        self._caught: int | None = None
        self._holding = False

    def __enter__(self) -> Self:
        defaults = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
        ours = threading.current_thread() is threading.main_thread()
        free = [
            number for number, handler in defaults.items() if ours and signal.getsignal(number) == handler
        ]
        self._previous = {number: signal.signal(number, self._catch) for number in free}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Let the block finish first.

        This also raises again for a signal whose exception was lost, as it is if it arrives during one of
        the garbage collector's callbacks.
        """
        self._holding = True
        try:
            yield
        finally:
            self._holding = False
        if self._caught is not None:
            raise Interrupted(self._caught)

    def _catch(self, number: int, _: object) -> None:
        self._caught = number
        if not self._holding:
            raise Interrupted(number)
