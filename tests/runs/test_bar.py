import io

import pytest

from fl.inference import Chunk, Progress
from fl.inference.method import Plan
from fl.runs.bar import Bar


@pytest.mark.parametrize(("terminal", "show"), [(True, True), (True, False), (False, True)])
def test_only_a_terminal_is_told_the_phase_and_the_time_left(terminal, show, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    with Bar(show) as bar:
        bar.tell(["Inputs: a."])
        bar.say("compiling")
        for step, plan in ((50, Plan("warm-up", 100, 200)), (150, Plan("sampling", 200, 200))):
            bar(Chunk(Progress({}, step), plan, 1, {}, False))
    words = ("Inputs: a.", "compiling", "warm-up", "25%", "50/200", "left")
    assert [word in stream.getvalue() for word in words] == [terminal and show] * len(words)
