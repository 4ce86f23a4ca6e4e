"""One MLflow run: its folder, what is logged to it, and its status."""

import contextlib
import math
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from fl.errors import InputError
from fl.runs import database

LONGEST_VALUE = 5000
"""Every MLflow backend holds a tag or a parameter of this length."""
FAILURE = "failure"
DESCRIPTION, OWN_DESCRIPTION = "mlflow.note.content", "mlflow.fl.description"
"""The Markdown that heads a run's page, which the user can edit, and the part of it that fl last wrote."""


class Place(Protocol):
    """What a run needs of its `Store`."""

    root: Path
    runs: Path
    database: Path
    server: str | None

    @property
    def client(self) -> MlflowClient: ...

    def complaint(self, error: BaseException) -> str: ...


class Tracker:
    """Files are written to `artifacts`. That is the run's own folder, or a copy if there is a server."""

    def __init__(self, store: Place, run: Run) -> None:
        self.store, self.run = store, run
        self.run_id: str = run.info.run_id
        self.folder = store.runs / self.run_id
        self.artifacts, self.checkpoints = self.folder / "artifacts", self.folder / "checkpoints"

    @property
    def holds_copy(self) -> bool:
        """A server that was started on a local store keeps that store's folders, so they are no copies."""
        if not self.store.server:
            return False
        uri = self.run.info.artifact_uri
        return (
            not is_local_uri(uri) or Path(local_file_uri_to_path(uri)).resolve() != self.artifacts.resolve()
        )

    def refresh(self) -> None:
        self.run = self.store.client.get_run(self.run_id)

    def log(
        self,
        params: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, Any] | None = None,
        step: int = 0,
    ) -> None:
        self.store.client.log_batch(
            self.run_id,
            _finite((key, value, step) for key, value in (metrics or {}).items()),
            [Param(key, str(value)[:LONGEST_VALUE]) for key, value in (params or {}).items()],
            [RunTag(key, str(value)[:LONGEST_VALUE]) for key, value in (tags or {}).items()],
        )

    def describe(self, paragraphs: Iterable[str]) -> None:
        """Replace fl's Markdown at the head of the run's page. Lines that the user wrote stay above it.

        A paragraph for which a tag has no room is left out.
        """
        tags = self.store.client.get_run(self.run_id).data.tags
        earlier = set(filter(None, tags.get(OWN_DESCRIPTION, "").splitlines()))
        theirs = "\n".join(
            line for line in tags.get(DESCRIPTION, "").splitlines() if line not in earlier
        ).strip()
        ours: list[str] = []
        for paragraph in filter(None, paragraphs):
            if len("\n\n".join([theirs, *ours, paragraph])) <= LONGEST_VALUE:
                ours.append(paragraph)
        whole = {DESCRIPTION: "\n\n".join([theirs, *ours]).strip()} if ours else {}
        self.log(tags=whole | {OWN_DESCRIPTION: "\n\n".join(ours)})

    def log_points(self, points: Iterable[tuple[str, float, int]]) -> None:
        """Points (key, value, step) of curves."""
        self.store.client.log_batch(self.run_id, _finite(points))

    def delete_tags(self, keys: Iterable[str]) -> None:
        for key in self.run.data.tags.keys() & set(keys):
            self.store.client.delete_tag(self.run_id, key)

    def delete_metrics(self, keys: Iterable[str]) -> None:
        """A server has no way to do this, and keeps them."""
        if not self.store.server:
            database.delete_metrics(self.store.database, self.run_id, keys)

    def download(self, last: str) -> None:
        """Copy a server's artifacts. Each file appears whole, and the one named `last` after all others."""
        self.artifacts.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as draft:
            self.store.client.download_artifacts(self.run_id, "", draft)
            for path in sorted(Path(draft).rglob("*"), key=lambda path: (path.name == last, path)):
                target = self.artifacts / path.relative_to(draft)
                if path.is_dir():
                    target.mkdir(exist_ok=True)
                else:
                    path.replace(target)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep other processes from this run. The system frees the lock if its holder is killed."""
        try:
            self.artifacts.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.folder / "lock").acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"run {self.run_id} is running in another process; stop that one first"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}; check --store") from error
        with lock:
            yield

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The run is RUNNING in the block, and then FINISHED, KILLED or FAILED, with the cause in a tag."""
        client = self.store.client
        try:
            self.artifacts.mkdir(parents=True, exist_ok=True)
            if self.run.info.status != "RUNNING":
                client.update_run(self.run_id, status="RUNNING")
                self.delete_tags([FAILURE])
            yield
            if self.holds_copy:
                client.log_artifacts(self.run_id, str(self.artifacts))
            client.set_terminated(self.run_id)
        except BaseException as error:
            # If the store itself is what failed, the first error is the one to report.
            with contextlib.suppress(MlflowException):
                self.log(tags={FAILURE: f"{type(error).__name__}: {error}"})
                client.set_terminated(self.run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
            if isinstance(error, MlflowException):
                raise OSError(f"cannot log to {self.store}: {self.store.complaint(error)}") from error
            raise


def _finite(points: Iterable[tuple[str, float, int]]) -> list[Metric]:
    now = int(1000 * time.time())
    return [Metric(key, float(value), now, int(step)) for key, value, step in points if math.isfinite(value)]
