"""MkDocs hooks: the README is the site's first page, and the recipes and examples come along."""

import inspect
import pkgutil
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

from fl.data import Teacher
from fl.inference import Optimiser, Sampler
from fl.models import ModelSpec
from fl.options import Options

ROOT = Path(__file__).parents[1]
BASES = (ModelSpec, Optimiser, Sampler, Teacher)
"""Users subclass these, so their methods are shown."""


def on_files(files: Files, config: Any) -> Files:
    readme = (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))
    for path in (*ROOT.glob("configs/*.toml"), *ROOT.glob("examples/*.py")):
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files


def _with_options(entry: re.Match) -> str:
    """Options are inherited, so the static reading of the source cannot list them."""
    found = pkgutil.resolve_name(entry[1])
    if not (isinstance(found, type) and issubclass(found, Options) and found.option_names()):
        return entry[0]
    options = inspect.signature(found.__init__).parameters.values()
    listed = ", ".join(f"`{each}`" for each in list(options)[1:])
    members = "" if found in BASES else "\n    options:\n      members: false"
    return f"\n{entry[0]}{members}\n\nAll its options, with their defaults: {listed}.\n"


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"^::: (\S+)", _with_options, markdown, flags=re.M).replace("](../", "](")
