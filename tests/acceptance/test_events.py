"""A run's events."""

import datetime

from tests.support.api import pick
from tests.support.steps import call, sha256, tagged, write


def test_a_run_tells_its_story_in_order(api):
    run = api.run(write("a.png", b"\x89PNG"), call("write_file", path="b.md", content="é"))
    first, second = f"{run['runId']}:1", f"{run['runId']}:2"
    tool, result = {"stepId": second, "toolName": "write_file"}, {"path": "b.md", "version": 1}
    png = {"stepId": first, "path": "a.png", "version": 1, "mimeType": "image/png", "sizeBytes": 4}
    png |= {"contentHash": sha256(b"\x89PNG"), "content": tagged(b"\x89PNG"), "executable": False}
    text = {"stepId": second, **result, "mimeType": "text/markdown", "sizeBytes": 2}
    text |= {"contentHash": sha256("é"), "content": "é", "executable": False}
    assert [pick(event, "type", "payload") for event in api.events(run)] == [
        ("run.queued", {}),
        ("run.started", {}),
        ("artifact.file.written", png),
        ("tool.call", tool | {"arguments": {"path": "b.md", "content": "é"}}),
        ("tool.result", tool | {"result": result}),
        ("artifact.file.written", text),
        ("run.completed", {"output": result}),
    ]


def test_every_event_has_the_envelope(api, thread):
    runs = [api.run(write("a", "x"), call("echo"), threadId=thread), api.run(write("a", "x"))]
    everything = []
    for run in runs:
        events = api.events(run)
        everything += events
        workspace_id = f"{run['threadId'] or run['runId']}:workspace"
        for sequence, event in enumerate(events, 1):
            assert pick(event, "schemaVersion", "sequence") == (1, sequence)
            assert pick(event, "runId", "threadId") == pick(run, "runId", "threadId")
            assert event["workspaceId"] == workspace_id
            timestamp = datetime.datetime.fromisoformat(event["timestamp"])
            assert timestamp.utcoffset() == datetime.timedelta(0)
    positions = [event["position"] for event in everything]
    assert positions == sorted(set(positions))
    assert len({event["id"] for event in everything}) == len(everything)
    assert api.events(runs[0]) + api.events(runs[1]) == everything


def test_a_tool_call_is_visible_while_the_tool_runs(api, probe):
    run = api.submit(probe.step("held", hold=True))
    probe.wait_for("held")
    api.wait_for_event(run, "tool.call")
    assert api.event_types(run) == ["run.queued", "run.started", "tool.call"]


def test_a_failure_is_a_result_with_an_error_and_then_the_runs_end(api):
    run = api.failure(call("explode"))
    assert api.event_types(run)[2:] == ["tool.call", "tool.result", "run.failed"]
    (result,) = api.payloads(run, "tool.result")
    assert "result" not in result
    assert pick(result["error"], "code", "message") == pick(run["error"], "code", "message")
    assert api.payloads(run, "run.failed") == [{"error": run["error"]}]


def test_a_failed_write_step_is_reported_like_a_tool(api, thread):
    api.run(write("a", "x"), threadId=thread)
    run = api.failure(write("a/b", "x"), threadId=thread)
    assert api.event_types(run)[2:] == ["tool.result", "run.failed"]
    (result,) = api.payloads(run, "tool.result")
    assert pick(result, "stepId", "toolName") == (f"{run['runId']}:1", "artifact.write")
    assert result["error"]["code"] == "artifact.path_conflict"


def test_events_are_whole_unless_after_or_limit_is_given(api):
    run = api.run(*[call("put_many", count=700, size=1)] * 2)
    events = api.events(run)
    assert [event["sequence"] for event in events] == list(range(1, 1408))
    assert api.events(run, after=1400) == events[1400:]
    assert api.events(run, limit=3) == events[:3]
    assert api.events(run, after=2, limit=1000) == events[2:1002]
    assert api.events(run, after=1407) == []


def test_content_false_leaves_out_only_the_files_content(api):
    run = api.run(write("a.txt", "text"), call("put", path="b.txt", text="more"))
    expected = api.events(run)
    for event in expected:
        if event["type"] == "artifact.file.written":
            del event["payload"]["content"]
    assert api.events(run, content="false") == expected
