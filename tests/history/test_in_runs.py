"""History as tools and models meet it, in both ways to run."""

import pytest

from tests.support.api import body
from tests.support.deployment import Deployment
from tests.support.providers import KEYS, Provider, Reply
from tests.support.steps import call, file, write, write_all
from tests.support.waiting import wait_for

TOOLS = """
import threading
from pathlib import Path

from stepwell import Context, Deletion, tool

@tool
def rework(ctx: Context, seen: int) -> list:
    files = ctx.artifacts
    files.write("a", "3", if_version=seen)
    files.move("a", "moved")
    assert files.delete("b") == Deletion("b", 2)
    return [(old := files.read("a", version=n)) and old.text for n in (1, 2, 3, 4)]

@tool
def gather(ctx: Context) -> None:
    ctx.artifacts.write("in/staged", "staged")
    with ctx.artifacts.checkout(write_back="**") as folder:
        parts = [part.read_bytes() for part in sorted(folder.glob("in/*"))]
        (folder / "in/0000").unlink()
        (folder / "all").write_bytes(b"".join(parts))

@tool
def hang(ctx: Context, note: str) -> None:
    with ctx.artifacts.checkout(write_back="**") as folder:
        (folder / "late").touch()
        Path(note).symlink_to(folder)
        threading.Event().wait()

@tool(timeout=0.5)
def hang_briefly(ctx: Context, note: str) -> None:
    hang(ctx, note)
"""


@pytest.fixture(scope="module")
def model():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def api(tmp_path_factory, broker, model):
    extra = '[artifacts]\nextra_tools = ["move_file", "search_files"]\n[runs]\nlease_seconds = 3'
    with Deployment(
        *(tmp_path_factory.mktemp("history"), broker),
        settings=model.settings("openai", extra),
        files={"tools.py": TOOLS},
        env=KEYS | {"no_proxy": "*", "NO_PROXY": "*"},
    ) as deployment:
        yield deployment.start().api


@pytest.fixture
def thread(api):
    return api.thread()


def say(api, thread, message):
    return api.completed(body(api.post("/v1/runs", {"message": message, "threadId": thread}), 202))


def test_a_tool_moves_deletes_and_reads_old_versions(api, thread):
    api.run(write("a", "1"), write("a", "2"), write("b", "1"), threadId=thread)
    assert api.error_code(call("rework", seen=1), threadId=thread) == "artifact.version_conflict"
    assert api.output(call("rework", seen=2), threadId=thread) == ["1", "2", "3", None]
    assert api.workspace(thread).contents() == {"moved": "3"}
    assert api.workspace(thread).history()[3:] == [("a", 3), ("a", 4), ("moved", 1), ("b", 2)]


def test_a_checkout_of_many_files_commits_only_its_changes(api, thread):
    parts = [b"\xff", *(f"{number}\n".encode() for number in range(1, 1200))]
    files = [file(f"in/{n:04}", part, "text/plain") for n, part in enumerate(parts)]
    api.run(write_all(files[:600]), write_all(files[600:]), threadId=thread)
    run = api.run(call("gather"), threadId=thread)
    assert api.workspace(run).export("all") == b"".join(parts) + b"staged"
    assert api.workspace(run).history()[1200:] == [("in/staged", 1), ("in/0000", 2), ("all", 1)]
    found = api.output(call("search_files", pattern="^1199$"), threadId=thread)
    assert found["matches"] == [{"path": "in/1199", "line": 1, "text": "1199"}]


@pytest.mark.parametrize(("tool", "status"), [("hang", "cancelled"), ("hang_briefly", "failed")])
def test_an_abandoned_tool_loses_its_folder(api, tmp_path, tool, status):
    note = tmp_path / "note"
    run = api.submit(call(tool, note=str(note)))
    wait_for(note.is_symlink, "the checkout")
    if status == "cancelled":
        assert (note / "late").exists()
        api.cancel(run)
    assert api.wait(run)["status"] == status
    wait_for(lambda: not note.readlink().parent.exists(), "the folder to be removed")
    assert api.workspace(run).contents() == {}


def test_a_model_is_offered_the_extra_tools_that_are_named(api, thread, model):
    api.run(write("a", "1"), threadId=thread)
    model.will(Reply(calls=[("move_file", {"source": "a", "target": "b"})]), Reply("Moved."))
    assert api.workspace(say(api, thread, "Move it.")).contents() == {"b": "1"}
    offered = {each["function"]["name"] for each in model.requests[0]["tools"]}
    assert {"move_file", "search_files"} <= offered and "delete_file" not in offered


def test_a_fork_keeps_the_conversation_up_to_its_run_and_no_further(api, thread, model):
    def heard(where, message):
        model.will(Reply(f"{message}!"))
        say(api, where, message)
        return [each["content"] for each in model.requests[0]["messages"]]

    def stored(where):
        return [m["content"] for m in body(api.get(f"/v1/threads/{where}/messages"))["messages"]]

    first = "long enough to be stored as shared content " * 10
    model.will(Reply("one"))
    point = say(api, thread, first)
    heard(thread, "before the fork")
    child = api.thread(forkFrom=point["runId"])
    heard(thread, "after the fork")
    assert heard(child, "child") == [first, "one", "child"]
    assert "child" not in heard(thread, "parent")
    assert api.http.delete(f"/v1/threads/{thread}").status_code == 204
    assert heard(child, "orphan") == [first, "one", "child", "child!", "orphan"]
    assert stored(child) == [first, "one", "child", "child!", "orphan", "orphan!"]
