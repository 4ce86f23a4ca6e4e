"""What every section of the config is made of."""

import dataclasses
from typing import Annotated, TypeVar, dataclass_transform

import pydantic
from pydantic import Field

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]

T = TypeVar("T")


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,))
def section(cls: type[T]) -> type[T]:
    """Make a frozen dataclass whose values are checked and coerced however it is built."""
    rules = pydantic.ConfigDict(
        extra="forbid", allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )
    return pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=rules)  # type: ignore[return-value]
