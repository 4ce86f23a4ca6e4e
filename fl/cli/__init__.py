"""The `fl` command. The command named `a` is `main(args)` in `fl/cli/a.py`."""

import importlib
import io
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from fl.errors import CodeError, InputError
from fl.runs.interpreter import collect_seldom

COMMANDS = {
    "train": "fit a model, and log the run",
    "predict": "predict the rows of a table with a run",
    "compare": "measure how far runs are from a reference run",
    "calibrate": "check a method on problems whose answer is known",
    "sweep": "run a grid of fits, and test hypotheses on it",
    "figures": "draw the figures of a stored fit, such as a sweep's cell",
    "report": "write the store's sweeps as one page",
    "ui": "browse the runs in MLflow",
}


def main(argv: Sequence[str] | None = None) -> None:
    command, *args = (sys.argv[1:] if argv is None else argv) or ["--help"]
    collect_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if command in ("-h", "--help"):
            print(_usage())
        elif command in COMMANDS:
            importlib.import_module(f"fl.cli.{command}").main(args)
        else:
            raise InputError(f"there is no command {command!r}; use {', '.join(COMMANDS)}")
    except InputError as error:
        # An error in the user's own code is about that code's arguments, and may leave a run to continue.
        own = isinstance(error, CodeError)
        parts = [str(error).rstrip("."), *getattr(error, "__notes__", ())] if own else [_in_flags(str(error))]
        _leave("error: " + " ".join(". ".join(parts).splitlines()), 2)
    except OSError as error:
        _leave(" ".join([f"error: {error}.", *getattr(error, "__notes__", ())]), 1)
    except KeyboardInterrupt as stop:
        number = getattr(stop, "signal", signal.SIGINT)
        _leave(" ".join(["Stopped.", *getattr(stop, "__notes__", ())]), 128 + number)


def _in_flags(message: str) -> str:
    return importlib.import_module("fl.config.wording").in_flags(message)


def _usage() -> str:
    lines = [f"  {name:<11}{purpose}" for name, purpose in COMMANDS.items()]
    return "\n".join(["usage: fl COMMAND [--help] …", "", "See what kernel a model learns.", "", *lines])


def _leave(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    raise SystemExit(status)
