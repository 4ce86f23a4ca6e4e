"""Options that have a default for fl's models, and are unset for a user's own."""

from typing import Annotated, TypeVar

import pydantic

T = TypeVar("T")
OrUnset = Annotated[T, pydantic.WrapValidator(lambda value, check: value if value is None else check(value))]
