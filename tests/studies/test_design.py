import re

import pytest

from fl.errors import InputError
from fl.studies.planning.files import studies
from fl.studies.planning.plan import plan
from fl.studies.planning.selection import entries_of
from fl.studies.planning.spec import Quantity

ARMS = {"arms": {"RFF": {"model.kind": "rff"}, "GP": {"model": {"kind": "gp"}}}}
GRID = ARMS | {"grid": {"data.n_train": [0, 4, 8]}}
CLAIM = {"claim": "c", "metric": "f/error", "expect": "below"}


def test_a_grid_is_crossed_with_arms_and_seeds_over_the_base():
    design = plan(
        ARMS | {"base": {"data": {"noise": 0.3}}, "grid": {"model.width": [8, 32], "seed": [3, 1]}}
    ).design
    found = [
        (p.labels, p.config.model.kind, p.config.model.width, p.config.data.noise) for p in design.points
    ]
    assert found == [
        ({"arm": arm, "model.width": width}, arm.lower(), width, 0.3)
        for arm in ("RFF", "GP")
        for width in (8, 32)
    ]
    assert (design.seeds, len(design)) == ((3, 1), 8)


def test_slices_share_the_point_where_they_cross():
    slices = {"rows": {"data.n_train": [4, 8]}, "width": {"model.width": [2, 16]}}
    design = plan({"base": {"model.width": 16, "data.n_train": 8}, "slices": slices}).design
    assert [(*p.labels.values(), p.slices) for p in design.points] == [
        (4, 16, ("rows",)),
        (8, 16, ("rows", "width")),
        (8, 2, ("width",)),
    ]


