"""A local store's cells are read without MLflow's client, which is the judge of that here."""

import contextlib
import math
import sqlite3

import pytest
import sqlalchemy

from fl.runs.request import FIT_HASH, HASH
from fl.runs.store import Store
from fl.studies.execution import sqlite


def described(found):
    def of_one(run):
        info, metrics = run.info, {name: repr(value) for name, value in run.data.metrics.items()}
        times = info.start_time, info.end_time
        return info.run_id, info.experiment_id, info.status, times, run.data.tags, metrics

    return [[of_one(run) for run in runs] for runs in found]


@pytest.mark.parametrize("indexed", [False, True])
def test_outlines_are_what_mlflow_finds(indexed, store):
    runs, hashes = Store(store), ["a", "absent", "b", "a", "deleted", "foreign"]
    client = runs.client
    if indexed:
        sqlite.index_hashes(runs)
    first, second, _, deleted = (runs.start("cell", None, {HASH: key}) for key in ("a", "a", "b", "deleted"))
    for step, value in (5, 1.5), (2, 7.0):
        first.log(metrics={"error": value}, step=step)
    client.log_metric(second.run_id, "undefined", math.nan)
    client.set_terminated(first.run_id)
    client.delete_run(deleted.run_id)
    client.create_run(client.create_experiment("another program's"), tags={HASH: "foreign"})
    found = described(sqlite.outlines(runs, hashes))
    assert found == described(runs.tagged(HASH, hashes)) and [*map(len, found)] == [2, 0, 1, 2, 0, 0]
    client.delete_experiment(runs.experiment())
    assert not any(sqlite.outlines(runs, hashes))


def test_no_search_for_a_hash_reads_every_run(store):
    runs, asked = Store(store), []
    sqlite.index_hashes(runs)

    def note(connection, cursor, statement, parameters, *_):
        if "FROM tags" in statement and "fl.fit_hash" in parameters:
            asked.append((statement, parameters))

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", note)
    try:
        next(runs.tagged(FIT_HASH, ["a"]))
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", note)
    with contextlib.closing(sqlite3.connect(runs.database)) as sql:
        for tag, (statement, parameters) in (FIT_HASH, *asked), (HASH, (sqlite._RUNS, ["[]"])):
            plan = str(sql.execute(f"EXPLAIN QUERY PLAN {statement}", parameters).fetchall())
            assert f"{sqlite.INDEXES[tag]} (key=? AND value=?)" in plan and "SCAN runs" not in plan
