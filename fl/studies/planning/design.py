"""From a sweep's grid, arms and slices to its cells."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import pydantic

from fl.config import Config, resolve_model
from fl.config.files import Settings, build_config, settings_of, with_absolute_paths
from fl.config.references import CODE, references_in
from fl.config.table_defaults import has_table_defaults
from fl.errors import InputError, nearest
from fl.studies.planning.spec import CellOptions, Spec, Table, flat, several

MOST_CELLS = 100_000
MOST_POINTS = 10_000
ARM, SEED, SLICE, METRIC = "arm", "seed", "slice", "metric"
COLUMNS = ("value", "status", "converged", "run_id", "failure", "seconds", "outdated")
RESERVED = {ARM, SEED, SLICE, METRIC, *COLUMNS}
CELL = tuple(f"cell.{each.name}" for each in fields(CellOptions))


class Point(NamedTuple):
    """A place in the design. With a seed, it is a cell."""

    labels: Table
    """Its value on each axis; None on one that does not apply to it."""
    slices: tuple[str, ...]
    config: Config
    options: CellOptions
    lacks_table_defaults: bool = False
    """Whether a run of its settings would have the defaults for a table, which a sweep must ask for."""


@dataclass(frozen=True)
class Design:
    axes: tuple[str, ...]
    points: tuple[Point, ...]
    seeds: tuple[int, ...]
    decides: dict[tuple[str, Any], set[str]]
    """The options that each level of each factor sets."""

    def __len__(self) -> int:
        return len(self.points) * len(self.seeds)


def label(value: Any) -> Any:
    """A value as it stands in a table: several are one text, and a name that is a number is that number."""
    if isinstance(value, list | tuple):
        return " ".join(
            f"{each:g}" if isinstance(each, float) else str(getattr(each, "__name__", each)) for each in value
        )
    if callable(value):
        return getattr(value, "__name__", repr(value))
    if isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d+)?", value):
        return float(value) if "." in value else int(value)
    return value


def described(labels: Mapping[str, Any]) -> str:
    return ", ".join(f"{axis} {value}" for axis, value in labels.items() if value is not None)


def _settings(table: Mapping[str, Any], place: str) -> Settings:
    try:
        given = flat(table)
        for name in (name for name in given if name.startswith("cell.") and name not in CELL):
            raise InputError(f"there is no option {name}{nearest(name, CELL)}")
        own = {name: given.pop(name) for name in CELL if name in given}
        return settings_of(given) | own
    except InputError as error:
        raise InputError(f"in {place}: {error}") from None


def _factors(spec: Spec) -> dict[str, dict[Any, Settings]]:
    for name in spec.factors:
        if name in RESERVED or not re.fullmatch(r"[A-Za-z]\w*", name):
            raise InputError(
                f"a factor cannot be called {name!r}; use letters, digits and _, and no column's name"
            )
    found = {}
    for name, levels in (({ARM: spec.arms} if spec.arms else {}) | spec.factors).items():
        place = "arms" if name == ARM else f"factors.{name}"
        found[name] = {label(level): _settings(table, f"{place}.{level}") for level, table in levels.items()}
        if len(found[name]) < len(levels):
            raise InputError(f"in {place}: two of the names are the same number")
        if any(SEED in settings for settings in found[name].values()):
            raise InputError(
                f"in {place}: replicates are paired by their seed, so set it in [base] or [grid]"
            )
    return found


def _axes(table: Table, factors: dict[str, dict[Any, Settings]], place: str) -> dict[str, tuple[Any, ...]]:
    axes = {name: several(values) for name, values in flat(table).items()}
    for name, values in axes.items():
        if not values or len(set(map(repr, values))) < len(values):
            raise InputError(f"in {place}: {name} needs a list of one or more different values")
        if name not in factors:
            if "." not in name and name != SEED and (guess := nearest(name, factors)):
                raise InputError(f"in {place}: there is no factor {name}{guess}")
            _settings({name: None}, place)
            continue
        axes[name] = tuple(map(label, values))
        for level in (level for level in axes[name] if level not in list(factors[name])):
            raise InputError(
                f"in {place}: {name} has no level {level!r}; it has {', '.join(map(str, factors[name]))}"
            )
    return axes


def _seeds(
    spec: Spec, base: Settings, listed: tuple | None, first: int | None, count: int | None
) -> Iterable:
    if listed is not None and spec.replicates is not None:
        raise InputError("give replicates or a list of seeds in [grid], not both")
    if listed is not None and first is None and count is None:
        return listed
    start = build_config({SEED: (listed or [base.get(SEED, 0)])[0] if first is None else first}).seed
    count = spec.replicates or len(listed or [0]) if count is None else count
    if not 1 <= count <= MOST_CELLS:
        raise InputError(f"the replicates must number from 1 to {MOST_CELLS:,}, not {count:,}")
    return range(start, start + count)


def _built(
    base: Settings, chosen: Table, factors: dict[str, dict[Any, Settings]]
) -> tuple[Config, CellOptions]:
    settings: Settings = {}
    for axis, value in chosen.items():
        own = factors[axis][value] if axis in factors else _settings({axis: value}, axis)
        for name in (name for name in own if settings.get(name, own[name]) != own[name]):
            raise InputError(f"{axis} sets {name}, and so does another axis; set it in one place")
        settings |= own
    settings = base | settings
    own = {name.removeprefix("cell."): settings.pop(name) for name in CELL if name in settings}
    try:
        options = CellOptions(**own).resolved()
    except pydantic.ValidationError as error:
        raise InputError("cell.{loc[0]} {input}: {msg}".format(**error.errors()[0])) from None
    return with_absolute_paths(build_config(settings)), options


def _as_in_a_sweep(config: Config) -> Config:
    """Cells that name a model's option and cells that do not should differ in that option alone."""
    is_unasked = config.model.table_defaults is None and has_table_defaults(config.model, config.data.file)
    return replace(config, model=replace(config.model, table_defaults=False)) if is_unasked else config


