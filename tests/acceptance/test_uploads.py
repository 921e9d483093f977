"""Files that come as a request's raw body."""

import io
import random
import socket
import zipfile
from contextlib import contextmanager

import pytest

from tests.support import parked
from tests.support.api import body, pick, refusal
from tests.support.consumers import feed, redis_events
from tests.support.deployment import Deployment
from tests.support.steps import KIB, MIB, call, sha256, tagged, write, write_all
from tests.support.waiting import PATIENCE, wait_for

MOST = 8 * MIB
LARGE = random.Random(1).randbytes(2 * MIB + 7)
OMITTED = {"content": None, "contentOmitted": True}
TOOLS = """

@tool(approval="changes")
def reverse(ctx: Context, path: str) -> None:
    with ctx.artifacts.open(path) as source, ctx.artifacts.open(path, "wb") as target:
        target.write(source.read()[::-1])
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, broker):
    files = {"tools.py": parked.FILES["tools.py"] + TOOLS}
    settings = f"[artifacts]\nmax_file_bytes = {MOST}\n"
    with Deployment(tmp_path_factory.mktemp("up"), broker, files=files, settings=settings) as made:
        yield made.start()


@pytest.fixture
def api(server):
    return server.api


@pytest.fixture
def files(api, thread):
    return api.workspace(thread)


@pytest.fixture
def put(api, files):
    def put(path, content, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return api.http.put(f"{files.route}/files/{path}", content=content, headers=headers)

    return put


def stored(api, response):
    (receipt,) = api.completed(body(response, 202))["output"]["files"]
    return receipt


def upload(api, data):
    made = body(api.post("/v1/uploads", content=data), 201)
    assert pick(made, "sizeBytes", "contentHash") == (len(data), sha256(data))
    return made["uploadId"]


def in_pieces(data):
    return (data[start : start + 300_000] for start in range(0, len(data), 300_000))


def content_in(described):
    return {key: described[key] for key in OMITTED if key in described}


@contextmanager
def begun(server, route, *headers):
    """A connection on which a PUT has sent its head, and the file of its answers."""
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as client:
        head = [f"PUT {route} HTTP/1.1", "Host: localhost", *headers, "", ""]
        client.sendall("\r\n".join(head).encode())
        with client.makefile("rb") as answers:
            yield client, answers


def unfinished(server):
    """The stored chunks of uploads that are not whole."""
    sql = f"SELECT hash FROM uploads u JOIN {server.chunks} USING (manifest)"
    return {hashed for (hashed,) in server.query(f"{sql} WHERE u.blob IS NULL AND u.due > 0")}


def wait_until_freed(server, hashes):
    def kept():
        sql = "SELECT hash FROM blobs UNION SELECT hash FROM objects"
        return hashes & {hashed for (hashed,) in server.query(sql)}

    wait_for(lambda: not kept(), "the chunks to be freed")


@pytest.mark.parametrize("size", [0, 1, MIB, MIB + 1, len(LARGE)])
def test_a_put_file_comes_back_exactly_and_json_has_only_a_small_one(api, files, put, size):
    data = LARGE[:size]
    receipt = stored(api, put("d/%C3%A9%20%3F.png", data))
    assert receipt == {
        "path": "d/é ?.png",
        "version": 1,
        "mimeType": "image/png",
        "sizeBytes": size,
        "contentHash": sha256(data),
        "executable": False,
    }
    assert files.export("d/é ?.png") == data
    expected = receipt | (OMITTED if size > MIB else {"content": tagged(data)})
    assert [body(files.get("/files/d/é%20%3F.png"))] == files.whole()["files"] == [expected]


def test_every_source_of_events_leaves_out_a_streamed_files_content(server, api, thread, put):
    text = b"line\n" * (MIB // 4)
    run = api.completed(body(put("a.txt", text), 202))
    (written,) = api.payloads(run, "artifact.file.written")
    assert (content_in(written), written["contentHash"]) == (OMITTED, sha256(text))
    events = api.events(run)
    assert feed(api, threadId=thread) == events
    assert '"contentOmitted":true' in api.get(f"/v1/runs/{run['runId']}/events/stream").text
    assert not any(content_in(event["payload"]) for event in api.events(run, content="false"))
    if server.broker:
        wait_for(lambda: events[-1] in redis_events(server), "the Redis Stream")
        assert [e for e in redis_events(server) if e["threadId"] == thread] == events
    assert refusal(api.workspace(run).diff("a.txt", 0, 1)) == (413, "artifact.diff_too_large")


def test_the_media_type_is_the_declared_one_or_follows_the_extension(api, files, put):
    for path, declared, data, mime_type, content in [
        ("a.md", None, b"a", "text/markdown", "a"),
        ("a.md", "application/x-www-form-urlencoded; charset=UTF-8", b"a", "text/markdown", "a"),
        ("a.md", "Application/Octet-Stream", b"\xff", "text/markdown", tagged(b"\xff")),
        ("a.md", "image/png", b"a", "image/png", tagged(b"a")),
        ("a", "text/csv; charset=utf-8", b"", "text/csv; charset=utf-8", ""),
        ("a", "application/json", b"{broken", "application/json", "{broken"),
        ("a", None, b"a", "application/octet-stream", tagged(b"a")),
    ]:
        stored(api, put(path, data, **{"Content-Type": declared} if declared else {}))
        assert pick(body(files.get(f"/files/{path}")), "mimeType", "content") == (
            mime_type,
            content,
        )


def test_a_bad_put_is_refused_and_makes_no_run(api, thread, put):
    for path, headers, code in [
        *((path, {}, "artifact.invalid_path") for path in ("", "d/", "%2E%2E/a", "a%00", "%FF")),
        ("a", {"Content_Type": "text"}, "artifact.invalid_mime_type"),
        ("a", {"Content_Type": "multipart/form-data; boundary=x"}, "request.invalid"),
        ("a", {"Content_Encoding": "gzip"}, "request.invalid"),
        ("a", {"Content_Range": "bytes 0-0/9"}, "request.invalid"),
        ("a", {"If_None_Match": "*"}, "request.invalid"),
        ("a", {"Idempotency_Key": "k" * 256}, "request.invalid"),
        *(
            (f"a?{q}", {}, "request.invalid")
            for q in ("ifVersion=-1", "if_version=1", "executable")
        ),
    ]:
        assert refusal(put(path, b"a", **headers)) == (400, code), (path, headers)
    assert body(api.get("/v1/runs", threadId=thread))["runs"] == []
    absent = api.http.put("/v1/threads/absent/workspace/files/a", content=b"a")
    assert refusal(absent) == (404, "thread.not_found")


def test_if_version_guards_a_put_and_a_path_keeps_its_mode(api, files, put):
    assert stored(api, put("run?ifVersion=0&executable=true", b"1"))["executable"]
    late = api.wait(body(put("run?ifVersion=0", b"2"), 202))
    assert late["error"]["code"] == "artifact.version_conflict"
    assert stored(api, put("run?ifVersion=1", b"3"))["executable"]
    assert not stored(api, put("run?executable=false", b"4"))["executable"]
    assert [files.export("run", version=n) for n in (1, 2, 3)] == [b"1", b"3", b"4"]


def test_a_put_that_is_repeated_with_its_key_is_one_run(api, thread, files, put):
    first = api.completed(body(put("a", LARGE, Idempotency_Key=thread), 202))
    assert body(put("a", in_pieces(LARGE), Idempotency_Key=thread), 202) == first
    for path, data in ("a", b"other"), ("b", LARGE):
        conflict = put(path, data, Idempotency_Key=thread)
        assert refusal(conflict) == (409, "request.idempotency_conflict")
    assert files.history() == [("a", 1)]
    assert files.export("a") == LARGE


@pytest.mark.parametrize("more", [[], ["Expect: 100-continue"]], ids=["plain", "expecting"])
def test_a_declared_length_over_the_limit_is_refused_before_the_body(server, files, more):
    with begun(server, f"{files.route}/files/a", f"Content-Length: {MOST + 1}", *more) as (_, got):
        assert got.readline().startswith(b"HTTP/1.1 413")
        assert (b"connection: close\r\n" in iter(got.readline, b"\r\n")) == bool(more)


def test_a_client_that_expects_to_continue_is_told_to(server, files):
    headers = "Content-Length: 1", "Expect: 100-continue"
    with begun(server, f"{files.route}/files/a", *headers) as (client, got):
        assert got.readline() + got.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(b"a")
        assert got.readline().startswith(b"HTTP/1.1 202")


def test_a_body_of_unknown_length_may_reach_the_limit_and_no_more(server, api, files, put):
    assert stored(api, put("full", in_pieces(bytes(MOST))))["contentHash"] == sha256(bytes(MOST))
    with begun(server, f"{files.route}/files/a", "Transfer-Encoding: chunked") as (client, got):
        client.sendall(b"%x\r\n%b\r\n" % (MOST, random.Random(2).randbytes(MOST)))
        hashes = wait_for(lambda: unfinished(server), "the first chunks")
        client.sendall(b"1\r\na\r\n")
        assert got.readline().startswith(b"HTTP/1.1 413")
    wait_until_freed(server, hashes)
    over = api.post("/v1/uploads", content=in_pieces(bytes(2 * MOST)))
    assert refusal(over) == (413, "artifact.too_large")
    assert "max_file_bytes" in over.text
    assert files.history() == [("full", 1)]


def test_a_broken_upload_makes_no_run_and_its_chunks_are_freed(server, api, thread, files):
    with begun(server, f"{files.route}/files/a", f"Content-Length: {MOST}") as (client, _):
        client.sendall(random.Random(3).randbytes(3 * MIB))
        hashes = wait_for(lambda: unfinished(server), "the first chunks")
    wait_until_freed(server, hashes)
    assert body(api.get("/v1/runs", threadId=thread))["runs"] == []


def test_an_upload_serves_any_number_of_files_and_runs(api):
    large, empty = upload(api, LARGE), upload(api, b"")
    entries = [{"path": "a", "uploadId": large}, {"path": "b.txt", "uploadId": empty}]
    entries += [{"path": "c", "uploadId": large, "mimeType": "video/mp4", "executable": True}]
    for _ in range(2):
        files = api.workspace(api.run(write_all(entries)))
        assert [pick(f, "mimeType", "executable", "content") for f in files.whole()["files"]] == [
            ("application/octet-stream", False, None),
            ("text/plain", False, ""),
            ("video/mp4", True, None),
        ]
        assert files.export("c") == LARGE


def test_an_unknown_upload_refuses_the_whole_request(api, thread):
    good = {"threadId": thread, "script": [write("a", "a")]}
    bad = {"threadId": thread, "script": [write_all([{"path": "b", "uploadId": "absent"}])]}
    for route, sent in ("/v1/runs", bad), ("/v1/runs/batch", {"runs": [good, bad]}):
        assert refusal(api.post(route, sent)) == (404, "upload.not_found")
    assert body(api.get("/v1/runs", threadId=thread))["runs"] == []


def test_a_signal_hands_an_upload_to_a_waiting_workflow(api):
    run = body(api.post("/v1/runs", {"workflow": "listen"}), 202)

    def signal(upload_id):
        entry = {"path": "a.pdf", "uploadId": upload_id, "ifVersion": 0, "executable": True}
        return api.post(f"/v1/runs/{run['runId']}/signals", {"name": "go", "files": [entry]})

    assert refusal(signal("absent")) == (404, "upload.not_found")
    assert signal(upload(api, LARGE)).status_code == 202
    files = api.workspace(api.completed(run))
    (file,) = files.whole()["files"]
    assert pick(file, "mimeType", "executable", "contentOmitted") == ("application/pdf", True, True)
    assert files.export("a.pdf") == LARGE


def test_a_fork_and_a_restore_keep_a_streamed_file_and_its_mode(api, thread, put):
    first = api.completed(body(put("a?executable=true", LARGE), 202))
    stored(api, put("a?executable=false", b"small"))
    fork = api.thread(forkFrom=first["runId"])
    restored = api.run({"type": "artifact.restore", "runId": first["runId"]}, threadId=thread)

    def check(files):
        (file,) = files.whole()["files"]
        assert (content_in(file), file["executable"]) == (OMITTED, True)
        assert zipfile.ZipFile(io.BytesIO(files.get("/archive").content)).read("a") == LARGE

    check(api.workspace(restored))
    assert api.http.delete(f"/v1/threads/{thread}").status_code == 204
    check(api.workspace(fork))


def test_an_approval_holds_a_streamed_file(api, thread, files, put):
    data = bytes(range(256)) * (5 * KIB)
    stored(api, put("a", data))
    for decision, expected in ("reject", data), ("approve", data[::-1]):
        run = api.submit(call("reverse", path="a"), threadId=thread)
        (asked,) = api.wait_for_event(run, "approval.requested")
        route = f"/v1/approvals/{asked['approvalId']}"
        held = api.get(f"{route}/patch").text
        assert f"GIT binary patch\nliteral {len(data)}\n" in held
        assert files.export("a") == data
        body(api.post(route, {"decision": decision}))
        api.wait(run)
        assert files.export("a") == expected
    assert api.workspace(run).get("/changes", format="patch").text == held
    assert content_in(body(files.get("/files/a"))) == OMITTED
