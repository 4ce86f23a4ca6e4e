"""Which of a cluster's workers can take a cell, and how long to wait when none can."""

import sys
import time
from collections import Counter
from collections.abc import Collection
from typing import Any

from distributed import Client, SpecCluster
from tqdm import tqdm

ANSWER_SECONDS = 120
"""What the scheduler is given to answer, and a worker to restart."""
GRACE_SECONDS = 10
"""Longer than the time between a worker's reports of what it is running."""
PATIENCE_SECONDS = 300
"""How long a sweep waits when no worker can run a cell and none is expected."""


class OutOfReach(OSError):
    """A worker, or the sweep itself, cannot use the store. That is no fault of a cell, so the sweep stops."""


class Workers:
    """A cluster's workers, as of the last `look`.

    Near its memory limit, Dask pauses a worker: it finishes its cell, and starts no other. Its memory is
    mostly compiled programs, which Dask cannot spill to disk, so the pause lasts until it is restarted.
    """

    def __init__(self, client: Client) -> None:
        self.client = client
        self.present: dict[str, dict[str, Any]] = {}
        self.proven: set[str] = set()
        """Those that have ended a cell. Restarting any other might go on for ever."""
        self._names: set[str] = set()
        self._stopped_at: dict[str, float] = {}
        self._last_busy, self._told = time.monotonic(), False

    def look(self) -> None:
        try:
            if self.client.status != "running":
                raise ConnectionError
            state = self.client.sync(self.client.scheduler.identity, callback_timeout=ANSWER_SECONDS)
        except OSError as error:
            raise OSError("the connection to the scheduler was lost") from error
        self.present = state["workers"]
        self._names |= {str(worker["name"]) for worker in self.present.values()}
        self._stopped_at = {
            address: self._stopped_at.get(address, worker["last_seen"])
            for address, worker in self.present.items()
            if worker["status"] != "running" and not worker["metrics"].get("task_counts", {}).get("executing")
        }

    def threads(self) -> Counter[str]:
        """Of each worker that would start a cell."""
        willing = (address for address, worker in self.present.items() if worker["status"] == "running")
        return Counter({address: self.present[address]["nthreads"] for address in willing})

    def is_stalled(self, address: str) -> bool:
        """Whether it is paused or retiring, and runs nothing, so that a cell sent to it would never start."""
        since = self._stopped_at.get(address)
        return since is not None and self.present[address]["last_seen"] - since >= GRACE_SECONDS

    def restart_paused(self, but: Collection[str]) -> None:
        paused = [
            address
            for address in filter(self.is_stalled, self.proven.difference(but))
            if self.present[address]["status"] == "paused" and self.present[address]["nanny"]
        ]
        if paused:
            tqdm.write(f"Restarting {', '.join(paused)}, which paused near the memory limit.", sys.stderr)
            self.proven -= set(paused)
            self.client.restart_workers(paused, timeout=ANSWER_SECONDS, raise_for_error=False)

    def note_busy(self) -> None:
        self._last_busy, self._told = time.monotonic(), False

    def note_idle(self) -> None:
        """Cells are waiting, and none is running. Raises an `OSError` once that is not going to change."""
        waited = time.monotonic() - self._last_busy
        if any(worker["status"] == "paused" for worker in self.present.values()):
            cause = "the workers have paused near their memory limit"
            remedy = "start them again with more memory"
        else:
            cause = "the cluster has no workers left" if self._names else "the cluster has no workers yet"
            remedy = "start some, or ask for more time if their jobs ran out of it"
        if waited >= PATIENCE_SECONDS and not self._expects_more():
            raise OSError(f"{cause}; {remedy}")
        if waited >= GRACE_SECONDS and not self._told:
            self._told = True
            tqdm.write(f"Waiting, since {cause}.", sys.stderr)

    def _expects_more(self) -> bool:
        """A job may wait in a queue for hours. A scheduler that is known by its address lists no jobs."""
        if isinstance(cluster := self.client.cluster, SpecCluster):
            return bool(set(map(str, cluster.requested)) - self._names)
        return not self._names
