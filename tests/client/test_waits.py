"""Workflows, signals and approvals, through both clients."""

from datetime import timedelta

import pytest

from stepwell import StepwellError
from tests.support import parked, sample_workflows
from tests.support.steps import MIB, call
from tests.support.waiting import PATIENCE


@pytest.fixture
def thread(client):
    return client.threads.create().id


def test_a_workflow_is_run_decided_on_and_signalled(client, thread):
    made = parked.family(client, thread)
    (asked,) = client.approvals.list(thread_id=thread)
    assert asked == client.approvals.get(made.approval)
    assert [(each.path, each.status) for each in asked.changes] == [("doc.md", "added")]
    assert client.approvals.patch(asked.id).endswith("+new\n")
    waiting = client.runs.list(thread_id=thread, kind="workflow", waiting_for="children")
    assert [(run.id, run.name) for run in waiting] == [(made.run, "family")]
    decided = client.approvals.approve(asked.id, "Fine.", by="Al")
    assert list(client.approvals.list(run_id=made.child, status="approved")) == [decided]
    client.runs.signal(made.run, "go", {"raw": b"\xff"}, files={"a.bin": b"\xfe"})
    assert client.runs.wait(made.run, PATIENCE).result() == {"raw": b"\xff"}
    assert client.threads.workspace(thread).read("a.bin").data == b"\xfe"


def test_a_rejection_reaches_the_workflow(client):
    run = client.runs.create(workflow=sample_workflows.question)
    client.approvals.reject(parked.waits(client, run.id, "approval")["approvalId"], "No.", by="Bo")
    assert client.runs.wait(run.id, PATIENCE).result() == [False, "No.", "Bo"]


def test_run_gives_a_result_or_raises(client):
    assert client.run("echo", {"value": 1}) == 1
    with pytest.raises(StepwellError, match=r"artifact\.not_found"):
        client.run(sample_workflows.stumble)
    with pytest.raises(StepwellError, match=r"client\.timeout"):
        client.run("listen", timeout=timedelta(0))


def test_a_signal_whose_answer_is_lost_is_kept_once(connect, client, proxy, server):
    run = client.runs.create(workflow="hibernate")
    proxy.faults.append(0)
    connect(proxy.url).runs.signal(run.id, "go")
    kept = f"SELECT count(*) FROM signals JOIN runs r ON r.id = run WHERE r.name = '{run.id}'"
    assert (server.query(kept), len(proxy.heads)) == ([(1,)], 2)


def test_a_models_file_tools_answer_while_a_person_has_to_decide(client, thread):
    files = client.threads.workspace(thread)
    _, read_file, write_file, _ = files.tools()
    held = write_file(path="contracts/a.md", content="terms")["error"]
    (asked,) = client.approvals.list(thread_id=thread)
    busy = write_file(path="b.md", content="never")["error"]
    assert (held["code"], busy["code"]) == ("approval.pending", "thread.busy")
    assert asked.id in held["message"]
    assert asked.id in busy["message"]
    client.approvals.approve(asked.id)
    assert "terms" in str(read_file(path="contracts/a.md"))
    assert [file.path for file in files.list()] == ["contracts/a.md"]


def test_a_programs_held_edit_says_why_it_waits(client, server, thread, monkeypatch):
    files, said = client.threads.workspace(thread), []
    files.write("contracts/a.md", "one")

    def approve(_, *values):
        said.extend(values)
        (asked,) = server.api.get("/v1/approvals", threadId=thread).json()["approvals"]
        said.append(asked["id"])
        server.api.post(f"/v1/approvals/{asked['id']}", {"decision": "approve"})

    monkeypatch.setattr("stepwell.client.submissions.log.warning", approve)
    assert files.edit("contracts/a.md", "one", "two").version == 2
    assert f"stepwell approvals {said[-1]}" in said[-2]


def test_bad_requests_are_refused_and_change_nothing(client, server):
    made, script = parked.family(client), client.runs.create([call("pay", amount=1)])
    ended = client.runs.cancel(client.runs.create(workflow="listen").id)
    signals, decide = f"/v1/runs/{made.run}/signals", f"/v1/approvals/{made.approval}"
    client.runs.signal(made.run, "other", 1, idempotency_key="key")
    outside = [{"path": "../a", "content": ""}]
    for route, sent, code in [
        ("/v1/runs", {"workflow": ""}, "request.invalid"),
        ("/v1/runs", {"workflow": "listen", "arguments": []}, "request.invalid"),
        ("/v1/runs", {"workflow": "listen", "message": "Hi"}, "request.invalid"),
        ("/v1/runs", {"script": [call("echo")], "arguments": {}}, "request.invalid"),
        (signals, {}, "request.invalid"),
        (signals, {"name": " "}, "request.invalid"),
        (signals, {"name": "go", "payload": "x" * 2 * MIB}, "request.too_large"),
        (signals, {"name": "go", "files": outside}, "artifact.invalid_path"),
        (signals, {"name": "go", "idempotencyKey": "key"}, "request.idempotency_conflict"),
        (f"/v1/runs/{script.id}/signals", {"name": "go"}, "request.invalid"),
        (f"/v1/runs/{ended.id}/signals", {"name": "go"}, "run.ended"),
        ("/v1/runs/absent/signals", {"name": "go"}, "run.not_found"),
        (decide, {"decision": "yes"}, "request.invalid"),
        (decide, {"decision": "approve", "arguments": {}}, "request.invalid"),
        (decide, {"decision": "reject", "message": "x" * 8001}, "request.invalid"),
        ("/v1/approvals/absent", {"decision": "approve"}, "approval.not_found"),
    ]:
        assert server.api.post(route, sent).json()["error"]["code"] == code, (route, str(sent)[:99])
    for attempt, code in [
        (lambda: client.approvals.get("a/b"), "approval.not_found"),
        (lambda: list(client.approvals.list(status="open")), "request.invalid"),
        (lambda: list(client.approvals.list(run_id="absent")), "run.not_found"),
        (lambda: list(client.approvals.list(run_id="")), "run.not_found"),
        (lambda: list(client.approvals.list(thread_id="")), "thread.not_found"),
        (lambda: list(client.runs.list(parent_id="absent")), "run.not_found"),
        (lambda: list(client.runs.list(waiting_for="godot")), "request.invalid"),
        (lambda: client.runs.signal(made.run, "go", object()), "request.invalid"),
        (lambda: client.runs.delete(made.child), "run.has_parent"),
    ]:
        with pytest.raises(StepwellError) as refused:
            attempt()
        assert refused.value.code == code
    assert client.approvals.get(made.approval).status == "pending"
    assert server.query(
        f"SELECT s.name FROM signals s JOIN runs r ON r.id = run WHERE r.name = '{made.run}'"
    ) == [("other",)]
