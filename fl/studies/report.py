"""The store's sweeps as one page: self-contained HTML, or Markdown with its figures beside it."""

import base64
import json
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from fl.config.files import nearest
from fl.errors import InputError
from fl.runs.store import Folder, Store
from fl.runs.stored import reading
from fl.runs.tracker import Tracker
from fl.runs.trees import require_format
from fl.studies import wording
from fl.studies.spec import SUMMARY

LOCAL_UI = "http://127.0.0.1:5000"
REPORT = "report.html"
Summary = dict[str, Any]


class Report(NamedTuple):
    run_id: str
    path: Path
    studies: list[Summary]


def _summary(tracker: Tracker) -> Summary:
    if tracker.store.server:
        tracker.download(last=SUMMARY)
    path, info, tags = tracker.artifacts / SUMMARY, tracker.run.info, tracker.run.data.tags
    with reading(path):
        summary = json.loads(path.read_bytes())
    require_format(summary["format"], str(path))
    verdicts, seeds = summary["verdicts"], summary["seeds"]
    device = tags.get("device")
    unbroken = len(seeds) > 2 and seeds == [*range(seeds[0], seeds[0] + len(seeds))]
    return summary | {
        "run_id": info.run_id,
        "experiment": info.experiment_id,
        "folder": tracker.artifacts,
        "heading": (summary["title"] or summary["name"]) + f" ({summary['flags']})" * bool(summary["flags"]),
        "claims": [(claim, list(rows)) for claim, rows in groupby(verdicts, lambda row: row["claim"])],
        "tally": Counter(row["verdict"] for row in verdicts),
        "seconds": sum(cell["seconds"] or 0 for cell in summary["cells"]),
        "seed_range": f"{seeds[0]} to {seeds[-1]}" if unbroken else ", ".join(map(str, seeds)),
        "versions": f"Python {tags.get('version.python')}, JAX {tags.get('version.jax')}, {device}",
    }


def _summaries(store: Store, names: Sequence[str], profile: str | None) -> list[Summary]:
    """In the order of `names`, or else in that in which they were first run."""
    runs = [run for run in store.search(kind="sweep") if run.info.status == "FINISHED"]
    found = [_summary(Tracker(store, run)) for run in reversed(runs)]
    found = [summary for summary in found if profile in (None, summary["profile"])]
    known = [summary["name"] for summary in found]
    for name in (name for name in names if name not in known):
        raise InputError(f"there is no sweep {name} in {store}{nearest(name, known)}")
    if not found:
        raise InputError(f"there are no {f'{profile} ' * bool(profile)}sweeps in {store}; run fl sweep first")
    return [summary for name in dict.fromkeys(names) for summary in found if summary["name"] == name] or found


def _data_uri(path: Path, kind: str) -> str:
    with reading(path):
        return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _markdown_text(text: object) -> str:
    """On one line, with nothing that Markdown would read as a link, a tag or a table's rule."""
    return re.sub(r"([\\<>|*`$]|\](?=[(\[:])|(?<!\w)_|^[#+-](?=\s|#))", r"\\\1", " ".join(str(text).split()))


def _rendered(template: str, **values: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("fl.studies"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    pages.filters |= {"data_uri": _data_uri, "text": _markdown_text}
    pages.filters |= {each.__name__: each for each in (wording.interval, wording.caveats, wording.duration)}
    return pages.get_template(template).render(values)


def _write_markdown(path: Path, studies: list[Summary]) -> None:
    """Figures go in a folder named like the page."""
    folder, taken = path.with_suffix(""), Counter[str]()
    folder.mkdir(parents=True, exist_ok=True)
    for study in studies:
        taken[stem := re.sub(r"[^A-Za-z0-9]+", "-", study["name"])] += 1
        for number, figure in enumerate(study["figures"], 1):
            name = f"{stem}{f'.{taken[stem]}' * (taken[stem] > 1)}-{number}.png"
            shutil.copyfile(study["folder"] / f"{figure['name']}.png", folder / name)
            figure["link"] = f"{folder.name}/{name}"
    path.write_text(_rendered("report.md", studies=studies), "utf-8")


def report(
    names: Sequence[str] = (),
    *,
    store: Folder = None,
    profile: str | None = None,
    output: Path | None = None,
    ui: str | None = None,
) -> Report:
    """The HTML page is logged to MLflow. `output` is a copy of it, or Markdown if it ends in .md."""
    if output and output.suffix not in (".html", ".md"):
        raise InputError(f"--output {output}: should end in .html or .md")
    if ui and not ui.startswith(("http://", "https://")):
        raise InputError(f"--ui {ui}: should start with http:// or https://")
    runs = Store(store)
    studies = _summaries(runs, names, profile)
    address = ui or (str(runs) if str(runs).startswith("http") else LOCAL_UI)
    page = _rendered(REPORT, studies=studies, ui=address.rstrip("/"))
    if output and output.suffix == ".md":
        _write_markdown(output, studies)
    elif output:
        output.write_text(page, "utf-8")
    tracker = runs.start("report")
    with tracker.running():
        (tracker.artifacts / REPORT).write_text(page, "utf-8")
    return Report(tracker.run_id, output or tracker.artifacts / REPORT, studies)
