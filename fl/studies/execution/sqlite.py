"""Find cells in a local store at a cost that does not grow with the store.

MLflow has no index on the values of tags, so each of its searches for a hash reads the hashes of all runs.
It also takes milliseconds to build each run that it returns, which adds up to minutes for a large sweep.
"""

import contextlib
import json
import math
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Iterator

from fl.errors import InputError
from fl.runs.request import FIT_HASH, HASH
from fl.runs.store import KIND, Store  # Before MLflow, since fl.runs turns its telemetry off.

# isort: split
from mlflow.entities import Metric, Run, RunData, RunInfo, RunTag

INDEXES = {HASH: "index_fl_config_hash", FIT_HASH: "index_fl_fit_hash"}
BUSY_SECONDS = 20

_RUNS = f"""
SELECT value, run_uuid, experiment_id, status, start_time, end_time FROM tags CROSS JOIN runs USING (run_uuid)
WHERE key = '{HASH}' AND value IN (SELECT value FROM json_each(?))
AND lifecycle_stage = 'active' AND experiment_id IN (
    SELECT experiment_id FROM experiments JOIN experiment_tags USING (experiment_id)
    WHERE key = '{KIND}' AND value = 'runs' AND lifecycle_stage = 'active'
)
ORDER BY start_time DESC, run_uuid
"""


def _connected(store: Store) -> contextlib.closing[sqlite3.Connection]:
    store.client  # noqa: B018  (it refuses a store that is missing, or whose tables are of another version)
    return contextlib.closing(sqlite3.connect(store.database, timeout=BUSY_SECONDS))


def index_hashes(store: Store) -> None:
    """Let SQLite go straight to the runs with a hash. A store that cannot be written works without that."""
    if store.exists and not store.server:
        with _connected(store) as sql, contextlib.suppress(sqlite3.OperationalError):
            for tag, name in INDEXES.items():
                sql.execute(f"CREATE INDEX IF NOT EXISTS {name} ON tags (key, value) WHERE key = '{tag}'")


def outlines(store: Store, hashes: list[str]) -> Iterator[list[Run]]:
    """As `store.tagged(HASH, hashes)`, but a run may have only its status, times, tags and last metrics."""
    if store.server:
        yield from store.tagged(HASH, hashes)
        return
    try:
        with _connected(store) as sql:
            rows = defaultdict(list)
            for value, *row in sql.execute(_RUNS, [json.dumps(hashes)]).fetchall():
                rows[value].append(row)
            for value in hashes:
                yield [_outline(sql, *row) for row in rows[value]]
    except sqlite3.Error as error:
        raise InputError(f"cannot use the store {store}: {store.complaint(error)}") from error


def _outline(
    sql: sqlite3.Connection, run_id: str, experiment: int, status: str, start: int, end: int | None
) -> Run:
    """The status is read first. So a run that is seen to have finished has all of its metrics."""
    tags = sql.execute("SELECT key, value FROM tags WHERE run_uuid = ?", [run_id]).fetchall()
    rows = sql.execute("SELECT key, value, is_nan FROM latest_metrics WHERE run_uuid = ?", [run_id])
    # Thousands of cells then share one copy of each name.
    metrics = [Metric(sys.intern(key), math.nan if is_nan else value, 0, 0) for key, value, is_nan in rows]
    info = RunInfo(run_id, str(experiment), "", status, start, end, "active")
    return Run(info, RunData(metrics, tags=[RunTag(*tag) for tag in tags]))
