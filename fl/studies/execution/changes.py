"""Which version of fl changed the results of which cells.

For a change that alters what a config gives, raise `RESULTS_VERSION` if it has been released, and add a row.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from fl.config import Config
from fl.inference import Method, method_class
from fl.inference.optimise.objective import weight_names
from fl.models import Model
from fl.models.module import ModuleModel
from fl.runs.provenance import RESULTS_VERSION, results_version


class Subject(NamedTuple):
    """What a cell computes."""

    config: Config
    model: Model
    method: Method | None
    """None in a cell that fits nothing."""


class Change(NamedTuple):
    version: int
    """The first whose results have it."""
    phrase: str
    affects: Callable[[Subject], bool]


def _may_lengthen_trajectories(cell: Subject) -> bool:
    if not isinstance(cell.method, method_class("hmc")) or cell.method.options()["effort"]:
        return False
    return bool(cell.model.depth() and weight_names(cell.model)) and cell.method.problem.y.size > 100


def _is_empirical_bayes(cell: Subject) -> bool:
    return isinstance(cell.method, method_class("empirical-bayes"))


def _may_have_heads_or_stacks(cell: Subject) -> bool:
    """Both have parameters with more than two axes. So has a convolution, which shapes cannot tell apart."""
    is_own_module = isinstance(cell.model, ModuleModel) and cell.config.model.kind != "cnn"
    return is_own_module and any(values.ndim > 2 for values in cell.model.theta().values())


CHANGES = (
    Change(
        2,
        "hmc may now choose long or lifted trajectories for a dense network on more than 100 observations",
        _may_lengthen_trajectories,
    ),
    Change(2, "empirical Bayes has new starts and safeguards", _is_empirical_bayes),
    Change(
        2,
        "the prior variance of Flax modules with attention or stacked layers has been corrected",
        _may_have_heads_or_stacks,
    ),
)


def changes_to(cell: Subject) -> dict[str, int]:
    """The phrase of each change that affects the cell, with its version."""
    return {change.phrase: change.version for change in CHANGES if change.affects(cell)}


def why_outdated(tags: Mapping[str, str], changes: Mapping[str, int]) -> str | None:
    """Why a run with these tags may differ from one made today, given the `changes_to` its cell."""
    made_by = results_version(tags)
    if made_by > RESULTS_VERSION:
        return "a later version of fl, whose results may differ, made it"
    return "; ".join(phrase for phrase, version in changes.items() if version > made_by) or None
