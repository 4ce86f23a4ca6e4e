"""Which version of fl changed the results of which cells.

For a change that alters what a config gives, raise `RESULTS_VERSION` if it has been released, and add a row.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from fl.config import Config
from fl.inference import Method, method_class
from fl.inference.optimise.objective import weight_names
from fl.inference.optimise.optimiser import Optimiser
from fl.models import Model
from fl.models.module import ModuleModel
from fl.runs.provenance import RESULTS_VERSION, results_version


class Subject(NamedTuple):
    """What a cell computes."""

    config: Config
    model: Model
    method: Method | None
    """None in a cell that fits nothing."""
    has_gaps: bool = False
    """Whether some of its table's rows lack a target."""


class Change(NamedTuple):
    version: int
    """The first whose results have it."""
    phrase: str
    affects: Callable[[Subject], bool]
    spares_converged: bool = False
    """Whether it changes only how well chains mix, so that only a run which ended unconverged is outdated."""


def _may_lengthen_trajectories(cell: Subject) -> bool:
    if not isinstance(cell.method, method_class("hmc")) or cell.method.options()["effort"]:
        return False
    return bool(cell.model.depth() and weight_names(cell.model)) and cell.method.problem.y.size > 100


def _is_hmc(cell: Subject) -> bool:
    return isinstance(cell.method, method_class("hmc"))


def _is_empirical_bayes(cell: Subject) -> bool:
    return isinstance(cell.method, method_class("empirical-bayes"))


def _has_stochastic_gradients(cell: Subject) -> bool:
    return isinstance(cell.method, (method_class("sgld"), method_class("sghmc")))


def _may_start_from_the_rows(cell: Subject) -> bool:
    """Whether it does depends on each replicate's rows."""
    if not isinstance(cell.method, Optimiser) or _is_empirical_bayes(cell):
        return False
    return cell.method.copies > 1 and bool(cell.model.terms()) and not weight_names(cell.model)


def _has_another_fan_in(cell: Subject) -> bool:
    if not isinstance(now := cell.model, ModuleModel):
        return False
    before = now.with_fan_in_from_shapes()
    sds = ([getattr(model.module[path], "sd", None) for model in (now, before)] for path in now.paths)
    return any(new.get_value() != old.get_value() for new, old in sds if new is not None and old is not None)


CHANGES = (
    Change(
        2,
        "hmc may now choose long or lifted trajectories for a dense network on more than 100 observations",
        _may_lengthen_trajectories,
    ),
    Change(2, "hmc has more ways to help slow chains", _is_hmc, spares_converged=True),
    Change(2, "rows that lack some of their targets are now kept", lambda cell: cell.has_gaps),
    Change(2, "sgld and sghmc now start from a fit and are preconditioned", _has_stochastic_gradients),
    Change(2, "empirical Bayes has new starts and safeguards", _is_empirical_bayes),
    Change(2, "optimisers may now take some starts for a GP from its rows", _may_start_from_the_rows),
    Change(
        2,
        "the prior variance of Flax modules with attention, stacked layers or embeddings has been corrected",
        _has_another_fan_in,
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
    spared = [
        change.phrase for change in CHANGES if change.spares_converged and tags.get("converged") != "false"
    ]
    return (
        "; ".join(phrase for phrase, since in changes.items() if since > made_by and phrase not in spared)
        or None
    )
