"""The columns of MLflow's table of runs, as a view that the experiment holds and a link opens."""

import json
from urllib.parse import quote

from fl.runs.links import VIEW

KEY = "fl"
TAG = f"mlflow.sharedViewState.{KEY}"
COLUMNS = {
    "tags.`converged`": 95,
    "params.`inference.method`": 140,
    "params.`model.kind`": 105,
    "metrics.`y/log_lik`": 110,
    "tags.`warnings`": 150,
    "attributes.`Dataset`": 260,
    "metrics.`y/rmse`": 110,
    "metrics.`y/accuracy`": 110,
    "metrics.`kernel/kl`": 110,
    "metrics.`mcmc/rhat_max`": 140,
}
"""With their widths in pixels. The first four fit a window of 1280."""
STATE = json.dumps({"selectedColumns": [*COLUMNS], "columnOrder": [*COLUMNS], "columnWidths": COLUMNS})


def table_link(experiment_id: str, has_view: bool = True) -> str:
    """MLflow leaves for its view of language models if a link names a view that the experiment lacks."""
    return f"#/experiments/{experiment_id}/runs?{VIEW}" + f"&viewStateShareKey={KEY}" * has_view


def search_link(experiment_id: str, condition: str) -> str:
    return f"{table_link(experiment_id, has_view=False)}&searchFilter={quote(condition)}"
