"""The SQLite file of a local store, and the few things that MLflow's client cannot do to it."""

import contextlib
import logging
import os
import re
import shlex
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import mlflow
import sqlalchemy
from mlflow import MlflowClient

# MLflow logs a traceback for each error of a database before it raises it, and fl explains those itself.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


def uri_of(database: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(database)).render_as_string()


def is_at(database: Path, uri: str) -> bool:
    """Whether a tracking URI is another name for this file."""
    if not uri.startswith("sqlite:///"):
        return False
    return Path(sqlalchemy.make_url(uri).database or "").resolve() == database.resolve()


def complaint(error: BaseException, uri: str, otherwise: str) -> str:
    """Why the store at `uri` failed, and what to do. `otherwise` is the remedy for an unknown cause."""
    cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
    if schema := re.search(
        r"(?:database schema \(found version |locate revision identified by ')(\w+)", cause
    ):
        return _other_schema(schema[1], uri)
    # SQLAlchemy puts its own advice before the database's words.
    inner: BaseException | None = error
    while inner is not None and not isinstance(inner, sqlite3.Error):
        inner = inner.__cause__
    code = getattr(inner, "sqlite_errorname", "")
    if code.startswith("SQLITE_READONLY"):
        return "it is read-only; make it writable, or copy mlflow.db and mlruns/ to a folder that is"
    if code == "SQLITE_FULL":
        return "the disk is full; free some space"
    return f"{inner or cause}; {otherwise}"


def _other_schema(revision: str, uri: str) -> str:
    """MLflow has a file for each schema that it can upgrade."""
    known = Path(mlflow.__file__).parent / "store" / "db_migrations" / "versions"
    ours = f"the installed MLflow {mlflow.__version__}"
    if not any(known.glob(f"{revision}_*.py")):
        return f"its tables are newer than {ours}; upgrade that with pip install --upgrade mlflow"
    command = shlex.join(["mlflow", "db", "upgrade", uri])
    return f"its tables are older than {ours}; back the database up, then run {command}"


def create(database: Path) -> None:
    """Build the tables under another name, since a half-built database can never be opened again.

    The caller holds the store's lock.
    """
    for abandoned in database.parent.glob(f"{database.name}.new-*"):
        abandoned.unlink()
    draft = database.with_name(f"{database.name}.new-{uuid.uuid4().hex}")
    MlflowClient(uri_of(draft)).search_experiments(max_results=1)
    draft.replace(database)


def relocate(database: Path, experiment_id: str, location: str) -> None:
    """Point an experiment and its runs at a new folder. MLflow stores their paths as absolute."""
    if os.access(database, os.W_OK):
        with _transaction(database) as sql:
            values = {"location": location, "id": int(experiment_id)}
            sql.execute(
                "UPDATE experiments SET artifact_location = :location WHERE experiment_id = :id", values
            )
            sql.execute(
                "UPDATE runs SET artifact_uri = :location || '/' || run_uuid || '/artifacts' "
                "WHERE experiment_id = :id",
                values,
            )


def delete_metrics(database: Path, run_id: str, keys: Iterable[str]) -> None:
    with _transaction(database) as sql:
        for key in keys:
            sql.execute("DELETE FROM metrics WHERE run_uuid = ? AND key = ?", (run_id, key))
            sql.execute("DELETE FROM latest_metrics WHERE run_uuid = ? AND key = ?", (run_id, key))


@contextlib.contextmanager
def _transaction(database: Path) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        yield connection
