"""The keys of a sweep, checked. Nothing here imports JAX, so a misspelling is refused at once."""

from collections.abc import Mapping
from dataclasses import field, fields, replace
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from fl.errors import InputError, nearest
from fl.options import Count, Positive, section

FULL = "full"
FEWEST_REPLICATES = 10
"""With fewer, a hypothesis gets no verdict."""
SUMMARY = "study.json"
"""The file in a sweep's own run that `fl report` reads."""
DESIGN = ("base", "grid", "arms", "factors", "slices")
"""The keys that decide a sweep's points."""
Table = dict[str, Any]
Names = str | tuple[str, ...]
CELL_DEFAULTS: dict[str, Table] = {
    "fit": {},
    "crossed": {"seeds": 8},
    "prior": {"draws": 1000},
    "torus": {"draws": 100},
    "misspecified": {"draws": 20, "case": "known-coefficient", "nodes": 1024},
}
"""The options that each kind of cell reads, with their values when unset."""


def several(names: Any) -> tuple[Any, ...]:
    return tuple(names) if isinstance(names, list | tuple) else (names,)


@section
class CellOptions:
    """What a cell computes: `cell.*`, which may stand wherever a run's option may."""

    kind: Literal["fit", "crossed", "prior", "torus", "misspecified"] = "fit"
    seeds: Annotated[int, Field(ge=2, le=256)] | None = None
    draws: Annotated[int, Field(ge=2, le=100_000)] | None = None
    case: Literal["known-coefficient", "wrong-coefficient", "jump", "smooth-source", "moved-jump"] | None = (
        None
    )
    nodes: Annotated[int, Field(ge=32, le=8192, multiple_of=8)] | None = None

    def settings(self) -> Table:
        return {f"cell.{name}": value for name, value in vars(self).items()}

    def resolved(self) -> "CellOptions":
        defaults = CELL_DEFAULTS[self.kind]
        given = {name: value for name, value in vars(self).items() if value is not None}
        for name in given.keys() - {"kind", *defaults}:
            raise InputError(f"cell.{name} does nothing in a {self.kind} cell; leave it out")
        return CellOptions(**defaults | given)


@section
class Quantity:
    """Numbers taken from some of the cells."""

    metric: Names | dict[str, str]
    over: str | None = None
    log: bool = False
    where: Table = field(default_factory=dict)
    pick: Names = ()
    by: str = "log_marginal_likelihood"

    @property
    def metrics(self) -> dict[str, str]:
        """By label."""
        return self.metric if isinstance(self.metric, dict) else {name: name for name in several(self.metric)}


@section
class Hypothesis(Quantity):
    claim: str
    expect: Literal["above", "below", "near"]
    value: float | None = None
    margin: Positive | None = None
    contrast: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    slope: str | None = None
    limit: str | None = None
    against: Literal["x", "log x", "log log x", "1/x", "1/log x"] | None = None
    each: Names = ()
    table: str = ""

    @property
    def scale(self) -> str:
        """What a slope's or a limit's line is fitted against."""
        return self.against or ("log x" if self.slope else "1/x")

    @property
    def is_ratio(self) -> bool:
        """Whether the effect is a logarithm that is reported as a factor."""
        return self.log and not self.slope

    @pydantic.model_validator(mode="after")
    def _is_testable(self) -> Self:
        if (self.expect == "near") != (self.margin is not None):
            raise ValueError('expect = "near" and a margin go together')
        if self.slope and self.limit:
            raise ValueError("give a slope or a limit, not both")
        if self.against and not (self.slope or self.limit):
            raise ValueError("against belongs to a slope or a limit")
        if self.is_ratio and self.value is not None and self.value <= 0:
            raise ValueError("with log = true, the value is a factor, so it must be positive")
        if self.table and len(several(self.each)) != 2:
            raise ValueError("a table needs two axes in each, for its rows and its columns")
        if len(self.metrics) > 1 and "metric" not in {
            *self.contrast,
            self.slope,
            self.limit,
            *several(self.each),
        }:
            raise ValueError('several metrics need "metric" in the contrast, slope, limit or each')
        return self


