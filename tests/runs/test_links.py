import html

import pytest
from markdown_it import MarkdownIt

from fl.runs.links import as_markdown, remember_port, served_address
from fl.runs.store import Store


def test_the_address_is_the_server_or_the_last_port_or_the_default(tmp_path):
    local = Store(tmp_path)
    assert served_address(local) == "http://127.0.0.1:5000"
    remember_port(local, 5071)
    assert served_address(Store(tmp_path)) == "http://127.0.0.1:5071"
    assert (
        served_address(Store(tmp_path, "http://ann:p@ss@127.0.0.1:8/mlflow/")) == "http://127.0.0.1:8/mlflow"
    )


@pytest.mark.parametrize(
    "text",
    ["*a* _b_ `c`", "[a](b) ![c](d)", "<b>a</b> &amp;", "# a", "- a", "1. a", "> a", "a \\* | b", "---"],
)
def test_markdown_shows_a_users_text_as_it_is(text):
    page = MarkdownIt().render(as_markdown(text)).strip()
    assert page.count("<") == 2
    assert html.unescape(page) == f"<p>{text}</p>"
