"""What commands print."""

import json
from collections.abc import Mapping, Sequence
from typing import Any


def print_json(content: Mapping[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False, indent=2))


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("   ".join(cells).rstrip() for cells in lines)
