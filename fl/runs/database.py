"""The SQLite file of a local store, and the few things that MLflow's client cannot do to it."""

import contextlib
import os
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import sqlalchemy
from mlflow import MlflowClient


def uri_of(database: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(database)).render_as_string()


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
