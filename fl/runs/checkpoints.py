"""A run's `Progress` in Orbax. A checkpoint appears whole or not at all, whenever the process is killed."""

import contextlib
import errno
import logging
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fl.errors import InputError
from fl.inference import Method, Progress
from fl.runs import FORMAT
from fl.runs.trees import Arrays, leaves_of, prefixed, require_format, under, with_leaves

CHUNK_BYTES = 2**26
PART, MANIFEST = "arrays/ocdbt.process_0", "manifest.ocdbt"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Cost(NamedTuple):
    """What inference has taken so far, over all resumes."""

    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0


def save(folder: Path, progress: Progress, cost: Cost) -> None:
    arrays = {
        "step": np.asarray(progress.step),
        "cost": np.asarray(cost),
        **prefixed("marks", progress.marks),
        **prefixed("state", leaves_of(progress.state)),
        **prefixed("records", progress.records),
    }
    index = {"format": FORMAT, "arrays": [(name, a.shape, a.dtype.name) for name, a in arrays.items()]}
    # Orbax writes arrays side by side, and if the disk fills, each one that is left prints a traceback.
    packed = np.concatenate([array.ravel().view(np.uint8) for array in arrays.values()])
    with _needing_room(folder), _orbax(folder, writing=True) as (ocp, manager):
        chunks = {"packed": ocp.SaveArgs(chunk_byte_size=CHUNK_BYTES)}
        content = ocp.args.Composite(
            index=ocp.args.JsonSave(index), arrays=ocp.args.StandardSave({"packed": packed}, chunks)
        )
        # Saves are numbered in turn, since Orbax would skip one whose step is not new.
        manager.save((manager.latest_step() or 0) + 1, args=content, force=True)


@contextlib.contextmanager
def _needing_room(folder: Path) -> Iterator[None]:
    """Orbax reports a full disk as any of several errors, with the system's cause somewhere in their text."""
    try:
        yield
    except Exception as error:
        for cause in map(os.strerror, NO_ROOM):
            if cause in f"{error} {error.__cause__}":
                # The unfinished save holds the room that MLflow needs to record the failure.
                for draft in folder.glob("*.orbax-checkpoint-tmp*"):
                    shutil.rmtree(draft, ignore_errors=True)
                raise OSError(f"cannot save a checkpoint in {folder}: {cause}; free some space") from error
        raise


def restore(folder: Path, method: Method) -> tuple[Progress, Cost] | None:
    """The latest checkpoint, or None if there is none. Nothing on disk is changed."""
    arrays = _read(folder) if folder.exists() else None
    if arrays is None:
        return None
    first = method.init().state
    added = {name: leaf for name, leaf in leaves_of(first).items() if name.startswith(method.added_state)}
    state = with_leaves(first, added | under("state", arrays), "the checkpoint")
    marks = {name: value.item() for name, value in under("marks", arrays).items()}
    records = under("records", arrays)
    return Progress(state, int(arrays["step"]), marks, [records] if records else []), Cost(*arrays["cost"])


def _read(folder: Path) -> Arrays | None:
    with _orbax(folder, writing=False) as (ocp, manager):
        if (latest := manager.latest_step()) is None:
            return None
        if _is_unmerged(folder / str(latest)):
            return _read_unmerged(folder / str(latest))

        def restored(blank: Arrays) -> Arrays:
            return manager.restore(latest, args=ocp.args.Composite(arrays=ocp.args.StandardRestore(blank)))[
                "arrays"
            ]

        try:
            index = manager.restore(latest, args=ocp.args.Composite(index=ocp.args.JsonRestore()))["index"]
            require_format(index["format"], "the checkpoint")
            blank = {name: np.empty(shape, dtype) for name, shape, dtype in index["arrays"]}
            return (_numbered if index["format"] == 1 else _unpacked)(blank, restored)
        except InputError:
            raise
        except Exception as error:  # Orbax reports a damaged file as a bare Exception.
            raise InputError(
                f"the checkpoint cannot be read; delete {folder} to resume from the start"
            ) from error


def _unpacked(blank: Arrays, restored: Callable[[Arrays], Arrays]) -> Arrays:
    ends = np.cumsum([array.nbytes for array in blank.values()])
    parts = np.split(np.asarray(restored({"packed": np.empty(ends[-1], np.uint8)})["packed"]), ends[:-1])
    for array, part in zip(blank.values(), parts, strict=True):
        array.reshape(-1).view(np.uint8)[:] = part
    return blank


def _numbered(blank: Arrays, restored: Callable[[Arrays], Arrays]) -> Arrays:
    """Format 1 holds each array that is not empty under its number."""
    found = restored({str(number): array for number, array in enumerate(blank.values()) if array.size})
    return {name: np.asarray(found.get(str(number), a)) for number, (name, a) in enumerate(blank.items())}


def _is_unmerged(step: Path) -> bool:
    """Format 1 is in OCDBT, which finds no parts to merge if the path has [ ] in it."""
    return (step / PART / MANIFEST).exists() and not (step / "arrays" / MANIFEST).exists()


def _read_unmerged(step: Path) -> Arrays | None:
    """The one part is a whole database, so it is read from a copy in which it stands for the merged one."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(step, Path(folder) / step.name)
        for entry in (copy / PART).iterdir():
            entry.rename(copy / "arrays" / entry.name)
        (copy / PART).rmdir()
        return _read(Path(folder))


@contextlib.contextmanager
def _orbax(folder: Path, writing: bool) -> Iterator[tuple[Any, Any]]:
    """Orbax and a manager. It takes a second to import, which closed-form runs are spared."""
    # Unless the root logger has a handler, Orbax installs one that prints.
    root, silent = logging.getLogger(), logging.NullHandler()
    root.addHandler(silent)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            import orbax.checkpoint as ocp

        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(1),
            enable_async_checkpointing=False,
            create=writing,
            cleanup_tmp_directories=writing,
        )
        # OCDBT takes a path for a pattern, so it fails in a folder such as `exp [v2]`. Orbax still reads it.
        handlers = {
            "index": ocp.JsonCheckpointHandler(),
            "arrays": ocp.StandardCheckpointHandler(use_ocdbt=False),
        }
        with ocp.CheckpointManager(folder, options=options, item_handlers=handlers) as manager:
            yield ocp, manager
    finally:
        root.removeHandler(silent)
