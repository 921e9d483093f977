"""Tools and large files, on real deployments."""

import pytest

from tests.large.streaming_tools import MIB, log, noise
from tests.support.api import body, pick
from tests.support.steps import call, sha256, tolerated, write
from tests.support.waiting import wait_for


def hash_of(seed):
    return sha256(noise(seed, 2 * MIB))


def state(api, owner):
    files = api.workspace(owner).whole(content="false")["files"]
    return {file["path"]: pick(file, "version", "executable") for file in files}


def test_libraries_read_and_write_the_file_objects(api):
    run = api.run(call("use_libraries"))
    assert len(run["output"]) == 14
    assert {p: sha256(api.workspace(run).export(p)) for p in run["output"]} == run["output"]


def test_a_step_reads_moves_and_deletes_what_it_has_streamed(api, thread):
    assert api.output(call("shuffle"), threadId=thread) == hash_of("first")
    assert state(api, thread) == {"moved": (1, True)}
    assert api.output(call("hash_of", path="gone", version=1), threadId=thread) == hash_of("gone")
    api.run(call("make", path="moved"), threadId=thread)
    assert state(api, thread) == {"moved": (2, True)}
    api.run(call("make", path="moved", size=0, executable=False), threadId=thread)
    assert state(api, thread) == {"moved": (3, False)}
    assert api.workspace(thread).export("moved") == b""


@pytest.mark.parametrize(
    ("how", "code"),
    [("raise", "test.refused"), ("leave", "artifact.not_closed"), ("limit", "artifact.too_large")],
)
def test_a_failed_attempt_leaves_no_version_and_no_chunks(api, deployment, thread, how, code):
    chunks = f"SELECT count(*), (SELECT count(*) FROM objects) FROM {deployment.chunks}"
    wait_for(lambda: not deployment.query("SELECT 1 FROM uploads"), "earlier uploads to go")
    before = deployment.query(chunks)
    assert api.error_code(call("go_wrong", how=how), threadId=thread) == code
    assert api.workspace(thread).history() == []
    wait_for(lambda: deployment.query(chunks) == before, "the chunks to be freed")
    blob = f"SELECT 1 FROM blobs WHERE hash = x'{hash_of(f'whole-{how}')}'"
    assert deployment.query(blob) == []


def test_file_objects_end_with_their_attempt(api):
    run = api.run(tolerated(call("keep")), call("use_kept"))
    assert (run["output"], state(api, run)) == (["step.ended"] * 4, {})


def test_a_forked_child_is_refused_and_harms_nothing(api):
    run = api.run(call("fork"))
    assert (run["output"], api.workspace(run).export("out")) == (7, b"a" * MIB + b"bc")


def test_threads_stream_at_once_and_may_share_a_file(api):
    run = api.run(call("use_threads"))
    assert run["output"] == [hash_of(name) for name in "abcd"]
    shared = api.workspace(run).export("shared")
    assert [shared.count(bytes([name]) * 500) for name in b"abcd"] == [200] * 4


def test_an_async_tool_streams(api):
    run = api.run(call("make", path="in"), call("copy_async", path="in"))
    assert run["output"] == hash_of("in")
    assert sha256(api.workspace(run).export("on-the-loop")) == hash_of("on-the-loop")


def test_merges_and_held_changes_carry_streams(api, thread):
    run = body(api.post("/v1/runs", {"workflow": "gather", "threadId": thread}), 202)
    waiting = wait_for(
        lambda: (api.current(run).get("waitingFor") or {}).get("approvalId"), "an approval"
    )
    assert state(api, thread) == {"child": (1, True)}
    body(api.post(f"/v1/approvals/{waiting}", {"decision": "approve"}))
    assert api.completed(run)["output"] == [hash_of("child"), hash_of("first")]
    assert state(api, thread) == {"child": (1, True), "moved": (1, True)}


def test_a_checkout_takes_large_files_and_modes_both_ways(api, thread):
    def shell(command):
        return api.output(call("shell", command=command), threadId=thread)

    api.run(call("make", path="in"), write(".gitignore", "*.o\n"), threadId=thread)
    shell("head -c 34000000 /dev/zero >big; echo 'echo hi' >run; chmod +x run in; cp in in.o")
    expected = {".gitignore": (1, False), "big": (1, False), "in": (2, True), "run": (1, True)}
    assert state(api, thread) == expected
    assert shell("./run; wc -c <big; test -x in; chmod -x run").split() == ["hi", "34000000"]
    assert state(api, thread) == expected | {"run": (2, False)}
    assert api.output(call("hash_of", path="in"), threadId=thread) == hash_of("in")


def test_a_streamed_text_is_read_and_searched_in_pages(api, thread):
    def output(name, **arguments):
        return api.output(call(name, **arguments), threadId=thread)

    pattern, lines = r"^line (1|\d+0000) é \.+$", log(50_000)[1:].splitlines()
    small = [write(path, lines[0]) for path in "az"]
    api.run(call("make_log", lines=50_000), *small, threadId=thread)
    page = output("read_file", path="big.log", offset=49_999, limit=1)
    assert pick(page, "content", "totalLines", "nextOffset") == (lines[-2] + "\r\n", 50_000, 50_000)

    places = [("a", 1), *(("big.log", n or 1) for n in range(0, 50_001, 10_000)), ("z", 1)]
    expected = [{"path": path, "line": n, "text": lines[n - 1]} for path, n in places]
    assert output("search_files", pattern=pattern)["matches"] == expected
    assert output("search_files", pattern=pattern, offset=4, limit=3)["matches"] == expected[4:7]
    route = f"/v1/threads/{thread}/workspace/search"
    pages = api.pages(route, "matches", pattern=pattern, limit=3)
    assert [match for page in pages for match in page] == expected
    page = body(api.get(route, pattern=pattern, offset=4, limit=1))
    assert page["matches"] == expected[4:5]

    # A cursor's byte is of no use in other content, where its line still is.
    other = "x\n" * 39_999 + lines[0] + "\n" + "y" * 2 * MIB
    api.completed(body(api.http.put(route.replace("search", "files/big.log"), content=other), 202))
    page = body(api.get(route, pattern=pattern, cursor=page["nextCursor"]))
    assert [pick(m, "path", "line") for m in page["matches"]] == [("big.log", 40_000), ("z", 1)]
