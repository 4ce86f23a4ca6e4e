"""Options that have a value unless they are given, and how to tell whether they were."""

from typing import Annotated, Any, TypeVar

import pydantic

from fl.options import Prior

T = TypeVar("T")
OrUnset = Annotated[T, pydantic.WrapValidator(lambda value, check: value if value is None else check(value))]
"""It has a default for fl's models, and is unset for a user's own."""


class _ShownPlain(type):
    def __repr__(cls) -> str:
        """tyro caches a default's type by its value, and under pytest checks that equal ones print alike."""
        return repr(cls.__mro__[-2]) if len(cls.__mro__) > 2 else super().__repr__()


class Usual(metaclass=_ShownPlain):
    """Marks a default, which the data may replace, where the same value given by the user would stand.

    The mark survives copies of a config, and is lost when one is written to a file or a store.
    """


class UsualText(Usual, str):
    pass


class UsualCount(Usual, int):
    pass


class UsualNumber(Usual, float):
    pass


def usual_prior() -> Prior:
    """`Prior()`, with the mark on its width."""
    prior = Prior()
    object.__setattr__(prior, "width", UsualNumber(prior.width))  # Validation would strip the mark.
    return prior


def is_usual(value: Any) -> bool:
    """Whether it is a marked default. A prior may be given as the dict of its fields."""
    entries = vars(value) if isinstance(value, Prior) else value
    if isinstance(entries, dict):
        return isinstance(entries.get("width"), Usual) and entries == vars(Prior())
    return isinstance(value, Usual)


def unmarked(value: Any) -> Any:
    """The same value, without any mark."""
    if not is_usual(value):
        return value
    return next((plain(value) for plain in (str, int, float) if isinstance(value, plain)), Prior())
