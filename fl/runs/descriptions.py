"""The Markdown that heads the page of a fit or a comparison, as a list of paragraphs.

MLflow folds it after four lines. Until it is unfolded, only links in the first two can be clicked.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from fl.config import Config
from fl.data.dataset import Dataset
from fl.runs import comparison as comparisons
from fl.runs import summary
from fl.runs.artifacts import GRAM
from fl.runs.links import VIEW, as_markdown, run_link
from fl.runs.request import DIGEST
from fl.runs.tracker import Tracker
from fl.runs.view import search_link

MOST_LINKS = 8


def _table(rows: Sequence[Sequence[str]]) -> str:
    """The cells are Markdown already. MLflow leaves no space between columns, so each cell brings its own."""
    heading, *body = (f"| {'&emsp; | '.join(row)} |" for row in rows)
    return "\n".join([heading, "|" + "---|" * len(rows[0]), *body])


def _warnings(warnings: Sequence[str]) -> list[str]:
    return [f"**Warning:** {as_markdown(warning)}" for warning in warnings]


def _trust(verdict: str, doubtful: bool) -> str:
    return f"**{as_markdown(verdict)}**" if doubtful else as_markdown(verdict)


def _file_link(tracker: Tracker, path: str) -> str:
    return (
        f"#/experiments/{tracker.run.info.experiment_id}/runs/{tracker.run_id}/artifacts/{quote(path)}?{VIEW}"
    )


def _same_data(tracker: Tracker, digest: str) -> str:
    link = search_link(tracker.run.info.experiment_id, f"tags.`{DIGEST}` = '{digest}'")
    return f"[runs on the same data]({link})"


def _figures(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.glob("figures/*.png"))


def unfinished_fit(tracker: Tracker, config: Config, dataset: Dataset | None) -> list[str]:
    advice = f"If it has stopped, `fl train --resume {tracker.run_id}` continues it."
    return [f"{as_markdown(summary.subject(config, dataset))}\n**It has not finished.** {advice}"]


def fit(tracker: Tracker, facts: summary.Facts, figures: Sequence[str] | None = None) -> list[str]:
    """`figures` are paths among its artifacts, and by default those that its folder has."""
    figures = _figures(tracker.artifacts) if figures is None else figures
    links = [f"[{Path(path).stem}]({_file_link(tracker, path)})" for path in figures]
    shown = f" [Gram]({_file_link(tracker, GRAM)})" * bool(links)
    head = [
        as_markdown(summary.subject(facts.config, facts.dataset)) + shown,
        _trust(summary.trust(facts), bool(facts.warnings) or not facts.converged),
        as_markdown(summary.finding(facts.metrics)),
        "" if links else f"`fl figures {tracker.run_id}` draws its figures.",
    ]
    return [
        "\n".join(filter(None, head)),
        *_warnings(facts.warnings),
        f"Figures: {', '.join(links)}. " * bool(links)
        + f"See also the {_same_data(tracker, facts.dataset.digest())}.",
        *(_table([[*map(as_markdown, row)] for row in rows]) for rows in summary.score_tables(facts.metrics)),
        "\n".join(map(as_markdown, summary.details(facts))),
        "\n".join(map(as_markdown, facts.dataset.notes)),
    ]


def comparison(tracker: Tracker, found: comparisons.Comparison) -> list[str]:
    experiment, runs = tracker.run.info.experiment_id, [found.reference, *found.rows]
    reference, *others = (
        f"[{as_markdown(row['name'])}]({run_link(experiment, row['run_id'])})" for row in runs
    )
    if len(others) > MOST_LINKS:
        others[MOST_LINKS:] = [f"and {len(others) - MOST_LINKS} more"]
    ids = {"runs": [*dict.fromkeys(row["run_id"] for row in runs)], "experiments": [experiment]}
    query = "&".join(
        f"{name}={quote(json.dumps(values, separators=(',', ':')))}" for name, values in ids.items()
    )
    head = [
        f"[The figure]({_file_link(tracker, comparisons.FIGURE)}) shows how far {', '.join(others)} "
        f"{'are' if others[1:] else 'is'} from the reference, {reference}. "
        f"[Open them in Compare](#/compare-runs?{query}&{VIEW}).",
        _trust(summary.counted_warnings(found.warnings) or "There are no warnings.", bool(found.warnings)),
        as_markdown(comparisons.finding(found)),
    ]
    rows = [[*map(as_markdown, row)] for row in comparisons.distance_table(found)]
    layers = comparisons.layer_table(found)
    # The metrics of each run are logged under its number.
    for number, row in enumerate(rows[3:-1], 1):
        row[0] += f" (`run_{number}`)"
    return [
        "\n".join(filter(None, head)),
        f"{as_markdown(comparisons.KEY)} The numbers are also in "
        f"[{comparisons.TABLE}]({_file_link(tracker, comparisons.TABLE)}).",
        _table(rows),
        *([_table([[*map(as_markdown, row)] for row in layers])] if layers else []),
        *_warnings(found.warnings),
    ]
