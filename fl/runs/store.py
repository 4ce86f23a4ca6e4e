"""Where runs are kept: `mlflow.db` and `mlruns/` in one folder, or an MLflow server."""

import contextlib
import itertools
import os
import re
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import sqlalchemy
from alembic.util import CommandError
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType
from mlflow.exceptions import MlflowException

from fl.errors import InputError
from fl.runs import FORMAT, database, view
from fl.runs.provenance import origin
from fl.runs.tracker import OWN_DESCRIPTION, Tracker

EXPERIMENT = "fl"
KIND = "fl.kind"
EXPERIMENT_TAGS = {KIND: "runs", "mlflow.experimentKind": "custom_model_development", view.TAG: view.STATE}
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

    def __init__(self, folder: Folder = None, server: str | None = None) -> None:
        self.root = Path(folder or ".").expanduser().resolve()
        self.database = self.root / "mlflow.db"
        self.runs = self.root / "mlruns" / EXPERIMENT
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        # A folder that was asked for wins over another local database.
        self.server = server or (uri if uri and not (folder and uri.startswith("sqlite:")) else None)
        if self.server and database.is_at(self.database, self.server):
            self.server = None
        self._client: MlflowClient | None = None

    def __str__(self) -> str:
        return re.sub(r"//[^/]*@", "//", self.server) if self.server else str(self.root)

    @property
    def exists(self) -> bool:
        return bool(self.server) or self.database.exists()

    @property
    def client(self) -> MlflowClient:
        if self._client is None:
            if not self.exists:
                raise InputError(f"there are no runs in {self}; name the folder of mlflow.db with --store")
            with self._opening():
                client = MlflowClient(self.server or database.uri_of(self.database))
                for experiment in _experiments(client, ViewType.ALL):
                    if not self.server and experiment.artifact_location != self.runs.as_uri():
                        database.relocate(self.database, experiment.experiment_id, self.runs.as_uri())
            self._client = client
        return self._client

    def start(self, kind: str, name: str | None = None, tags: Mapping[str, str] | None = None) -> Tracker:
        """A new run. It appears with all its tags at once."""
        check_name(name)
        experiment = self.experiment()
        tags = {KIND: kind, "fl.format": str(FORMAT), **origin(), **(tags or {})}
        with self._opening():
            return Tracker(
                self, self.client.create_run(experiment, tags=tags, run_name=name or fresh_name(kind))
            )

    def experiment(self) -> str:
        """The id of the experiment that new runs join. It is created if need be, and so is the store."""
        with self._opening():
            if self.exists and (ours := _experiments(self.client)):
                return ours[0].experiment_id
            self.runs.mkdir(parents=True, exist_ok=True)
            with FileLock(self.runs / "lock"):
                if not self.server and not self.database.exists():
                    database.create(self.database)
                # The name may be taken: by a deleted experiment, by another program, or a moment ago by fl.
                names = itertools.chain([EXPERIMENT], (f"{EXPERIMENT}-{n}" for n in itertools.count(2)))
                while not (ours := _experiments(self.client)):
                    try:
                        location = None if self.server else self.runs.as_uri()
                        return self.client.create_experiment(next(names), location, EXPERIMENT_TAGS)
                    except MlflowException as error:
                        if error.error_code != "RESOURCE_ALREADY_EXISTS":
                            raise
                return ours[0].experiment_id

    def table_link(self) -> str:
        """The table of runs, with fl's columns. An experiment of an earlier release is given them here."""
        experiment = self.experiment()
        try:
            if view.TAG not in self.client.get_experiment(experiment).tags:
                self.client.set_experiment_tag(experiment, view.TAG, view.STATE)
        except MlflowException:  # A store that cannot be written can still be browsed.
            return view.table_link(experiment, has_view=False)
        return view.table_link(experiment)

    def search(self, condition: str = "", kind: str = "train") -> Iterator[Run]:
        """The runs of a kind that meet an MLflow filter, newest first."""
        experiments = [experiment.experiment_id for experiment in _experiments(self.client)]
        condition, token = " and ".join(filter(None, [f"tags.`{KIND}` = '{kind}'", condition])), None
        while experiments:
            page = self.client.search_runs(experiments, condition, max_results=50, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def undescribed(self, *kinds: str) -> list[Run]:
        """The runs of these kinds that fl has not described, newest first within each kind."""
        try:
            return [run for kind in kinds for run in self.search(f"tags.`{OWN_DESCRIPTION}` IS NULL", kind)]
        except MlflowException:  # An older server cannot search for a missing tag.
            return []

    def tagged(self, tag: str, hashes: Iterable[str]) -> Iterator[list[Run]]:
        """For each hash, the runs of any kind that have it as this tag, newest first."""
        with self._opening():
            experiments = [experiment.experiment_id for experiment in _experiments(self.client)]
            for value in hashes:
                yield self.client.search_runs(experiments, f"tags.`{tag}` = '{value}'") if experiments else []

    def find(self, reference: str) -> Run:
        """The training run with this id or name, or `latest`."""
        if reference == "latest":
            runs = list(itertools.islice(self.search(), 1))
        elif re.fullmatch("[0-9a-f]{32}", reference) and (found := [*self.search(f"run_id = '{reference}'")]):
            runs = found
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

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            yield
        except (OSError, MlflowException, sqlalchemy.exc.DBAPIError, sqlite3.Error, CommandError) as error:
            raise InputError(f"cannot use the store {self}: {self.complaint(error)}") from error

    def complaint(self, error: BaseException) -> str:
        """The cause of an error of this store, and its remedy."""
        if self.server:
            return database.complaint(error, str(self), "check MLFLOW_TRACKING_URI")
        return database.complaint(error, database.uri_of(self.database), "check --store")


def _experiments(client: MlflowClient, view: int = ViewType.ACTIVE_ONLY) -> list[Experiment]:
    """Those that fl made, whatever they are now called."""
    return client.search_experiments(view, filter_string=f"tags.`{KIND}` = 'runs'")