def _held(config: Config) -> Settings:
    """Its settings with their defaults. One that depends on a table's number of inputs is not yet known."""
    one, many = (settings_of(replace(config, model=resolve_model(config, dim))) for dim in (1, 4))
    known = {
        name: value if value is many[name] or value == many[name] else None for name, value in one.items()
    }
    return known | {"model.table_defaults": config.model.table_defaults}


def expand(spec: Spec, seed: int | None = None, replicates: int | None = None) -> Design:
    """`seed` and `replicates` stand in for the file's first seed and number of seeds."""
    base, factors = _settings(spec.base, "[base]"), _factors(spec)
    grid = ({ARM: tuple(factors[ARM])} if spec.arms else {}) | _axes(spec.grid, factors, "[grid]")
    seeds = list(_seeds(spec, base, grid.pop(SEED, None), seed, replicates))
    slices = {name: grid | _axes(table, factors, f"slices.{name}") for name, table in spec.slices.items()}
    slices = slices or {"": grid}
    axes = tuple(dict.fromkeys(axis for each in slices.values() for axis in each))
    if SEED in axes:
        raise InputError("replicates are paired by their seed, so a slice cannot set it")
    size = sum(math.prod(map(len, each.values())) for each in slices.values())
    if size > MOST_POINTS or size * len(seeds) > MOST_CELLS:
        raise InputError(
            f"this sweep has {size * len(seeds):,} cells at {size:,} points, and the most are {MOST_CELLS:,} "
            f"at {MOST_POINTS:,}; take [slices] of the grid, or split the file"
        )
    seeds = [build_config({SEED: each}).seed for each in seeds] if SEED in flat(spec.grid) else seeds

    points: dict[tuple, Point] = {}
    for name, each in slices.items():
        for values in itertools.product(*each.values()):
            chosen = dict(zip(each, values, strict=True))
            try:
                asked, options = _built(base, chosen, factors)
            except InputError as error:
                raise InputError(f"at {described(chosen)}: {error}" if chosen else str(error)) from None
            config = _as_in_a_sweep(asked)
            held = _held(config) | options.settings()
            # The user's own objects keep the names that the sweep gives them, which have no absolute path.
            held |= {
                name: value
                for name, value in (base | chosen).items()
                if name in CODE and references_in(held, (name,))
            }
            labels = {axis: chosen.get(axis) if axis in factors else label(held[axis]) for axis in axes}
            earlier = points.get(key := tuple(labels.values()))
            within = tuple(filter(None, dict.fromkeys((*(earlier.slices if earlier else ()), name))))
            points[key] = Point(labels, within, config, options, config is not asked)
    decides = {(name, level): set(own) for name, levels in factors.items() for level, own in levels.items()}
    return Design(axes, tuple(points.values()), tuple(seeds), decides)
