"""How a cell appears in MLflow: its name, tags and description, and the sweep that it is listed under."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from fl.runs.links import as_markdown, run_link
from fl.runs.store import KIND, LONGEST_NAME, Run, Store, fresh_name
from fl.runs.tracker import FAILURE, Tracker
from fl.studies.execution.tasks import Task
from fl.studies.planning.spec import Table

PARENT, SWEEP = "mlflow.parentRunId", "sweep"
MEASURES = {
    "crossed": "the bias and variance of fits to one function, over redrawn inputs, noises and features",
    "prior": "the mean and variance of the prior's Gram matrix at two inputs",
    "torus": "what empirical Bayes and Kernel Flow estimate for functions on the torus",
    "misspecified": "what empirical Bayes and Kernel Flow estimate under a wrong model",
}


def _word(axis: str, value: object) -> str:
    return PurePath(str(value)).stem if axis.endswith("file") else str(value).rpartition(".py:")[2]


def telling_axes(points: Sequence[Table]) -> tuple[str, ...]:
    """The axes on which the points differ, those with the shortest labels first."""
    words = {axis: {_word(axis, labels[axis]) for labels in points} for axis in points[0]}
    varied = (axis for axis in words if len(words[axis]) > 1)
    return tuple(sorted(varied, key=lambda axis: max(map(len, words[axis] - {"None"}))))


def cell_name(task: Task, sweep: str, axes: Sequence[str]) -> str:
    """MLflow's table cuts a name short, so what tells the cell from its neighbours comes first."""
    labels = (_word(axis, task.labels[axis]) for axis in axes if task.labels[axis] is not None)
    text = " ".join([f"s{task.config.seed}", *labels, sweep])
    return fresh_name(re.sub(r"[^A-Za-z0-9.]+", "-", text)[: LONGEST_NAME - 10])


def cell_tags(task: Task, sweep: str, parent: str | None) -> dict[str, str]:
    named = {axis: value for axis, value in task.labels.items() if "." not in axis and value is not None}
    tags = {SWEEP: sweep} | {f"{SWEEP}.{axis}": str(value) for axis, value in named.items()}
    return tags | ({PARENT: parent} if parent else {})


def describe_cell(task: Task, tracker: Tracker, failure: str | None = None) -> None:
    """For a cell that is no fit, or for a fit that could not begin."""
    run = tracker.run
    sweep = "the sweep " + as_markdown(run.data.tags.get(SWEEP, ""))
    if parent := run.data.tags.get(PARENT):
        sweep = f"[{sweep}]({run_link(run.info.experiment_id, parent)})"
    lines = [f"A cell of {sweep}, at {as_markdown(task.place)}."]
    if failure:
        lines.append(f"**It failed:** {as_markdown(failure)}")
    elif task.options.kind in MEASURES:
        lines.append(
            f"Its metrics are {MEASURES[task.options.kind]}. It is not one fit, so `fl figures` has nothing "
            "to draw for it. The sweep's run has the figures."
        )
    tracker.describe(lines)


def adopt(store: Store, cells: Iterable[tuple[Task, list[Run]]], parent: str) -> None:
    """List under `parent` the runs that some sweep made, unless they are under one that still exists.

    MLflow gives a run one parent. A fit that the user made by hand stays where they will look for it.
    """
    sweeps = {run.info.run_id for run in store.search(kind="sweep")}
    for task, runs in cells:
        for run in runs:
            tags = run.data.tags
            if SWEEP in tags and tags.get(PARENT) not in sweeps:
                store.client.set_tag(run.info.run_id, PARENT, parent)
                if tags[KIND] == "cell":
                    adopted = Tracker(store, store.client.get_run(run.info.run_id))
                    describe_cell(task, adopted, tags.get(FAILURE))
