"""Names of the user's own objects: `file.py:name` or `package.module:name`. Nothing is imported here."""

import ast
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pydantic

IN_MEMORY = "<python>"
"""Stands in for the file of an object that a program has handed to fl."""
ARRAYS = "<arrays>"
"""Stands in for the table of rows that a program has handed to fl."""
MODEL_CODE = ("model.kind", "model.kernel", "model.kernels", "model.module", "model.likelihood")
CODE = (*MODEL_CODE, "data.teacher", "data.link", "inference.method", "metrics")
"""The options that may name the user's own objects."""

_PATTERN = re.compile(rf"(.+?\.py|[^\W\d][\w.]*|{IN_MEMORY}):([^\W\d][\w.]*)(\(.*\))?", re.S)


class Reference(NamedTuple):
    where: str
    """A file, or the dotted name of a module."""
    name: str
    arguments: str = ""
    """Keywords in brackets, as in `(steps=3)`."""

    @classmethod
    def of(cls, text: str) -> "Reference":
        """A ValueError says what is wrong with the text."""
        if not (match := _PATTERN.fullmatch(text.strip())):
            raise ValueError(f"cannot read {text!r} as file.py:name or package.module:name")
        reference = cls(match[1], match[2], match[3] or "")
        reference.keywords()
        return reference

    def __str__(self) -> str:
        return f"{self.where}:{self.name}{self.arguments}"

    @property
    def is_file(self) -> bool:
        return self.where.endswith(".py")

    def keywords(self) -> dict[str, Any]:
        """The text is parsed, never run."""
        try:
            call = ast.parse("f" + (self.arguments or "()"), mode="eval").body
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
                found = {word.arg: ast.literal_eval(word.value) for word in call.keywords if word.arg}
                if len(found) == len(call.keywords):
                    return found
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            pass
        raise ValueError(f"{self.name}{self.arguments} may have only keywords with plain values, as in (n=2)")

    def absolute(self) -> "Reference":
        return self._replace(where=str(Path(self.where).expanduser().absolute())) if self.is_file else self


def is_reference(text: object) -> bool:
    """No name of fl's own, and no kernel expression, has a colon or names a Python file."""
    return isinstance(text, str) and (":" in text or text.endswith(".py"))


OwnObject = Annotated[str, pydantic.AfterValidator(lambda text: str(Reference.of(text)))]


def _listed(value: Any) -> tuple:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def references_in(settings: Mapping[str, Any], names: tuple[str, ...] = CODE) -> list[Reference]:
    return [
        Reference.of(text) for name in names for text in _listed(settings.get(name)) if is_reference(text)
    ]


def with_references(settings: Mapping[str, Any], change: Any) -> dict[str, Any]:
    """The settings, with `change(reference)` in place of each reference."""

    def changed(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(changed, value))
        return str(change(Reference.of(value))) if is_reference(value) else value

    return {name: changed(value) if name in CODE else value for name, value in settings.items()}


def short(text: str) -> str:
    """What a run's name calls an object."""
    return Reference.of(text).name if is_reference(text) else text


def reference_to(code: Any) -> str:
    """The name by which a function or a class can be imported again; a ValueError if it has none."""
    name, module = getattr(code, "__qualname__", "<"), sys.modules.get(getattr(code, "__module__", ""))
    path = getattr(module, "__file__", None)
    if "<" in name or not path or not path.endswith(".py"):
        raise ValueError(
            f"{getattr(code, '__name__', repr(code))} cannot be imported again; define a function or class "
            "at the top level of a file, or name the object as file.py:name"
        )
    in_package = getattr(module, "__package__", "") and code.__module__ != "__main__"
    return f"{code.__module__ if in_package else path}:{name}"
