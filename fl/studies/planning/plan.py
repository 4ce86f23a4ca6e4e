"""What a sweep is to do. All that can be refused without loading JAX is refused here."""

import hashlib
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from pathlib import Path

from fl.config.files import settings_of
from fl.errors import InputError
from fl.studies.planning.design import Design, expand
from fl.studies.planning.files import Source, locate, read, studies
from fl.studies.planning.selection import Absent, cases_of, check_chart, rivals_of
from fl.studies.planning.spec import DESIGN, FULL, Spec

CHECKS: dict[str, Callable] = {"hypotheses": cases_of, "rankings": rivals_of, "figures": check_chart}


@dataclass(frozen=True)
class Plan:
    name: str
    profile: str
    spec: Spec
    design: Design
    path: Path | None
    text: str
    """Of the file, as it was when it was read."""
    arguments: tuple[str, ...]
    """Those of `fl sweep` that would do the same."""
    whole: Spec
    """The source without its profile."""
    complete: Design
    """The design of `whole`."""

    @property
    def fingerprint(self) -> str:
        """What tells a mapping from others if it has no title, or the name of one of fl's studies."""
        if self.path or (self.spec.title and self.spec.title not in studies()):
            return ""
        points = [(p.labels, p.slices, settings_of(p.config), p.options) for p in self.design.points]
        rest = {key: value for key, value in vars(self.spec).items() if key not in (*DESIGN, "profiles")}
        return hashlib.sha256(ascii((points, self.design.seeds, rest)).encode()).hexdigest()[:8]

    @property
    def identity(self) -> str:
        """Equal for a file, or a mapping with a title, and its later edits."""
        included = self.path in studies().values()
        name = self.name if included or not self.path else str(self.path)
        return " ".join(filter(None, [name, self.fingerprint, *self.arguments[1:]]))


def _check_analyses(spec: Spec, design: Design, own: Container[str] = CHECKS) -> None:
    """A profile may lack the cells of those that are not its `own`."""
    for key, check in CHECKS.items():
        for number, analysis in enumerate(getattr(spec, key), 1):
            try:
                check(analysis, design, key in own)
            except InputError as error:
                if key in own or not isinstance(error, Absent):
                    raise InputError(f"{key}.{number}: {error}") from None


def plan(source: Source, profile: str = FULL, seed: int | None = None, replicates: int | None = None) -> Plan:
    path = None if isinstance(source, Mapping) else locate(source)
    whole, text = read(path or source)
    spec = whole.at(profile)
    design = expand(spec, seed, replicates)
    complete = design if spec is whole else expand(whole)
    for factor in (name for name in whole.factors if name not in (*complete.axes, *design.axes)):
        raise InputError(f"the factor {factor} is never used; list its levels in [grid] or in a slice")
    _check_analyses(whole, complete)
    if spec is not whole:
        _check_analyses(spec, design, whole.profiles.get(profile, ()))
    name = path.stem if path else spec.title or "sweep"
    given = {"--profile": None if profile == FULL else profile, "--seed": seed, "--replicates": replicates}
    flags = (word for flag, value in given.items() if value is not None for word in (flag, str(value)))
    arguments = (name if path in studies().values() else str(source), *flags)
    return Plan(name, profile, spec, design, path, text, arguments, whole, complete)
