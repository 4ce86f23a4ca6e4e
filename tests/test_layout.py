"""Imports point only upward in the manual's table of the layout."""

import ast
import graphlib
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
    table = (ROOT / "docs" / "layout.md").read_text("utf-8").split("| place | job |")[1].split("\n\n")[0]
    rows = [re.findall(r"`(\w+)`", places) for places in re.findall(r"^\|(.+?)\|", table, re.M)]
    ranks = {place: rank for rank, places in enumerate(rows) for place in places}
    # The package's own names lead to every layer, so only the last may use them.
    ranks["__init__"] = ranks["cli"] = ranks["compat"]
    wrong = []
    for path in (ROOT / "fl").rglob("*.py"):
        own = ranks[path.relative_to(ROOT / "fl").parts[0].removesuffix(".py")]
        for name in imported(path):
            package, place, *_ = *name.split("."), "__init__"
            if package == "fl" and ranks.get(place, ranks["__init__"]) > own:
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not wrong


def test_no_modules_import_each_other_in_a_cycle():
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("fl/**/*.py")}
    # A package's own file only gathers names.
    paths = {name: path for name, path in paths.items() if path.stem != "__init__"}
    graph = {
        module: {each for name in imported(path) for each in (name, name.rpartition(".")[0]) if each in paths}
        for module, path in paths.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(paths)


def test_the_mathematics_names_no_flag():
    above = {"config", "experiment", "runs", "studies", "sklearn", "cli", "compat"}
    paths = [
        path
        for path in ROOT.glob("fl/**/*.py")
        if path.relative_to(ROOT / "fl").parts[0].removesuffix(".py") not in above
    ]
    assert [
        path.name
        for path in paths
        if re.search(r"--(model|data|inference|downstream|seed)", path.read_text("utf-8"))
    ] == []
