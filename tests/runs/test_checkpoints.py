import json
import resource
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from fl.errors import InputError
from fl.inference import Progress
from fl.runs import FORMAT
from fl.runs.checkpoints import Cost, restore, save


class State(NamedTuple):
    weights: Any
    rest: Any


def method_with(state):
    return SimpleNamespace(init=lambda: Progress(state), added_state=())


def state_of(rungs, seed):
    rng = np.random.default_rng(seed)
    rest = {
        "none": None,
        "empty": ({}, ()),
        "no rows": np.zeros((rungs, 0), np.float32),
        "flags": rng.random(rungs) < 0.5,
        "count": np.int32(seed),
        "python": (seed, seed > 0, seed / 3),
        "key": jax.random.key(seed),
        "odd": np.array([np.nan, -np.inf, -0.0, 5e-324]) * seed,
    }
    return State({"network/layers/0": rng.normal(size=(rungs, 3)).T, "a.b": jax.numpy.ones(2) / 3}, rest)


def test_everything_comes_back_bit_for_bit_in_the_shapes_it_had(tmp_path):
    records = {"theta/w": np.arange(12.0).reshape(2, 6) / 7, "divergent": np.eye(2, 6, dtype=bool)}
    chunks = [{name: values[:, part] for name, values in records.items()} for part in (slice(2), slice(2, 6))]
    saved = Progress(state_of(5, seed=2), 6, {"warmup_end": 3, "best": -np.inf, "share": 0.1}, chunks)
    save(tmp_path, Progress(state_of(1, seed=1), 6), Cost())
    save(tmp_path, saved, Cost(1.5, 2.5))
    progress, cost = restore(tmp_path, method_with(state_of(1, seed=1)))
    assert (progress.step, progress.marks, cost) == (6, saved.marks, (1.5, 2.5))
    assert type(progress.marks["warmup_end"]) is int
    assert progress.state.rest.pop("key") == saved.state.rest.pop("key")
    assert [type(value) for value in progress.state.rest["python"]] == [int, bool, float]
    found, expected = (progress.state, progress.records), (saved.state, records)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(*(map(np.asarray, jax.tree.leaves(tree)) for tree in (found, expected)), strict=True):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    assert len(list(tmp_path.iterdir())) == 1


def test_an_empty_state_is_a_checkpoint_and_an_empty_folder_is_not(tmp_path):
    assert restore(tmp_path, method_with({})) is None
    save(tmp_path, Progress({}, 4), Cost())
    assert restore(tmp_path, method_with({}))[0] == Progress({}, 4)


def test_a_foreign_newer_or_damaged_checkpoint_is_refused(tmp_path):
    save(tmp_path, Progress({"a": np.ones(2)}), Cost())
    with pytest.raises(InputError, match="lays it out differently"):
        restore(tmp_path, method_with({"b": np.ones(2)}))
    method = method_with({"a": np.ones(2)})
    for path in tmp_path.glob("1/arrays/*/0"):
        path.write_bytes(b"")
    with pytest.raises(InputError, match="cannot be read; delete"):
        restore(tmp_path, method)
    (tmp_path / "1/index/metadata").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match="upgrade fl"):
        restore(tmp_path, method)


def save_in_format_1(folder, progress, cost):
    arrays = {"step": np.asarray(progress.step), "cost": np.asarray(cost), "state/a": progress.state["a"]}
    index = {"format": 1, "arrays": [(name, a.shape, a.dtype.name) for name, a in arrays.items()]}
    numbered = ocp.args.StandardSave({str(number): a for number, a in enumerate(arrays.values())})
    with ocp.CheckpointManager(folder) as manager:
        manager.save(1, args=ocp.args.Composite(index=ocp.args.JsonSave(index), arrays=numbered))


@pytest.mark.parametrize("saver", [save, save_in_format_1])
@pytest.mark.parametrize("name", ["exp [v2]", "a*b? {c} %20 #é"])
def test_a_checkpoint_comes_back_from_a_folder_of_any_name(name, saver, tmp_path):
    folder, state = tmp_path / name / "checkpoints", {"a": np.arange(9000.0)}
    saver(folder, Progress(state, 3), Cost())
    files = sorted(folder.rglob("*"))
    np.testing.assert_array_equal(restore(folder, method_with(state))[0].state["a"], state["a"])
    assert sorted(folder.rglob("*")) == files
    save(folder, Progress(state, 4), Cost())
    assert restore(folder, method_with(state))[0].step == 4


def test_a_save_without_room_says_so_and_keeps_the_last_checkpoint(tmp_path, capfd):
    """A limit on the size of files stands in for a full disk."""
    state = {name: np.random.default_rng(0).random(400_000) for name in "abc"}
    save(tmp_path, Progress(state, 1), Cost())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with pytest.raises(
            OSError, match=r"^cannot save a checkpoint in .*: File too large; free some space$"
        ):
            save(tmp_path, Progress(state, 2), Cost())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert capfd.readouterr() == ("", "")
    assert restore(tmp_path, method_with(state))[0].step == 1
    save(tmp_path, Progress(state, 3), Cost())
    assert len(list(tmp_path.iterdir())) == 1