@section
class Ranking(Quantity):
    when: str
    among: str = "arm"
    best: Literal["lowest", "highest"] = "lowest"

    def hypothesis(self, **keys: Any) -> Hypothesis:
        """That the effect which `keys` describe is on the worse side."""
        quantity = {each.name: getattr(self, each.name) for each in fields(Quantity)}
        return Hypothesis(
            **quantity, claim=self.when, expect="above" if self.best == "lowest" else "below", **keys
        )


@section
class Chart(Quantity):
    x: str
    title: str = ""
    lines: Names = ()
    panels: Names = ()
    xlabel: str | None = None
    ylabel: str | None = None
    theory: Names = ()
    """The labels of the metrics that are predictions, to draw over the measured ones."""

    @pydantic.model_validator(mode="after")
    def _theory_names_lines(self) -> Self:
        for name in (name for name in several(self.theory) if name not in self.metrics):
            raise ValueError(f"theory names {name}, which is not in metric{nearest(name, self.metrics)}")
        if self.theory and "metric" not in several(self.lines):
            raise ValueError('theory is drawn over the other metrics, so it needs "metric" in lines')
        return self


@section
class Spec:
    title: str = ""
    question: str = ""
    notes: str = ""
    answer: str = ""
    limits: str = ""
    replicates: Count | None = None
    base: Table = field(default_factory=dict)
    grid: Table = field(default_factory=dict)
    arms: dict[str, Table] = field(default_factory=dict)
    factors: dict[str, dict[str, Table]] = field(default_factory=dict)
    slices: dict[str, Table] = field(default_factory=dict)
    hypotheses: tuple[Hypothesis, ...] = ()
    rankings: tuple[Ranking, ...] = ()
    figures: tuple[Chart, ...] = ()
    profiles: dict[str, Table] = field(default_factory=dict)

    def at(self, profile: str) -> "Spec":
        """A profile lays its settings over the base and the grid, and replaces any other key whole.

        The file's answer and limits are about its own cells, so a profile does not inherit them. Nor does it
        inherit the notes, which describe the design, unless it leaves the design alone.
        """
        if profile not in self.profiles:
            if profile == FULL:
                return self
            known = ", ".join(dict.fromkeys([FULL, *self.profiles]))
            raise InputError(f"--profile {profile}: the file has no such profile; it has {known}")
        own = checked(self.profiles[profile], f"profiles.{profile}.")
        changes = {name: getattr(own, name) for name in self.profiles[profile]}
        laid: Table = {
            name: flat(getattr(self, name)) | flat(getattr(own, name)) for name in ("base", "grid")
        }
        notes = "" if changes.keys() & DESIGN else self.notes
        return replace(replace(self, answer="", limits="", notes=notes), **changes | laid)


def flat(table: Mapping[str, Any], prefix: str = "") -> Table:
    """With dotted names for nested ones."""
    found: Table = {}
    for key, value in table.items():
        name = prefix + str(key).replace("-", "_")
        entries = flat(value, name + ".") if isinstance(value, Mapping) else {name: value}
        for twice in found.keys() & entries.keys():
            raise InputError(f"{twice} is given twice")
        found |= entries
    return found


def checked(table: Mapping[str, Any], prefix: str = "") -> Spec:
    try:
        return Spec(**table)
    except pydantic.ValidationError as error:
        # A misspelt key is also reported as a missing one, which would not name the cause.
        first = min(error.errors(), key=lambda each: each["type"] != "unexpected_keyword_argument")
        parts = [str(part + 1) if isinstance(part, int) else part for part in first["loc"]]
        place = prefix + ".".join(part for part in parts if part != "str" and "[" not in part)
        if first["type"] == "unexpected_keyword_argument":
            owner = {"hypotheses": Hypothesis, "rankings": Ranking, "figures": Chart}.get(parts[0], Spec)
            guess = nearest(parts[-1], (each.name for each in fields(owner)))
            raise InputError(f"a sweep has no key {place}{guess}") from None
        raise InputError(f"{place}: {first['msg'].removeprefix('Value error, ')}") from None
