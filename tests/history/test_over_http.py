"""Deleting, undoing, forking and removing, in both ways to run."""

import os

import pytest

from tests.support.api import body, pick, refusal
from tests.support.consumers import feed
from tests.support.steps import MIB, call, file, write, write_all
from tests.support.waiting import wait_for


def delete(*paths):
    return {"type": "artifact.delete", "paths": paths}


def restore(**fields):
    return {"type": "artifact.restore", **fields}


def fork(api, run):
    return api.thread(forkFrom=run["runId"])


def changes(api, owner, **params):
    listed = body(api.workspace(owner).get("/changes", **params))["changes"]
    return [pick(change, "path", "status", "fromVersion", "toVersion") for change in listed]


def test_a_deletion_is_a_version_that_frees_its_path(api, thread):
    first = api.run(write("a", "one\n"), threadId=thread)
    run = api.run(delete("a"), write("a/b", "inside"), threadId=thread)
    now = api.workspace(thread)
    assert (now.contents(), api.workspace(first).contents()) == ({"a/b": "inside"}, {"a": "one\n"})
    assert [v.get("deleted") for v in now.whole()["versions"]] == [None, True, None]
    assert api.payloads(run, "artifact.file.deleted") == [
        {"stepId": f"{run['runId']}:1", "path": "a", "version": 2}
    ]
    assert body(now.diff("a", 1, 2))["diff"].endswith("@@ -1 +0,0 @@\n-one\n")
    assert now.export("a", version=1) == b"one\n"
    for route in (now.get("/exports", path="a"), now.get("/files/a", version=2)):
        assert refusal(route) == (404, "artifact.not_found")
    again = api.output(delete("a/b"), write("a", "back"), threadId=thread)
    assert again["files"][0]["version"] == 3


def test_deleting_a_missing_file_deletes_nothing(api, thread):
    code = api.error_code(write("a", "1"), delete("a", "b"), threadId=thread)
    assert (code, api.workspace(thread).contents()) == ("artifact.not_found", {"a": "1"})


def test_a_stale_if_version_writes_nothing(api, thread):
    def guarded(version):
        return write_all(
            [file("other", "x"), file("a", f"over {version}") | {"ifVersion": version}]
        )

    api.run(guarded(0), guarded(1), threadId=thread)
    before = api.workspace(thread).history()
    for stale in (0, 1, 3):
        assert api.error_code(guarded(stale), threadId=thread) == "artifact.version_conflict"
    assert api.workspace(thread).history() == before
    api.run(delete("a"), guarded(0), threadId=thread)


def test_a_run_is_undone_with_new_versions(api, thread):
    good = api.run(write("a", "1"), write("b", b"\xff"), write("same", "s"), threadId=thread)
    bad = api.run(write("a", "2"), delete("b"), write("b/c", "3"), threadId=thread)
    assert changes(api, bad) == [
        ("a", "modified", 1, 2),
        ("b", "deleted", 1, 2),
        ("b/c", "added", 0, 1),
    ]
    api.run(restore(beforeRunId=bad["runId"]), threadId=thread)
    now = api.workspace(thread)
    assert now.contents() == api.workspace(good).contents()
    assert now.history()[-3:] == [("b/c", 2), ("a", 3), ("b", 3)]
    assert changes(api, thread, since=good["runId"]) == []
    api.run(restore(runId=bad["runId"], paths=["./a"]), threadId=thread)
    assert changes(api, thread, since=good["runId"]) == [("a", "modified", 1, 4)]


def test_a_run_of_another_thread_or_a_later_one_is_refused(api, thread):
    early, late = (api.run(write("a", text), threadId=thread) for text in "12")
    foreign = api.run(write("secret", "x"), threadId=api.thread())["runId"]
    submitted = api.post("/v1/runs", {"threadId": thread, "script": [restore(runId=foreign)]})
    assert refusal(submitted) == (404, "run.not_found")
    assert len(body(api.get("/v1/runs", threadId=thread))["runs"]) == 2
    assert refusal(api.workspace(thread).get("/changes", since=foreign)) == (404, "run.not_found")
    backwards = api.workspace(early).get("/changes", since=late["runId"])
    assert refusal(backwards) == (400, "request.invalid")
    mistyped = restore(runId=early["runId"], paths=["never"])
    assert api.error_code(mistyped, threadId=thread) == "artifact.not_found"


def test_a_patch_names_what_it_cannot_hold(api):
    upload = api.post("/v1/uploads", content=bytes(8 * 2**20 + 1)).json()
    large = {"type": "artifact.write", "files": [{"path": "a.png", "uploadId": upload["uploadId"]}]}
    run = api.run(large, write("b.txt", "text\n"))
    patch = api.workspace(run).get("/changes", format="patch").text
    assert patch.startswith("# Binary file, added, not in this patch: a.png\ndiff --git a/b.txt")


def test_a_fork_and_its_parent_go_their_own_ways(api, thread):
    point = api.run(write("a", "1"), write("b", "1"), threadId=thread)
    later = api.run(write("a", "parent"), threadId=thread)
    child = fork(api, point)
    grandchild = fork(api, api.run(write("a", "child"), delete("b"), threadId=child))
    api.run(write("c", "grandchild"), threadId=grandchild)
    assert [api.workspace(each).contents() for each in (thread, child, grandchild)] == [
        {"a": "parent", "b": "1"},
        {"a": "child"},
        {"a": "child", "c": "grandchild"},
    ]
    assert api.workspace(grandchild).history() == [("a", 1), ("b", 1), ("a", 2), ("b", 2), ("c", 1)]
    assert changes(api, child, since=point["runId"]) == [
        ("a", "modified", 1, 2),
        ("b", "deleted", 1, 2),
    ]
    assert refusal(api.workspace(child).get("/changes", since=later["runId"]))[0] == 404
    assert pick(feed(api, threadId=child)[0], "type", "runId", "sequence", "payload") == (
        *("workspace.forked", None, None),
        {"forkFrom": point["runId"]},
    )