def test_a_profile_and_the_flags_resize_a_sweep():
    quick = {"replicates": 2, "base": {"model": {"width": 4}}, "grid": {"arm": ["GP"]}}
    source = GRID | {"replicates": 10, "base": {"data.noise": 0.2, "seed": 5}, "profiles": {"quick": quick}}
    assert plan(source).design.seeds == tuple(range(5, 15))
    assert plan(source, seed=100, replicates=3).design.seeds == (100, 101, 102)
    small = plan(source, "quick").design
    assert len(small) == 6
    assert {(p.config.model.width, p.config.data.noise) for p in small.points} == {(4, 0.2)}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"gird": {}}, "no key gird; did you mean grid?"),
        ({"grid": {"model.widht": [1]}}, "no option model.widht; did you mean model.width?"),
        ({"arms": {"A": {"model": {"knid": "gp"}}}}, "in arms.A: there is no option model.knid"),
        ({"base": {"cell.knid": "gp"}}, "did you mean cell.kind?"),
        ({"base": {"cell.draws": 5}}, "cell.draws does nothing in a fit cell"),
        ({"grid": {"model.width": [8, 0]}}, "at model.width 0: --model.width 0: should be greater"),
        ({"grid": {"model.width": []}}, "one or more different values"),
        ({"grid": {"seed": [1, 1]}}, "one or more different values"),
        ({"grid": {"seed": [1, -1]}}, "--seed -1"),
        ({"grid": {"seed": [1]}, "replicates": 2}, "not both"),
        ({"replicates": 10**12}, "from 1 to 100,000"),
        (
            {"grid": {f"seeds.{s}": [*range(999)] for s in ("noise", "inputs", "teacher")}},
            "997,002,999 cells",
        ),
        (ARMS | {"grid": {"model.kind": ["bnn"]}}, "sets model.kind, and so does another axis"),
        (ARMS | {"slices": {"a": {"arm": "BNN"}}}, "arm has no level 'BNN'"),
        (
            GRID | {"hypotheses": [CLAIM | {"contrast": {"data.n_train": [8, [4, 8]]}}]},
            "its sides share cells",
        ),
        (GRID | {"hypotheses": [CLAIM | {"where": {"slice": [["a"]]}}]}, "there is no slice"),
        (ARMS | {"grid": {"arm": [{"a": 1}]}}, "arm has no level"),
        ({"arms": {"1": {}, "1.0": {}}}, "the same number"),
        (
            {"factors": {"s": {"a": {"data.noise": 0.2}}}, "hypotheses": [CLAIM | {"slope": "model.width"}]}
            | {"slices": {"a": {"model.width": [8, 32]}, "b": {"s": "a", "model.width": 8}}},
            "only some have s a",
        ),
        (
            {"arms": {"A": {}, "B": {}, "C": {"model.width": 2}}}
            | {"slices": {"a": {"arm": "A", "model.width": 8}, "b": {"arm": "B"}}}
            | {"hypotheses": [CLAIM | {"contrast": {"arm": ["A", "B"]}}]},
            "only some have model.width",
        ),
        (GRID | {"hypotheses": [CLAIM | {"table": "t", "each": "arm"}]}, "a table needs two axes"),
        (GRID | {"hypotheses": [CLAIM | {"pick": "amr"}]}, "hypotheses.1: there is no axis amr"),
        (
            GRID | {"rankings": [{"when": "w", "metric": ["a", "b"]}]},
            "rankings.1: a ranking takes one metric",
        ),
        (GRID | {"rankings": [{"when": "w", "metric": "m", "where": {"arm": "GP"}}]}, "two values of arm"),
        ({"factors": {"size": {"a": {}}}}, "size is never used"),
        (GRID | {"hypotheses": [{"claim": "c", "metirc": "m"}]}, "hypotheses.1.metirc; did you mean metric?"),
        (GRID | {"hypotheses": [CLAIM | {"expect": "near"}]}, "and a margin go together"),
        (GRID | {"hypotheses": [CLAIM | {"slope": "data.n_tain"}]}, "did you mean data.n_train?"),
        (GRID | {"hypotheses": [CLAIM | {"slope": "data.n_train"}]}, "log x is undefined at data.n_train 0"),
        (GRID | {"hypotheses": [CLAIM | {"contrast": {"arm": ["RFF", "G"]}}]}, "no cell here has arm G"),
        (
            GRID | {"figures": [{"metric": "m", "x": "model.width"}]},
            "figures.1: there is no axis model.width",
        ),
        (
            GRID
            | {"slices": {"a": {"arm": "GP"}, "b": {"arm": "RFF", "data.n_train": [0, 4]}}}
            | {"hypotheses": [CLAIM | {"contrast": {"arm": ["RFF", "GP"]}}]},
            "only some have data.n_train 8",
        ),
    ],
)
def test_a_mistake_is_refused_by_name(source, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(source)


def test_a_profiles_own_claims_are_checked_and_so_are_those_that_it_spoils():
    slope = CLAIM | {"slope": "data.n_train"}
    profiles = {"typo": {"hypotheses": [CLAIM | {"each": "amr"}]}, "zero": {"grid": {"data.n_train": [0, 4]}}}
    for profile, message in ("typo", "no axis amr"), ("zero", "log x is undefined"):
        with pytest.raises(InputError, match=message):
            plan({"grid": {"data.n_train": [2, 4]}, "hypotheses": [slope], "profiles": profiles}, profile)


def test_where_drops_cells_at_a_default_and_keeps_an_arm_that_lacks_the_axis():
    arms = {"BNN": {}, "mean": {"model.kind": "average"}}
    slices = {"a": {"model.lengthscale": [0.1, 1]}, "b": {"arm": "mean", "model.copies": 4}}
    design = plan({"arms": arms, "slices": slices}).design

    def kept(where):
        return [tuple(e.labels.values())[:3] for e in entries_of(Quantity(metric="m", where=where), design)]

    assert kept({"model.lengthscale": 0.1}) == [("BNN", 0.1, None), ("mean", 0.1, 1)]
    assert kept({"model.copies": 4}) == [("BNN", 0.1, None), ("BNN", 1, None), ("mean", 0.5, 4)]


def test_a_file_with_a_byte_order_mark_and_crlf_is_the_same_sweep(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes('\ufeff[grid]\r\n"model.width" = [8, 32]\r\n'.encode())
    assert plan(path).design == plan({"grid": {"model.width": [8, 32]}}).design


@pytest.mark.parametrize("name", studies())
def test_each_study_has_enough_replicates_and_a_small_quick_profile(name):
    full, quick = plan(name), plan(name, "quick")
    assert len(full.design.seeds) >= 10 and full.spec.hypotheses and full.spec.figures
    assert len(quick.design) <= 20
    if full.spec.answer:
        assert len(plan(name, "cluster").design) > len(full.design) and not quick.spec.answer
