"""What a run was computed with, as MLflow tags."""

import contextlib
import getpass
import json
import platform
import subprocess
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path

LIBRARIES = ("fl", "jax", "jaxlib", "blackjax", "flax", "optax", "numpy", "scipy")
"""Those that decide the bits of a result."""
RECORDERS = ("mlflow", "orbax-checkpoint")
COMMIT = "mlflow.source.git.commit"
RESULTS_VERSION = 2
"""It rises when a config comes to give other results. `fl.studies.execution.changes` says which configs."""
RESULTS_TAG = "fl.results_version"


def results_version(tags: Mapping[str, str]) -> int:
    """That of the run with these tags. The first release logged none."""
    return int(tags.get(RESULTS_TAG, 1))


def numerics() -> dict[str, str]:
    """A resumed run equals an undisturbed one if these are unchanged."""
    from fl.accelerator import devices

    device, *others = devices()
    kind = platform.machine() if device.platform == "cpu" else device.device_kind
    count = f"{len(others) + 1} × " if others else ""  # It sets the size of each device's batch.
    return _versions(LIBRARIES) | {"device": f"{device.platform} ({count}{kind})"}


@cache
def origin() -> dict[str, str]:
    tags = {"mlflow.source.name": "fl", "version.python": platform.python_version()}
    tags[RESULTS_TAG] = str(RESULTS_VERSION)
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        tags["mlflow.user"] = getpass.getuser()
    return tags | _versions(RECORDERS) | numerics() | _commit()


def _versions(names: tuple[str, ...]) -> dict[str, str]:
    versions = {}
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):  # A checkout runs without being installed.
            versions[f"version.{name}"] = metadata.version(name)
    return versions


def _commit() -> dict[str, str]:
    """fl's own commit: that of its checkout, or of the git URL that it was installed from."""
    root = Path(__file__).parents[2]
    with contextlib.suppress(OSError, subprocess.SubprocessError, metadata.PackageNotFoundError, KeyError):
        if (root / ".git").exists():
            changes = _git(root, "status", "--porcelain", "--", "fl")
            return {
                COMMIT: _git(root, "rev-parse", "HEAD"),
                "mlflow.source.git.dirty": str(bool(changes)).lower(),
            }
        source = json.loads(metadata.distribution("fl").read_text("direct_url.json") or "{}")
        return {COMMIT: source["vcs_info"]["commit_id"]}
    return {}


def _git(root: Path, *args: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(root), *args]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
