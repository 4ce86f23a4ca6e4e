"""Where runs are kept: `mlflow.db` and `mlruns/` in one folder, or an MLflow server."""

import contextlib
import itertools
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

from fl.errors import InputError
from fl.runs import FORMAT, database
from fl.runs.provenance import origin
from fl.runs.tracker import Tracker

EXPERIMENT = "fl"
KIND = "fl.kind"
LONGEST_NAME = 250
Folder = str | os.PathLike | None


def check_name(name: str | None) -> None:
    if name is None:
        return
    if name == "latest":
        raise InputError("--name latest is kept for the latest run; choose another")
    if not name.strip() or len(name) > LONGEST_NAME or not name.isprintable():
        raise InputError(f"--name needs 1 to {LONGEST_NAME} printable characters")


def fresh_name(*words: str) -> str:
    return "-".join([*words, secrets.token_hex(3)])[-LONGEST_NAME:]


class Store:
    """Nothing is created before the first `start`. With a server, the folder holds checkpoints and copies."""

    def __init__(self, folder: Folder = None) -> None:
        self.root = Path(folder or ".").expanduser().resolve()
        self.database = self.root / "mlflow.db"
        self.runs = self.root / "mlruns" / EXPERIMENT
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        # A folder that was asked for wins over another local database.
        self.server = uri if uri and not (folder and uri.startswith("sqlite:")) else None
        self._client: MlflowClient | None = None

    def __str__(self) -> str:
        return re.sub(r"//[^/]*@", "//", self.server) if self.server else str(self.root)

    @property
    def client(self) -> MlflowClient:
        if self._client is None:
            if not self.server and not self.database.exists():
                raise InputError(f"there are no runs in {self}; name the folder of mlflow.db with --store")
            with self._opening():
                self._client = MlflowClient(self.server or database.uri_of(self.database))
                self._client.search_experiments(max_results=1)
                self._follow_move()
        return self._client

    def start(self, kind: str, name: str | None = None, tags: Mapping[str, str] | None = None) -> Tracker:
        """A new run. It appears with all its tags at once."""
        check_name(name)
        tags = {KIND: kind, "fl.format": str(FORMAT), **origin(), **(tags or {})}
        run = self.client_for_writing().create_run(
            self.experiment(), tags=tags, run_name=name or fresh_name(kind)
        )
        return Tracker(self, run)

    def client_for_writing(self) -> MlflowClient:
        with self._locked():
            if not self.server and not self.database.exists():
                database.create(self.database)
        return self.client

    def experiment(self) -> str:
        """The id of the experiment that new runs join. A deleted one keeps its name, so more are numbered."""
        client, location = self.client_for_writing(), None if self.server else self.runs.as_uri()
        with self._locked():
            for name in itertools.chain([EXPERIMENT], (f"{EXPERIMENT}-{n}" for n in itertools.count(2))):
                if client.get_experiment_by_name(name) is None:
                    try:
                        return client.create_experiment(name, location, {KIND: "runs"})
                    except MlflowException as error:  # Another machine may have been quicker.
                        if error.error_code != "RESOURCE_ALREADY_EXISTS":
                            raise
                if (found := client.get_experiment_by_name(name)).lifecycle_stage == "active":
                    return found.experiment_id
        raise AssertionError

    def search(self, condition: str = "", kind: str = "train") -> Iterator[Run]:
        """The runs of a kind that meet an MLflow filter, newest first."""
        experiments = [experiment.experiment_id for experiment in self.client.search_experiments()]
        condition, token = " and ".join(filter(None, [f"tags.`{KIND}` = '{kind}'", condition])), None
        while experiments:
            page = self.client.search_runs(experiments, condition, max_results=50, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def find(self, reference: str) -> Run:
        """The training run with this id or name, or `latest`."""
        if reference == "latest":
            runs = list(itertools.islice(self.search(), 1))
        elif re.fullmatch("[0-9a-f]{32}", reference) and (run := self._with_id(reference)):
            runs = [run]
        else:
            # MLflow's filters cannot quote every name, so any odd character is searched for as a wildcard.
            pattern = re.sub(r"[^A-Za-z0-9.-]", "_", reference)
            runs = [r for r in self.search(f"run_name LIKE '{pattern}'") if r.info.run_name == reference]
        if not runs:
            raise InputError(
                f"there is no training run {reference!r} in {self}; give an id, a name or latest"
            )
        if len(runs) > 1:
            ids = ", ".join(run.info.run_id for run in runs[:5])
            raise InputError(f"{len(runs)} runs are named {reference!r}; give an id (newest first: {ids})")
        return runs[0]

    def _with_id(self, run_id: str) -> Run | None:
        return next(self.search(f"run_id = '{run_id}'"), None)

    def _follow_move(self) -> None:
        if not self.server:
            for experiment in self.client.search_experiments(
                ViewType.ALL, filter_string=f"tags.`{KIND}` = 'runs'"
            ):
                if experiment.artifact_location != self.runs.as_uri():
                    database.relocate(self.database, experiment.experiment_id, self.runs.as_uri())

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._opening():
            self.runs.mkdir(parents=True, exist_ok=True)
            with FileLock(self.runs / "lock"):
                yield

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            yield
        except (OSError, MlflowException, sqlalchemy.exc.DBAPIError) as error:
            self._client = None
            cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
            setting = "MLFLOW_TRACKING_URI" if self.server else "--store"
            raise InputError(f"cannot use the store {self}: {cause}; check {setting}") from error