def test_an_unfinished_run_can_be_neither_forked_nor_deleted(api, thread, probe):
    run, alone = (
        api.submit(probe.step("a", hold=True), threadId=thread),
        api.submit(probe.step("b", hold=True)),
    )
    name = f"{thread}-fork"
    for response in (
        api.post("/v1/threads", {"id": name, "forkFrom": run["runId"]}),
        api.http.delete(f"/v1/threads/{thread}"),
        api.http.delete(f"/v1/runs/{alone['runId']}"),
    ):
        assert refusal(response) == (409, "run.unfinished")
    assert api.get(f"/v1/threads/{name}").status_code == 404
    probe.release()
    api.completed(run), api.completed(alone)
    assert refusal(api.http.delete(f"/v1/runs/{run['runId']}")) == (409, "run.in_thread")
    assert api.http.delete(f"/v1/runs/{alone['runId']}").status_code == 204
    assert refusal(api.get(f"/v1/runs/{alone['runId']}")) == (404, "run.not_found")


def test_a_deleted_thread_is_gone_from_every_route_and_its_fork_stays_whole(api, thread):
    fields = {"idempotencyKey": thread, "metadata": {"owner": thread}}
    run = api.run(write("a", "shared " * 100), threadId=thread, **fields)
    child, cursor = fork(api, run), api.events(run)[1]["position"]
    inherited = api.workspace(child).whole()
    assert api.http.delete(f"/v1/threads/{thread}").status_code == 204
    for suffix in ("", "/events", "/events/stream", "/request", "/workspace/exports?path=a"):
        assert refusal(api.get(f"/v1/runs/{run['runId']}{suffix}")) == (404, "run.not_found")
    for suffix in ("", "/messages", "/workspace", "/workspace/changes"):
        assert refusal(api.get(f"/v1/threads/{thread}{suffix}")) == (404, "thread.not_found")
    assert body(api.get("/v1/runs", **{"metadata.owner": thread}))["runs"] == []
    later = body(api.get("/v1/events", after=cursor))["events"]
    assert [e["type"] for e in later if e["threadId"] == thread] == ["workspace.deleted"]
    assert refusal(api.post("/v1/threads", {"id": thread})) == (409, "thread.exists")
    assert api.run(call("echo"), **fields)["runId"] != run["runId"]
    assert api.workspace(child).whole() == inherited


@pytest.mark.parametrize("request_body", [{}, {"olderThan": -1}, {"olderThan": "30d"}])
def test_pruning_needs_an_age(api, request_body):
    assert refusal(api.post("/v1/prune", request_body)) == (400, "request.invalid")


def test_pruning_gives_the_space_back_and_spares_a_step_that_writes_the_same(deploy, broker, probe):
    deployment = deploy(broker).start()
    api, data = deployment.api, [os.urandom(MIB) for _ in range(8)]
    thread = api.thread()
    api.run(*[write("big", each) for each in data], threadId=thread)
    alone = api.run(write("held.txt", "held"))["runId"]
    in_flight = api.submit(probe.step("held", hold=True), write("again", data[0]))
    probe.wait_for("held")
    assert body(api.post("/v1/prune", {"olderThan": 3600}))["threads"] == []
    expected = {"threads": [thread], "runs": [alone]}
    for dry_run in (True, False):
        answer = body(api.post("/v1/prune", {"olderThan": 0, "dryRun": dry_run}))
        assert answer == expected | {"dryRun": dry_run}

    def size():
        return sum(part.stat().st_size for part in deployment.db.parent.iterdir())

    wait_for(lambda: size() < 2 * MIB, "the files to shrink")
    probe.release()
    api.completed(in_flight)
    assert api.workspace(in_flight).export("again") == data[0]
    assert api.workspace(in_flight).export("held.txt")
    assert deployment.command("verify", "verify", "--db", deployment.db).wait() == 0


def test_a_threads_token_reaches_no_other_thread_through_history(deploy):
    api = deploy(env={"STEPWELL_TOKEN": "full"}).start().api
    api.http.headers["Authorization"] = "Bearer full"
    parent = api.run(write("a", "1"), threadId=api.thread())
    child = fork(api, parent)
    token = body(api.post(f"/v1/threads/{child}/tokens", {}))["token"]
    api.http.headers["Authorization"] = f"Bearer {token}"
    assert api.workspace(child).contents() == {"a": "1"}
    for response in (
        api.workspace(child).get("/changes", since=parent["runId"]),
        api.workspace(parent).get(),
        api.post("/v1/threads", {"forkFrom": parent["runId"]}),
    ):
        assert refusal(response) == (403, "auth.forbidden")


def test_a_steps_receipts_may_be_larger_than_a_tools_result(api):
    paths = [f"{number:04}{'図' * 1000}" for number in range(750)]
    output = api.output(write_all(file(path, "") for path in paths))
    assert [receipt["path"] for receipt in output["files"]] == paths
