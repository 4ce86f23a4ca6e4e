"""What a sweep is to do. All that can be refused without loading JAX is refused here."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl.errors import InputError
from fl.studies.design import Design, expand
from fl.studies.selection import Absent, cases_of, check_chart
from fl.studies.spec import FULL, Source, Spec, locate, read, studies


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

    @property
    def identity(self) -> str:
        """Equal for a sweep and its later edits."""
        included = self.path in studies().values()
        return " ".join([self.name if included or not self.path else str(self.path), *self.arguments[1:]])


def _check_each(key: str, analyses: Sequence[Any], check: Callable, design: Design, strict: bool) -> None:
    for number, analysis in enumerate(analyses, 1):
        try:
            check(analysis, design, strict)
        except InputError as error:
            if strict or not isinstance(error, Absent):
                raise InputError(f"{key}.{number}: {error}") from None


def _check_analyses(spec: Spec, design: Design, own: Container[str] = ("hypotheses", "figures")) -> None:
    """A profile may lack the cells of those that are not its `own`."""
    _check_each("hypotheses", spec.hypotheses, cases_of, design, "hypotheses" in own)
    _check_each("figures", spec.figures, check_chart, design, "figures" in own)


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
    return Plan(
        name, profile, spec, design, path, text, (name if path in studies().values() else str(source), *flags)
    )
