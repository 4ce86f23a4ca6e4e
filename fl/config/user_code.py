"""The user's own objects: which may be imported, what identifies them, and where their errors lie."""

import contextlib
import hashlib
import json
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from fl.config import sources
from fl.config.files import Settings, build_config, config_hash, settings_of
from fl.config.references import CODE, IN_MEMORY, Reference, references_in, with_references
from fl.config.run import Config
from fl.config.sources import Source, read_source
from fl.config.wording import in_flags
from fl.errors import CodeError, InputError, nearest

HANDED_AS = {"model": "model", "data": "data", "inference": "method", "metrics": "metrics"}
"""The keyword of `fl.run` that hands over each section's object."""


@dataclass
class Code:
    """What a run may take its objects from. Nothing is imported that the user has not named or allowed."""

    named: dict[str, Source] = field(default_factory=dict)
    """The files and modules that the user has named."""
    objects: dict[str, Any] = field(default_factory=dict)
    """What a program has handed over, by the option that stands for it."""
    may_import: bool = False
    """Whether to import what only a stored run names."""

    @classmethod
    def named_in(
        cls, settings: Settings, objects: Mapping[str, Any] | None = None, may_import: bool = False
    ) -> "Code":
        try:
            found = {
                each.absolute().where: each for each in references_in(settings) if each.where != IN_MEMORY
            }
        except ValueError as error:
            raise InputError(str(error)) from None
        return cls(
            {where: read_source(each) for where, each in found.items()}, dict(objects or {}), may_import
        )

    def source(self, reference: Reference) -> Source:
        where = reference.absolute().where
        if where not in self.named:
            if not self.may_import:
                raise InputError(
                    f"this run uses the code {reference}, which fl does not import unasked; if you trust it, "
                    "add --import-code, or import_code=True in Python"
                )
            self.named[where] = read_source(reference)
        return self.named[where]

    def named_by(self, config: Config) -> "Code":
        """The part that this config names, and no leave to import more."""
        named = (each for each in references_in(settings_of(config)) if each.where != IN_MEMORY)
        return Code({each.absolute().where: self.source(each) for each in named}, self.objects)

    def offers(self, option: str, text: str) -> bool:
        """Whether `find` may look for this value of an option."""
        where = Reference.of(text).absolute().where
        return option in self.objects if where == IN_MEMORY else self.may_import or where in self.named

    def find(self, option: str, text: str) -> Any:
        """The object that this value of an option names, before any keywords are applied to it."""
        reference = Reference.of(text)
        if reference.where == IN_MEMORY:
            if (key := text if option == "metrics" else option) in self.objects:
                return self.objects[key]
            raise InputError(
                f"this run's {reference.name} came from a program, and fl stores no code; hand it back from "
                f"Python, as {HANDED_AS[option.partition('.')[0]]}=… in fl.load or fl.run"
            )
        module = self.source(reference).module()
        try:
            return reduce(getattr, reference.name.split("."), module)
        except AttributeError:
            guess = nearest(reference.name, (name for name in vars(module) if not name.startswith("_")))
            raise CodeError(f"{reference.where} does not define {reference.name}{guess}") from None

    def digests(self, config: Config) -> dict[str, str]:
        """For each option that names files, the hashes of their text."""
        settings, found = settings_of(config), {}
        for option in CODE:
            if named := [each for each in references_in(settings, (option,)) if each.where != IN_MEMORY]:
                found[option] = " ".join(self.source(each).digest for each in named)
        return found


def placeless(settings: Settings) -> Settings:
    """The settings without the places of the user's files, which may move."""
    return with_references(settings, lambda each: each._replace(where="file.py") if each.is_file else each)


def identity(config: Config, digests: Mapping[str, str]) -> str:
    """The config's hash, which also covers the text of the user's code."""
    if not digests:
        return config_hash(config)
    own = config_hash(build_config(placeless(settings_of(config))))
    return hashlib.sha256(json.dumps([own, digests], sort_keys=True).encode()).hexdigest()


def _blame(error: BaseException | None) -> str | None:
    """The innermost line of the user's files on the way to this error, or to its cause."""
    if error is None:
        return None
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in sources.FILES]
    return _blame(error.__cause__) or (f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else None)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Errors in the block speak of flags, or name the line of the user's own code that has failed."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if getattr(error, "placed", False):
            raise
        if place := _blame(error):
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            placed = CodeError(
                f"{place}: {kind}{next(iter(str(error).strip().splitlines()), '')}".rstrip(": ")
            )
            placed.placed = True
            raise placed from error
        if isinstance(error, InputError):
            error.args = (in_flags(str(error)),)
        raise
