"""Links into MLflow's pages, and users' text in the Markdown that those pages show."""

import re
from pathlib import Path
from typing import Protocol

HOST, DEFAULT_PORT = "127.0.0.1", 5000
VIEW = "workflowType=machine_learning"
"""Without this query, MLflow opens its view for language models."""
PORT_FILE = "ui-port"
MARKUP = re.compile(r"[\\`*_\[\]<>&|~#@$]|:(?=\S)|(?<=www)\.|^[-+=](?!\d)|^\d(?=\d*[.)]( |$))", re.IGNORECASE)
"""What Markdown could read as markup, as a list, or as the start of a link."""


class Served(Protocol):
    """What an address needs of a `Store`."""

    runs: Path
    server: str | None


def run_link(experiment_id: str, run_id: str) -> str:
    """A run's page. In a description it needs no address; elsewhere, put `served_address` and / before it.

    >>> from fl.runs.links import run_link
    >>> run_link("1", "6a117c")
    '#/experiments/1/runs/6a117c?workflowType=machine_learning'
    """
    return f"#/experiments/{experiment_id}/runs/{run_id}?{VIEW}"


def served_address(store: Served) -> str:
    """The tracking server without its credentials, or where `fl ui` last served the store, or the default.

    It has no slash at its end.
    """
    if store.server and store.server.startswith("http"):
        return re.sub(r"//[^/]*@", "//", store.server).rstrip("/")
    try:
        # Only a port is read, so that a store from elsewhere cannot point links at another host.
        port = int((store.runs / PORT_FILE).read_bytes())
    except (OSError, ValueError):
        port = DEFAULT_PORT
    return f"http://{HOST}:{port}"


def remember_port(store: Served, port: int) -> None:
    store.runs.mkdir(parents=True, exist_ok=True)
    (store.runs / PORT_FILE).write_text(f"{port}\n", "utf-8")


def as_markdown(text: str) -> str:
    """Text on one line that Markdown shows as it is, in a paragraph, a table's cell or a link's label.

    Character references work in every dialect, which backslashes do not.

    >>> from fl.runs.links import as_markdown
    >>> as_markdown("*a* | <b>")
    '&#42;a&#42; &#124; &#60;b&#62;'
    """
    return MARKUP.sub(lambda found: f"&#{ord(found[0])};", " ".join(text.split()))
