"""What the adapters of models, methods and data share."""

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any, TypeVar

import pydantic

from fl.config.references import IN_MEMORY, Reference
from fl.config.user_code import Code
from fl.errors import CodeError
from fl.kernels import Kernel
from fl.options import Options

Section = TypeVar("Section")
Object = TypeVar("Object", bound=Options)


def label(handed: Any) -> str:
    """What stands in a config for an object that a program has handed over."""
    while isinstance(handed, partial):
        handed = handed.func
    name = re.sub(r"\W", "", getattr(handed, "__name__", type(handed).__name__))
    return f"{IN_MEMORY}:{name}"


def with_keywords(found: Any, reference: Reference) -> Any:
    """A function or a class, with the reference's keywords fixed."""
    if not (keywords := reference.keywords()):
        return found
    try:
        inspect.signature(found).bind_partial(**keywords)
    except TypeError as error:
        raise CodeError(f"{reference}: {error}") from None
    return partial(found, **keywords)


def own_function(code: Code, option: str, text: str) -> Callable:
    """A kernel, a teacher's function, a maker of modules or a metric."""
    found, reference = code.find(option, text), Reference.of(text)
    if not callable(found):
        raise CodeError(f"{reference} is a {type(found).__name__}, which cannot be called")
    if isinstance(found, type) and issubclass(found, Kernel):
        try:
            return found(**reference.keywords())
        except TypeError as error:
            raise CodeError(f"{reference}: {error}; give its values in brackets, as in name(a=1.0)") from None
    return with_keywords(found, reference)


def own_class(found: Any, base: type[Object], reference: Reference) -> tuple[type[Object], dict[str, Any]]:
    """The class of an object, or of a class, and the options that it and the reference give."""
    if isinstance(found, base):
        return type(found), found.options() | reference.keywords()
    if isinstance(found, type) and issubclass(found, base):
        return found, reference.keywords()
    raise CodeError(f"{reference} is neither a subclass nor an instance of fl's {base.__name__}")


def refuse_twice(reference: Reference, flags: Mapping[str, Any], built: Options) -> None:
    """A flag would silently undo a keyword in the reference's brackets."""
    for name, value in reference.keywords().items():
        if name in flags and getattr(built.replace(**{name: value}), name) != getattr(built, name):
            raise CodeError(
                f"{reference} sets {name}, and so does `{built.role}.{name}`; set it in one place"
            )


def showing(section: Section, values: Mapping[str, Any]) -> Section:
    """The section with those of these values that it has a flag for, and can hold."""
    names = {entry.name for entry in fields(section)}  # type: ignore[arg-type]
    for name in (name for name in values if name in names):
        if isinstance(values[name], bool | int | float | str | tuple):
            with contextlib.suppress(pydantic.ValidationError):
                shown = replace(section, **{name: values[name]})  # type: ignore[type-var]
                section = shown if getattr(shown, name) == values[name] else section
    return section
