"""Give a sweep that an earlier release stored its description, and list its cells under it."""

import contextlib
import json

from fl.runs.backfill import stored_files
from fl.runs.store import MlflowException, Run, Store
from fl.runs.tracker import Tracker
from fl.studies.execution.listing import PARENT, SWEEP
from fl.studies.planning.spec import SUMMARY
from fl.studies.reporting.descriptions import sweep_description
from fl.studies.reporting.earlier import brought_up_to_date


def backfill_sweep(store: Store, run: Run) -> None:
    """For one of `Store.undescribed`. A run that cannot be read or written is left as it is."""
    tracker, client = Tracker(store, run), store.client
    with contextlib.suppress(ValueError, KeyError, MlflowException, OSError):
        with stored_files(tracker, SUMMARY) as folder:
            summary = brought_up_to_date(json.loads((folder / SUMMARY).read_bytes()))
        for cell in filter(None, (cell["run_id"] for cell in summary["cells"])):
            tags = client.get_run(cell).data.tags
            # A fit that the user made by hand stays where they will look for it.
            if SWEEP in tags and PARENT not in tags:
                client.set_tag(cell, PARENT, tracker.run_id)
        tracker.describe(sweep_description(summary, run.info.experiment_id))
