from dataclasses import FrozenInstanceError, asdict
from datetime import timedelta

import pytest

from stepwell import Run, StepwellError
from tests.support.steps import call


def code_of(function, *args, **options):
    with pytest.raises(StepwellError) as raised:
        function(*args, **options)
    return raised.value.code


def test_bytes_go_in_and_come_out_everywhere(connect, deployment):
    client, value = connect(deployment.url), {"deep": [b"\xff\x00", "a\u2028b"]}
    write = {"type": "artifact.write", "files": [{"path": "a.bin", "content": bytearray(b"\xfe")}]}
    run = client.runs.create([write, call("echo", value=value)])

    payloads = {event.type: event.payload for event in client.runs.events(run.id)}

    assert payloads["artifact.file.written"]["content"] == b"\xfe"
    assert payloads["tool.result"]["result"] == payloads["run.completed"]["output"] == value
    assert client.runs.wait(run.id).result() == value
    assert client.runs.workspace(run.id).read("a.bin").data == b"\xfe"


def test_a_wait_times_out_and_the_run_can_be_cancelled(connect, deployment, probe):
    client = connect(deployment.url)
    run = client.runs.create([probe.step("held", hold=True)])
    events = client.runs.events(run.id)
    assert [next(events).type for _ in range(3)] == ["run.queued", "run.started", "tool.call"]

    assert code_of(client.runs.wait, run.id, timeout=0.05) == "client.timeout"
    assert code_of(run.result) == "run.unfinished"
    assert code_of(client.runs.cancel(run.id).result) == "run.cancelled"
    assert [event.type for event in events] == ["run.cancelled"]


def test_a_workspace_keeps_versions_under_awkward_names(client):
    thread = client.threads.create(f"{client.threads.create().id} ü?#%2F", metadata={"a": 1})
    files, path = client.threads.workspace(thread.id), "d/図 #1?%41.md"

    assert files.write(path, "one one\n").mime_type == "text/markdown"
    assert files.edit(path, "one", "two", replace_all=True).replacement_count == 2

    assert client.threads.get(thread.id) == thread == next(client.threads.list())
    assert (files.read(path).text, files.read(path, 1).text) == ("two two\n", "one one\n")
    assert [version.version for version in files.versions(path)] == [1, 2]
    assert files.diff(path, 1, 2).endswith("-one one\n+two two\n")
    assert ([file.path for file in files.list("**/*.md")], files.list("*.md")) == ([path], [])
    assert client.threads.messages(thread.id) == []


def test_failures_have_codes(client):
    thread = client.threads.create()
    files = client.threads.workspace(thread.id)
    files.write("a.md", "a")

    assert code_of(files.read, "b.md") == "artifact.not_found"
    assert code_of(files.read, "x/../a.md") == code_of(files.read, "..") == code_of(files.read, "/")
    assert code_of(files.edit, "a.md", "x", "y") == "edit.no_match"
    assert code_of(files.write, "b.md", "\ud83e") == "request.invalid"
    assert code_of(client.runs.create, [call("echo", value={1})]) == "request.invalid"
    assert code_of(client.threads.create, thread.id) == "thread.exists"
    assert code_of(client.threads.get, f"{thread.id}/messages") == "thread.not_found"
    assert code_of(client.threads.get, thread) == "request.invalid"
    assert code_of(lambda: list(client.runs.events("absent"))) == "run.not_found"
    client.close()
    assert code_of(files.list) == "client.closed"


def test_lists_page_by_themselves(client):
    thread = client.threads.create()
    paths = [f"{number:04}.txt" for number in range(1100)]
    writes = [
        {"type": "artifact.write", "files": [{"path": path, "content": "x"} for path in part]}
        for part in (paths[:600], paths[600:])
    ]
    scripts = [writes] + [[call("echo")]] * 104
    runs = client.runs.create_batch(
        {"script": script, "thread_id": thread.id, "metadata": {"even": number % 2 == 0}}
        for number, script in enumerate(scripts)
    )
    last, ids = client.runs.wait(runs[-1].id), [run.id for run in reversed(runs)]

    def listed(**filters):
        return [run.id for run in client.runs.list(thread_id=thread.id, **filters)]

    assert listed() == listed(status="completed") == ids
    assert listed(metadata={"even": True}) == ids[::2]
    assert listed(created_after=last.created_at + timedelta(seconds=1)) == []
    files = client.threads.workspace(thread.id)
    assert [file.path for file in files.list()] == [v.path for v in files.versions()] == paths
    written = client.events.list(thread_id=thread.id, types=["artifact.file.written"])
    assert [event.payload["path"] for event in written] == paths


def test_values_are_frozen_and_ignore_unknown_fields():
    sent = {"runId": "r", "error": {"code": "c", "message": "m", "stepId": "s", "new": 1}, "new": 1}
    run = Run.from_json(sent)
    assert (run.id, asdict(run.error)) == ("r", {"code": "c", "message": "m", "step_id": "s"})
    with pytest.raises(FrozenInstanceError):
        run.status = "failed"


def test_the_file_tools_return_mistakes_and_raise_the_rest(client):
    list_files, read_file, write_file, edit_file = client.threads.workspace(
        client.threads.create().id
    ).tools()

    assert write_file("a", "x x", mimeType="text/csv") == {"path": "a", "version": 1}
    assert edit_file(path="a", old="x", new="y")["error"]["code"] == "edit.ambiguous"
    assert write_file(path="a", content={"ok": 1})["error"]["code"] == "tool.invalid_arguments"
    assert edit_file("a", "x", "y", replaceAll=True)["replacementCount"] == 2
    assert read_file("a")["content"] == "y y"
    assert list_files()["files"][0]["mimeType"] == "text/csv"
    absent, _ = client.threads.workspace("absent").tools(read_only=True)
    assert code_of(absent) == "thread.not_found"


def test_a_message_needs_a_model(client):
    options = {"message": "Hello", "instructions": "Be brief.", "tools": ["read_file"]}
    assert code_of(client.runs.create, **options) == "model.not_configured"


def test_a_server_without_a_token_allows_everything(client):
    access = client.access()
    assert (access.may_write, access.thread_id, access.expires_at) == (True, None, None)


def test_threads_are_listed_by_metadata(client):
    team = client.threads.create().id
    made = [client.threads.create(metadata={"team&": team, "n": n}) for n in (True, None)]
    assert list(client.threads.list(metadata={"team&": team})) == made[::-1]
    assert list(client.threads.list(metadata={"team&": team, "n": True})) == made[:1]
    assert list(client.threads.list(metadata={"team&": team, "n": None})) == made[1:]
