"""The few lines that end a training run."""

import shlex
import shutil
import textwrap
from typing import TYPE_CHECKING

from fl.cli.output import table
from fl.runs.summary import Facts, details, score_tables, subject

if TYPE_CHECKING:
    from fl.runs.result import Result


def summary(result: "Result", notes: tuple[str, ...], store: str | None) -> str:
    facts = Facts.of(result)
    paragraphs = [
        [
            f"{result.name} (run {result.run_id})",
            *map(_wrapped, (subject(facts.config, facts.dataset), *notes)),
        ],
        *([textwrap.indent(table(rows), "  ")] for rows in score_tables(result.metrics)),
        [*map(_wrapped, details(facts))],
        [_wrapped(f"warning: {warning}") for warning in result.warnings],
        [
            f"Figures and arrays: {result.artifacts}",
            "Browse the runs:    " + shlex.join(["fl", "ui", *(["--store", store] if store else [])]),
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _wrapped(text: str) -> str:
    width = min(shutil.get_terminal_size((110, 24)).columns, 110)
    return textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)
