"""Requests far past a limit, and awkward ones within it, on a server with little memory."""

import json
import socket
from itertools import repeat

import pytest

from tests.support.api import body, refusal
from tests.support.mutations import nested
from tests.support.steps import KIB, MIB, call, file, write, write_all
from tests.support.waiting import PATIENCE

TOO_LARGE = (413, "request.too_large")
ECHO = {"script": [call("echo")]}


def script(*steps):
    return {"script": steps}


FAR_ABOVE = {
    "path": (lambda: script(write("a/" * 7 * MIB, "")), (400, "artifact.invalid_path")),
    "media type": (lambda: script(write("a", "", "a" * MIB)), (400, "artifact.invalid_mime_type")),
    "text": (lambda: script(write("a", "x" * 15 * MIB)), (413, "artifact.too_large")),
    "bytes": (lambda: script(write("a", bytes(11 * MIB))), (413, "artifact.too_large")),
    "writes": (lambda: script(write_all([file("a", "")] * 150_000)), (413, "step.too_large")),
    "steps": (lambda: script(*[call("echo")] * 100_000), TOO_LARGE),
    "metadata": (lambda: ECHO | {"metadata": {"a": "x" * 15 * MIB}}, TOO_LARGE),
    "step type": (lambda: script({"type": "x" * 15 * MIB}), (400, "request.invalid")),
    "one field": (lambda: ECHO | {"x" * 15 * MIB: 1}, (400, "request.invalid")),
    "many fields": (lambda: dict.fromkeys(range(450_000), 0) | ECHO, (400, "request.invalid")),
}


@pytest.mark.parametrize("name", FAR_ABOVE)
def test_far_above_a_limit_the_refusal_is_short(api, name):
    request, expected = FAR_ABOVE[name]
    response = api.post_raw("/v1/runs", iter([json.dumps(request()).encode()]))
    assert refusal(response) == expected
    assert len(response.content) < 2 * KIB


def test_a_gibibyte_with_no_length_is_not_kept(api):
    assert refusal(api.post_raw("/v1/runs", repeat(b" " * MIB, 1024))) == TOO_LARGE


def test_a_declared_length_is_refused_before_the_body_is_sent(capped):
    with socket.create_connection(("127.0.0.1", capped.port), PATIENCE) as client:
        client.sendall(
            b"POST /v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % 2**40
        )
        assert client.recv(KIB).startswith(b"HTTP/1.1 413")


def test_a_full_body_with_no_length_is_accepted(api):
    full = json.dumps(script(*[write(f"{n}.txt", f"{n:x}" * MIB) for n in range(15)])).encode()
    full = full.ljust(16 * MIB)
    pieces = (full[at : at + 64 * KIB] for at in range(0, len(full), 64 * KIB))
    run = api.completed(body(api.post_raw("/v1/runs", pieces), 202))
    assert api.workspace(run).export("14.txt") == b"e" * MIB


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (call("put_many", count=10**9, size=0), "step.too_large"),
        (call("put_many", count=1000, size=MIB), "step.too_large"),
        (call("put_many", count=1, size=100 * MIB), "artifact.too_large"),
        (call("echo", value="x" * 12 * MIB), "tool.invalid_result"),
        (call("list_files", glob="{a,b}" * 100_000), "artifact.invalid_glob"),
    ],
    ids=["writes", "bytes", "one write", "result", "glob"],
)
def test_a_tool_far_above_a_limit_fails_only_its_run(api, step, code):
    assert api.error_code(step) == code


def test_metadata_may_have_256_keys(api):
    api.run(call("echo"), metadata=dict.fromkeys(range(256), 0))
    too_many = ECHO | {"metadata": dict.fromkeys(range(257), 0)}
    assert refusal(api.post("/v1/runs", too_many)) == TOO_LARGE


def test_the_deepest_json_comes_back_from_every_route(api):
    metadata, value = {"a": nested(98)}, nested(96)
    run = api.run(call("echo", value=value), metadata=metadata)
    assert body(api.get("/v1/runs", limit=1))["runs"][0]["metadata"] == metadata
    assert body(api.get(f"/v1/runs/{run['runId']}/request"))["metadata"] == metadata
    last = api.events(run)[-1]
    assert last["payload"] == {"output": value}
    assert body(api.get("/v1/events", after=last["position"] - 1, limit=1))["events"] == [last]


def test_a_run_may_write_many_of_the_deepest_paths(api, thread):
    def path(step, number):
        return f"{step:02}{number:02}/" + "a/" * 509 + "f"

    steps = [write_all(file(path(step, n), "") for n in range(100)) for step in range(15)]
    api.run(*steps, threadId=thread)
    assert body(api.workspace(thread).get("/files", limit=1))["total"] == 1500
    for conflict in (path(7, 7)[:-2], "0707"):
        assert api.error_code(write(conflict, ""), threadId=thread) == "artifact.path_conflict"


def test_a_repeated_batch_of_large_outputs_is_streamed(api):
    run = {"script": [call("give", kind="under 2 MiB")], "idempotencyKey": "large"}
    api.completed(body(api.post("/v1/runs", run), 202))
    with api.http.stream("POST", "/v1/runs/batch", json={"runs": [run] * 150}) as response:
        assert response.status_code == 202
        assert sum(map(len, response.iter_raw())) > 150 * 2 * MIB


def test_large_metadata_shortens_a_page_of_threads(api):
    made = {api.thread(metadata={"a": "x" * 63 * KIB}) for _ in range(80)}
    pages = list(api.pages("/v1/threads", "threads", limit=1000))
    assert len(pages[0]) < 80
    listed = [thread["id"] for page in pages for thread in page]
    assert sorted(name for name in listed if name in made) == sorted(made)
