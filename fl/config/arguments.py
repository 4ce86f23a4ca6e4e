"""Messages about flags, reworded for a program that has neither flags nor a stored run."""

import re
from collections.abc import Collection


def in_arguments(message: str, arguments: Collection[str]) -> str:
    """--model.noise becomes `noise` if that is among the arguments, and else `options["model.noise"]`."""

    def reworded(match: re.Match) -> str:
        section, name = match[2], match[4].replace("-", "_")
        text = name if name in arguments else f'options["{section}.{name}"]'
        return f"`{text}{'=False' if match[3] else '=()' if match[1] else ''}`"

    return re.sub(r"(a bare )?--(model|inference|data|seeds)\.(no-)?([a-z-]*[a-z])", reworded, message)
