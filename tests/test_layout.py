"""Imports point only upward in the manual's table of the layout."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_only_upward():
    table = (ROOT / "docs" / "extending.md").read_text("utf-8").split("| place | job |")[1].split("\n\n")[0]
    rows = [re.findall(r"`(\w+)`", places) for places in re.findall(r"^\|(.+?)\|", table, re.M)]
    ranks = {place: rank for rank, places in enumerate(rows) for place in places}
    # The package's own names lead to every layer, so only the last may use them.
    ranks["__init__"] = len(rows) - 1
    wrong = []
    for path in (ROOT / "fl").rglob("*.py"):
        own = ranks[path.relative_to(ROOT / "fl").parts[0].removesuffix(".py")]
        for name in imported(path):
            package, place, *_ = *name.split("."), "__init__"
            if package == "fl" and ranks.get(place, ranks["__init__"]) > own:
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not wrong
