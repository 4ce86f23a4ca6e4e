"""tyro, with its complaints cut to one line."""

import contextlib
import dataclasses
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import tyro

from fl.config.files import Settings, flag, options, takes_several
from fl.errors import InputError, nearest

Options = TypeVar("Options")

Folder = Annotated[str | None, tyro.conf.arg(metavar="DIR", help_behavior_hint="")]
UNSET = "\0"
"""No command line can hold this character."""


@dataclass(frozen=True, kw_only=True)
class Shared:
    store: Folder = None
    """The folder of mlflow.db and mlruns/; the working folder unless given."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print one JSON object, and nothing else, on standard output."""


@dataclass(frozen=True, kw_only=True)
class OpensRuns(Shared):
    import_code: tyro.conf.FlagCreatePairsOff[bool] = False
    """Import the files and modules that a stored run names, as in file.py:name. That runs them."""


def parse(cls: type[Options], args: Sequence[str], prog: str, flags: Iterable[str] = ()) -> Options:
    """`flags` are offered, beside the fields of `cls`, in place of a misspelt one."""
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            # The help is in docstrings, and tyro's search of the source for comments is half of its time.
            parsed, unknown = tyro.cli(
                cls,
                args=list(args),
                prog=prog,
                return_unknown_args=True,
                config=(tyro.conf.HelptextFromCommentsOff,),
            )
    except SystemExit as stop:
        if not stop.code:
            raise
        raise InputError(f"{_gist(complaint.getvalue())}; see {prog} --help") from None
    if unknown:
        word = unknown[0].split("=")[0]
        known = [*flags, *(flag(field.name) for field in dataclasses.fields(parsed))]  # type: ignore[arg-type]
        guess = nearest(word.replace("_", "-"), known) if word.startswith("-") else ""
        if word.startswith(("--model.", "--inference.", "--data.")) and any(".py:" in arg for arg in args):
            guess += (
                f"{' An' if guess else '; an'} option of your own goes in brackets, as in file.py:name(n=2)"
            )
        raise InputError(f"{prog} does not take {word}{guess or f'; see {prog} --help'}")
    return parsed


def parse_with_settings(cls: type[Options], args: Sequence[str], prog: str) -> tuple[Options, Settings]:
    """A command's own options, and those of the config's options that the command line gives.

    The latter stay text: they are checked once they have been laid over a file's or a stored run's.
    """
    parsed = parse(_as_text(list(options()), bases=(cls,)), args, prog, map(flag, options()))
    settings = {}
    for name, kinds in options().items():
        value = parsed
        for part in name.split("."):
            value = getattr(value, part)
        if value not in (None, UNSET, (UNSET,)):
            settings[name] = None if type(None) in kinds and value in ("None", ("None",)) else value
    return parsed, settings


def _as_text(names: list[str], prefix: str = "", bases: tuple[type, ...] = ()) -> Any:
    """A dataclass with the flags of these options, all unset."""
    fields: list[tuple[str, Any, Any]] = []
    for part in dict.fromkeys(name.removeprefix(prefix).split(".")[0] for name in names):
        name = prefix + part
        if name not in options():
            section = _as_text([other for other in names if other.startswith(name + ".")], name + ".")
            fields.append((part, section, section()))
        elif bool in options()[name]:
            fields.append((part, Annotated[bool | None, tyro.conf.DisallowNone], None))
        else:
            fields.append((part, tuple[str, ...], (UNSET,)) if takes_several(name) else (part, str, UNSET))
    return dataclasses.make_dataclass("Flags", fields, bases=bases, frozen=True, kw_only=True)


def _gist(box: str) -> str:
    """The words between the title of tyro's box and its first rule."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", box).splitlines()[1:]
    words = " ".join(line.strip("│ ") for line in lines).split("──")[0].split()
    return " ".join(words).rstrip(".╰ ")
