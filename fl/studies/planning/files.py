"""Finding and reading sweep files."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fl.config.files import included, own_or_included
from fl.errors import InputError, nearest
from fl.studies.planning.spec import Spec, checked

Source = str | os.PathLike | Mapping[str, Any]


def studies() -> dict[str, Path]:
    return included("sweeps")


def locate(file: str | os.PathLike) -> Path:
    path = own_or_included(file, "sweeps")
    if not path.exists():
        guess = nearest(path.stem, studies()) or f"; fl's own studies are {', '.join(studies())}"
        raise InputError(f"there is no sweep file {file}{guess}")
    return path if path in studies().values() else path.resolve()


def read(source: Source) -> tuple[Spec, str]:
    """The sweep, and its text if it is a file."""
    if isinstance(source, Mapping):
        return checked(source), ""
    try:
        table = tomllib.loads(text := Path(source).read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the sweep {source}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"in the sweep {source}: {error}") from error
    return checked(table), text
