"""The store's sweeps as one page: self-contained HTML, or Markdown with its figures beside it."""

import base64
import json
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from fl.errors import InputError, nearest
from fl.runs.links import run_link, served_address
from fl.runs.store import Folder, Store
from fl.runs.stored import reading
from fl.runs.tracker import Tracker
from fl.runs.trees import require_format
from fl.studies.planning.spec import SUMMARY
from fl.studies.reporting import digest, wording
from fl.studies.reporting.descriptions import report_description
from fl.studies.reporting.earlier import brought_up_to_date

IDENTITY = "fl.report"
REPORT = "report.html"
FILTERS = ("anchor", "caveats", "counted", "duration", "interval", "profile_sentence", "rough", "warnings")
OF_THE_STORE = ("cells", "experiment", "folder", "run_id")
"""What a Markdown page does not keep of a summary."""
Summary = dict[str, Any]


class Report(NamedTuple):
    run_id: str
    path: Path
    studies: list[Summary]


def _read(path: Path) -> Summary:
    with reading(path):
        summary = json.loads(path.read_bytes())
    require_format(summary["format"], str(path))
    return brought_up_to_date(summary) | {"folder": path.parent}


def _stored(tracker: Tracker) -> Summary:
    if tracker.store.server:
        tracker.download(last=SUMMARY)
    summary, info, tags = _read(tracker.artifacts / SUMMARY), tracker.run.info, tracker.run.data.tags
    return summary | {
        "run_id": info.run_id,
        "experiment": info.experiment_id,
        "seconds": sum(cell["seconds"] or 0 for cell in summary["cells"]),
        "versions": "Python {}, JAX {}, {}".format(
            *map(tags.get, ("version.python", "version.jax", "device"))
        ),
    }


def _shown(summary: Summary) -> Summary:
    verdicts, seeds = summary["verdicts"], summary["seeds"]
    unbroken = len(seeds) > 2 and seeds == [*range(seeds[0], seeds[0] + len(seeds))]
    return summary | {
        "heading": wording.heading(summary),
        "claims": wording.claims(summary),
        "tally": Counter(row["verdict"] for row in verdicts),
        "seed_range": f"{seeds[0]} to {seeds[-1]}" if unbroken else ", ".join(map(str, seeds)),
    }


def _summaries(store: Store, names: Sequence[str], profile: str | None, kept: Path | None) -> list[Summary]:
    """In the order of `names`, or else in that in which they were first run.

    A named sweep that the store lacks is taken from those that an earlier page has `kept` in this folder.
    """
    runs = store.search(kind="sweep") if store.exists else []
    runs = [run for run in runs if run.info.status == "FINISHED"]
    found = [_stored(Tracker(store, run)) for run in reversed(runs)]
    fresh = {(summary["name"], summary["flags"]) for summary in found}
    earlier = map(_read, sorted(kept.glob(f"*.{SUMMARY}")) if kept and names else ())
    found += [summary for summary in earlier if (summary["name"], summary["flags"]) not in fresh]
    found = [summary for summary in found if profile in (None, summary["profile"])]
    known = [summary["name"] for summary in found]
    for name in (name for name in names if name not in known):
        raise InputError(f"there is no sweep {name} in {store}{nearest(name, known)}")
    if not found:
        raise InputError(f"there are no {f'{profile} ' * bool(profile)}sweeps in {store}; run fl sweep first")
    named = [summary for summary in found if summary["name"] in names]
    return sorted(named, key=lambda summary: (names.index(summary["name"]), summary["flags"])) or found


def _data_uri(path: Path, kind: str) -> str:
    with reading(path):
        return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _markdown_text(text: object) -> str:
    """On one line, with nothing that Markdown would read as a link, a tag or a table's rule."""
    return re.sub(r"([\\<>|*`$]|\](?=[(\[:])|(?<!\w)_|^[#+-](?=\s|#))", r"\\\1", " ".join(str(text).split()))


def _rendered(template: str, summaries: list[Summary], **values: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("fl.studies.reporting"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    pages.filters |= {"data_uri": _data_uri, "text": _markdown_text}
    pages.filters |= {name: getattr(wording, name) for name in FILTERS}
    pages.globals |= {"run_link": run_link, "rules": wording.RULES, "columns": wording.COLUMNS}
    pages.globals |= {"ranking_rule": wording.RANKING_RULE, "ranked_groups": digest.ranked_groups}
    studies = [_shown(summary) for summary in summaries]
    return pages.get_template(template).render(values, studies=studies, tables=digest.tables(studies))


def _write_markdown(path: Path, studies: list[Summary]) -> None:
    """Figures, and the numbers from which the page can be written again, go in a folder named like it."""
    folder, taken = path.with_suffix(""), Counter[str]()
    folder.mkdir(parents=True, exist_ok=True)
    for study in (study for study in studies if "run_id" in study):
        taken[stem := re.sub(r"[^A-Za-z0-9]+", "-", f"{study['name']} {study['flags']}".strip())] += 1
        stem += f".{taken[stem]}" * (taken[stem] > 1)
        for number, figure in enumerate(study["figures"], 1):
            shutil.copyfile(study["folder"] / f"{figure['name']}.png", folder / f"{stem}-{number}.png")
            figure["name"] = f"{stem}-{number}"
        kept = {key: value for key, value in study.items() if key not in OF_THE_STORE}
        (folder / f"{stem}.{SUMMARY}").write_text(json.dumps(kept, ensure_ascii=False) + "\n", "utf-8")
    path.write_text(_rendered("report.md", studies, folder=folder.name), "utf-8")


def _log(store: Store, page: str, studies: list[Summary]) -> Tracker:
    """To the store's one report run."""
    store.experiment()
    earlier = next(store.tagged(IDENTITY, ["latest"]))
    tracker = Tracker(store, earlier[0]) if earlier else store.start("report", "report", {IDENTITY: "latest"})
    with tracker.exclusive(), tracker.running():
        (tracker.artifacts / REPORT).write_text(page, "utf-8")
        tracker.describe(report_description(studies))
    return tracker


def report(
    names: Sequence[str] = (),
    *,
    store: Folder = None,
    profile: str | None = None,
    output: Path | None = None,
    ui: str | None = None,
) -> Report:
    """The HTML page replaces the last one in MLflow. `output` is a copy, or Markdown if it ends in .md."""
    if output and output.suffix not in (".html", ".md"):
        raise InputError(f"--output {output}: should end in .html or .md")
    if ui and not ui.startswith(("http://", "https://")):
        raise InputError(f"--ui {ui}: should start with http:// or https://")
    runs = Store(store)
    markdown = output if output and output.suffix == ".md" else None
    studies = _summaries(runs, names, profile, markdown.with_suffix("") if markdown else None)
    stored = [study for study in studies if "run_id" in study]
    page = _rendered(REPORT, stored, ui=(ui or served_address(runs)).rstrip("/"))
    if markdown:
        _write_markdown(markdown, studies)
    elif output:
        output.write_text(page, "utf-8")
    tracker = _log(runs, page, stored)
    return Report(tracker.run_id, output or tracker.artifacts / REPORT, [_shown(study) for study in studies])
