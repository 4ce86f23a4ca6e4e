"""Typed options: what models, methods and teachers are built from. Nothing here imports JAX."""

import dataclasses
import inspect
import re
import typing
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, dataclass_transform

import pydantic
from pydantic import Field

from fl.errors import InputError, nearest

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, lt=2**63)]
Natural = Annotated[int, Field(ge=0, lt=2**63)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Activation = Literal["cos", "relu", "tanh", "erf", "linear"]
LikelihoodName = Literal["gaussian", "student-t", "bernoulli", "categorical"]
Scaling = Literal["standard", "mean-field"]

LARGEST = 1e100
"""Of a teacher's scales, whose squares must not overflow."""
ROUGHEST = 0.1
"""Below this ν, a teacher's highest frequencies overflow."""

MOST_SHOTS = 128
"""Of a new task."""

T = TypeVar("T")


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,))
def section(cls: type[T]) -> type[T]:
    """Make a frozen dataclass of plain values, which are checked and coerced however it is built."""
    rules = pydantic.ConfigDict(
        extra="forbid", allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )
    return pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=rules)  # type: ignore[return-value]


@section
class Prior:
    """The prior of a learned hyperparameter, whose given value c is the prior's centre.

    With r = value/c, log r ~ N(0, w²) for `lognormal`, r ~ Gamma(1/w², rate 1/w²) for `gamma`,
    r ~ IG(1/w², scale 1/w²) for `inverse-gamma`, and r ~ |N(0, 1)| for `half-normal`.

    Examples
    --------
    >>> prior = fl.Prior(family="gamma", width=0.5)
    >>> model = fl.models.GP(learn="lengthscale", priors={"lengthscale": prior})
    """

    family: Literal["lognormal", "gamma", "inverse-gamma", "half-normal"] = "lognormal"
    """The centre is the median, the mean, the harmonic mean and the scale of these, in that order."""
    width: Positive = 1.0
    """The sd of the logarithm; for the two gamma families, 1/√shape. The half-normal has no width."""
    on: Literal["value", "square", "root"] = "value"
    """Which power of the hyperparameter follows the family."""


def usual_weight_scale(activation: Activation) -> float:
    """For a student's layers and a teacher's alike."""
    return 2**0.5 if activation == "relu" else 1.0


def complaint(error: Mapping[str, Any]) -> str:
    """One of pydantic's errors, without its jargon."""
    cause = error["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("Tuple ")
    return re.split(", unable to| after validation", cause)[0]


@cache
def _adapter(hint: Any) -> Any:
    rules = pydantic.ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    # pydantic takes no rules for a bare dataclass, so each value is checked inside a tuple.
    return pydantic.TypeAdapter(tuple[hint], config=rules)


@cache
def _hints(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls, include_extras=True)


@dataclass_transform(kw_only_default=True, field_specifiers=(dataclasses.field,))
class Options:
    """A subclass lists its options as annotated attributes, which are checked when it is built.

    An option cannot be changed afterwards; `replace` makes a copy with other values.
    """

    role: ClassVar[str]
    """What messages call such an object: `model`, `method` or `data`."""

    def __init_subclass__(cls) -> None:
        own = inspect.get_annotations(cls)
        # A new default needs no annotation. Otherwise a dataclass would silently keep the old one.
        inherited = getattr(cls, "__dataclass_fields__", {})
        cls.__annotations__ = own | {
            n: f.type for n, f in inherited.items() if n in vars(cls) and n not in own
        }
        dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)
        # The options are coerced after `__init__`, so a run-time type checker must not judge them there.
        cls.__init__.__annotations__ = {}

    def __new__(cls, *args: Any, **options: Any) -> Self:
        for name in (name for name in options if name not in cls.option_names()):
            guess = nearest(name, cls.option_names()) or f"; it has {', '.join(cls.option_names()) or 'none'}"
            raise InputError(f"{cls.__name__} has no option {name}{guess}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            vars(self)[name] = self._checked(name, value)
        self.check()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) and name in self.option_names():
            raise AttributeError(f"an option cannot be changed; use .replace({name}=…) for a copy")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={v!r}' for name, v in self.given().items())})"

    @classmethod
    def option_names(cls) -> tuple[str, ...]:
        return tuple(field.name for field in dataclasses.fields(cls))  # type: ignore[arg-type]

    def options(self) -> dict[str, Any]:
        """Every option's value, by name."""
        return {name: getattr(self, name) for name in self.option_names()}

    def given(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        found = {}
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            factory, value = field.default_factory, getattr(self, field.name)
            default = field.default if factory is dataclasses.MISSING else factory()
            if not (type(value) is type(default) and (value == default) is True):
                found[field.name] = value
        return found

    def replace(self, **changes: Any) -> Self:
        """A copy with these options changed."""
        return type(self)(**self.options() | changes)

    def check(self) -> None:
        """Raise an `InputError` if the options do not go together. Each has been checked alone."""

    def _checked(self, name: str, value: Any) -> Any:
        hint = _hints(type(self))[name]  # type: ignore[arg-type]
        if isinstance(value, bool) and bool not in (hint, *typing.get_args(hint)) and hint is not Any:
            raise InputError(f"`{self.role}.{name}` cannot be true or false")
        if isinstance(value, str) and typing.get_origin(hint) is tuple:
            value = (value,)
        try:
            return _adapter(hint).validate_python((value,))[0]
        except pydantic.ValidationError as error:
            raise InputError(f"`{self.role}.{name}` {value!r}: {complaint(error.errors()[0])}") from None
