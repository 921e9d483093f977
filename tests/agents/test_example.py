import os
import re
import runpy
import sys
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import stepwell
from tests.support.process import Process
from tests.support.providers import KEYS, Reply
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]


def test_the_example_repeats_nothing_recorded_after_kills_in_and_between_turns(provider, tmp_path):
    (sources := tmp_path / "sources").mkdir()
    (sources / "a").write_text("first")
    os.mkfifo(sources / "b")
    env = KEYS | {"MODEL": "openai-chat:gpt-5.5", "OPENAI_BASE_URL": provider.base_url("openai")}
    provider.will(
        Reply(calls=[("import_source", {"name": "a"}), ("import_source", {"name": "b"})]),
        Reply(calls=[("write_file", {"path": "plan.md", "content": "Go."})]),
        Reply("Never read.", hold=(hold := threading.Event())),
        Reply(calls=[("final_result", {"summary": "Planned.", "paths": ["plan.md"]})]),
    )

    @contextmanager
    def started(*request):
        command = [sys.executable, ROOT / "examples/own_agent/agent.py", *request]
        process = Process(command, tmp_path / "log", cwd=tmp_path, env=env)
        try:
            yield process
        finally:
            process.kill()

    def pipe_with_a_reader():
        with suppress(OSError):
            return os.open(sources / "b", os.O_WRONLY | os.O_NONBLOCK)

    with started("Plan it."):
        pipe = wait_for(pipe_with_a_reader, "the second call to start")
    os.close(pipe)
    (sources / "b").unlink()
    (sources / "a").write_text("read again")
    (sources / "b").write_text("second")
    with started():
        wait_for(lambda: provider.count == 3, "the third turn's request")
    hold.set()
    with started() as last:
        assert (last.wait(), last.log.splitlines()[-2:]) == (0, ["Planned.", "plan.md"])

    assert [len(each["messages"]) for each in provider.requests] == [2, 5, 7, 7]
    assert provider.requests[2] == provider.requests[3]
    with closing(stepwell.local(tmp_path)) as client:
        files = client.threads.workspace("notes")
        found = [(each.path, files.read(each.path).content) for each in files.versions()]
    assert found == [("sources/a", b"first"), ("sources/b", b"second"), ("plan.md", "Go.")]


def test_the_guides_examples_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/agents.md").read_text("utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)
    assert len(examples) == 2
    Path("guide.py").write_text("\n".join(examples))
    runpy.run_path("guide.py")
