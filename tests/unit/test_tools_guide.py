import asyncio
import re
from pathlib import Path

import pytest

import stepwell
from stepwell.testing import context
from tests.support.steps import call

GUIDE = Path(__file__).parents[2] / "docs" / "tools.md"


def run_examples():
    examples = re.findall(r"^```python\n(.*?)^```", GUIDE.read_text("utf-8"), re.S | re.M)
    assert len(examples) >= 4
    names = {"__name__": "guide"}
    exec(compile("\n".join(examples), GUIDE, "exec"), names)
    return names


def test_the_examples_run_in_order_and_their_assertions_hold():
    run_examples()


def test_await_export_ends_when_the_export_comes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with stepwell.local(tmp_path, tools=[run_examples()["await_export"]]) as client:
        thread = client.threads.create()
        run = client.runs.create([call("await_export", day="2031-02-03")], thread_id=thread.id)
        assert any(event.type == "step.retried" for event in client.runs.events(run.id))
        Path("delivery").mkdir()
        Path("delivery/2031-02-03.zip").write_bytes(b"PK")
        Path("delivery").rename("incoming")
        assert client.runs.wait(run.id).result() == {"bytes": 2}
        assert client.threads.workspace(thread.id).read("exports/2031-02-03.zip").data == b"PK"


def test_await_export_ends_when_none_comes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    waiting = run_examples()["await_export"](context(attempt=101), "2031-02-03")
    with pytest.raises(stepwell.ToolError, match=r"export\.missing"):
        asyncio.run(waiting)
