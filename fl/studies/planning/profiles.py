"""How a profile's cells differ from those of the file as it stands."""

from collections import defaultdict
from typing import Any

from fl.config.files import settings_of
from fl.studies.planning.design import Design, label
from fl.studies.planning.plan import Plan
from fl.studies.planning.spec import flat

MOST_VALUES = 10


def _values(design: Design) -> dict[str, list[Any]]:
    """Those that each axis and each option takes."""
    found: dict[str, dict[Any, None]] = defaultdict(dict)
    for point in design.points:
        for name, value in (settings_of(point.config) | point.options.settings() | point.labels).items():
            if value is not None:
                found[name][label(value)] = None
    return {name: list(values) for name, values in found.items()}


def _listed(values: list[Any]) -> str:
    words = [f"{value:g}" if isinstance(value, float) else str(value) or "none" for value in values]
    return ", ".join(words[:MOST_VALUES]) + ", …" * (len(words) > MOST_VALUES) or "unset"


def changes(plan: Plan) -> list[str]:
    """A phrase for each difference."""
    if plan.spec is plan.whole:
        return []
    own, whole = plan.design, plan.complete
    found = [
        f"it has {len(now):,} {noun}, not {len(before):,}"
        for noun, now, before in (
            ("replicate" + "s" * (len(own.seeds) > 1), own.seeds, whole.seeds),
            ("setting" + "s" * (len(own.points) > 1), own.points, whole.points),
        )
        if len(now) != len(before)
    ]
    ours, theirs = _values(own), _values(whole)
    for name in dict.fromkeys(
        [*flat(plan.whole.profiles[plan.profile].get("base", {})), *own.axes, *whole.axes]
    ):
        now, before = ours.get(name, []), theirs.get(name, [])
        if name == "seed" or not now or set(now) == set(before):
            continue
        if set(now) < set(before):
            found.append(f"{name} is only {_listed(now)}")
        else:
            found.append(f"{name} is {_listed(now)} in place of {_listed(before)}")
    redefined = (key for key in ("arms", "factors") if getattr(plan.spec, key) != getattr(plan.whole, key))
    return [*found, *(f"it defines its own {key}" for key in redefined)]
