"""The paragraphs of Markdown that head a sweep's run and the report's. MLflow folds them after four lines."""

from collections.abc import Mapping, Sequence
from typing import Any

from fl.runs.links import as_markdown, run_link
from fl.runs.tracker import LONGEST_VALUE
from fl.studies.reporting import wording

UNFINISHED = "This sweep has no summary yet. If it has stopped, run it again to continue it."
MOST_LINKS = 5
LONGEST_LINE = 600
Summary = Mapping[str, Any]


def _text(text: str) -> str:
    return as_markdown(text[:LONGEST_LINE] + "…" * (len(text) > LONGEST_LINE))


def _fitted(blocks: Sequence[str], rest: str) -> list[str]:
    """As many whole blocks as a tag holds, and then `rest` if there are more."""
    kept: list[str] = []
    for block in filter(None, blocks):
        if len("\n\n".join([*kept, block, rest])) > LONGEST_VALUE:
            return [*kept, rest]
        kept.append(block)
    return kept


def _lead(title: str, summary: Summary) -> str:
    """What it is, what it found, and whether to trust that."""
    first = f"**{title}.** {wording.tally(summary)} {wording.cell_counts(summary)}"
    warnings = _text(" ".join(wording.warnings(summary)))
    lines = [first, f"**Warning.** {warnings}" * bool(warnings), _text(wording.profile_sentence(summary))]
    return "\n".join(filter(None, lines))


def _doubtful_cells(summary: Summary, experiment: str) -> list[str]:
    stored = [cell for cell in summary["cells"] if cell["run_id"]]
    groups = {
        "Failed": [cell for cell in stored if cell["status"] == "failed"],
        "Unconverged": [cell for cell in stored if cell["converged"] is False],
    }
    blocks = []
    for name, cells in groups.items():
        links = [f"[{_text(c['cell'])}]({run_link(experiment, c['run_id'])})" for c in cells[:MOST_LINKS]]
        more = [f"{len(cells) - MOST_LINKS:,} more in cells.csv"] * (len(cells) > MOST_LINKS)
        blocks.append(f"{name}: {'; '.join([*links, *more])}." * bool(cells))
    return blocks


def sweep_description(summary: Summary, experiment: str) -> list[str]:
    blocks = [_lead(_text(wording.heading(summary)), summary), *_doubtful_cells(summary, experiment)]
    for claim, rows in wording.claims(summary):
        lines = (f"- {_text(wording.verdict_line(row))}" for row in rows)
        measures = " · ".join(dict.fromkeys(row["measure"] for row in rows))
        blocks.append("\n".join([f"**{_text(claim) or 'Claim'}** ({_text(measures)})", "", *lines]))
    blocks.append("The tables and figures are under Artifacts, and `fl report` puts them on one page.")
    return _fitted(blocks, "The rest is in verdicts.csv, under Artifacts.")


def _linked(summary: Summary) -> str:
    link = f"[{_text(wording.heading(summary))}]({run_link(summary['experiment'], summary['run_id'])})"
    warned = " **It has warnings.**" * bool(wording.warnings(summary))
    return f"{link}. {wording.tally(summary) or wording.cell_counts(summary)}{warned}"


def report_description(summaries: Sequence[Summary]) -> list[str]:
    page = (
        "The page is report.html, under Artifacts. Its links do not work in that preview, but those above do."
    )
    return ["\n".join(_fitted([*map(_linked, summaries), page], "There are more in report.html."))]
