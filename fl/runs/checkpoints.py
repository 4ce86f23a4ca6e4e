"""A run's `Progress` in Orbax. A checkpoint appears whole or not at all, whenever the process is killed."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fl.errors import InputError
from fl.inference import Method, Progress
from fl.runs import FORMAT
from fl.runs.trees import leaves_of, prefixed, require_format, under, with_leaves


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
    # Orbax refuses empty arrays, and gives meaning to some characters of a name.
    numbered = {str(number): array for number, array in enumerate(arrays.values()) if array.size}
    with _orbax(folder, writing=True) as (args, manager):
        content = args.Composite(index=args.JsonSave(index), arrays=args.StandardSave(numbered))
        # Saves are numbered in turn, since Orbax would skip one whose step is not new.
        manager.save((manager.latest_step() or 0) + 1, args=content, force=True)


def restore(folder: Path, method: Method) -> tuple[Progress, Cost] | None:
    """The latest checkpoint, or None if there is none. Nothing on disk is changed."""
    arrays = _read(folder) if folder.exists() else None
    if arrays is None:
        return None
    state = with_leaves(method.init().state, under("state", arrays), "the checkpoint")
    marks = {name: value.item() for name, value in under("marks", arrays).items()}
    records = under("records", arrays)
    return Progress(state, int(arrays["step"]), marks, [records] if records else []), Cost(*arrays["cost"])


def _read(folder: Path) -> dict[str, np.ndarray] | None:
    with _orbax(folder, writing=False) as (args, manager):
        if (latest := manager.latest_step()) is None:
            return None
        try:
            index = manager.restore(latest, args=args.Composite(index=args.JsonRestore()))["index"]
            require_format(index["format"], "the checkpoint")
            blank = {name: np.empty(shape, dtype) for name, shape, dtype in index["arrays"]}
            wanted = {str(number): array for number, array in enumerate(blank.values()) if array.size}
            found = manager.restore(latest, args=args.Composite(arrays=args.StandardRestore(wanted)))[
                "arrays"
            ]
        except InputError:
            raise
        except Exception as error:  # Orbax reports a damaged file as a bare Exception.
            raise InputError(
                f"the checkpoint cannot be read; delete {folder} to resume from the start"
            ) from error
    return {name: np.asarray(found.get(str(number), a)) for number, (name, a) in enumerate(blank.items())}


@contextlib.contextmanager
def _orbax(folder: Path, writing: bool) -> Iterator[tuple[Any, Any]]:
    """Orbax's `args` and a manager. It takes a second to import, which closed-form runs are spared."""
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
        with ocp.CheckpointManager(folder, options=options) as manager:
            yield ocp.args, manager
    finally:
        root.removeHandler(silent)
