"""Submitting, reading and listing runs."""

import datetime
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import body, pick, refusal
from tests.support.steps import call, write
from tests.support.store import tokens

ECHO = {"script": [call("echo")]}


def ids(runs):
    return [run["runId"] for run in runs]


def listed(api, **filters):
    return ids(body(api.get("/v1/runs", **filters))["runs"])


def test_health_is_ok(api):
    assert body(api.get("/health")) == {"ok": True}


def test_a_run_goes_from_queued_through_running_to_completed(api, thread, probe):
    first = api.submit(probe.step("held", hold=True), threadId=thread)
    probe.wait_for("held")
    running = api.current(first)
    assert pick(running, "status", "endedAt", "output") == ("running", None, None)
    assert running["startedAt"]

    script = [call("echo", value="ignored"), call("echo", value="last")]
    queued = api.submit(*script, threadId=thread, priority="high", metadata={"k": [1]})
    fixed = {"threadId": thread, "priority": "high", "metadata": {"k": [1]}, "error": None}
    fixed |= {"runId": queued["runId"], "createdAt": queued["createdAt"]}
    fixed |= {"kind": "script", "name": None, "parentId": None, "usage": tokens()}
    fixed |= {"tenant": None, "scheduleId": None}
    unset = {"startedAt": None, "endedAt": None, "output": None}
    behind = {"status": "queued", "waitingFor": {"type": "thread", "runId": first["runId"]}}
    assert queued == api.current(queued) == fixed | unset | behind

    probe.release()
    ended = api.wait(queued)
    assert (
        ended.items()
        >= (fixed | {"status": "completed", "output": "last", "waitingFor": None}).items()
    )
    stamps = pick(ended, "createdAt", "startedAt", "endedAt")
    times = [datetime.datetime.fromisoformat(stamp) for stamp in stamps]
    assert times == sorted(times)
    assert {time.utcoffset() for time in times} == {datetime.timedelta(0)}
    assert abs(datetime.datetime.now(datetime.UTC) - times[0]) < datetime.timedelta(minutes=5)


def test_a_bare_run_has_no_thread_and_normal_priority(api):
    run = api.run({"type": "tool.call", "toolName": "echo"})
    assert pick(run, "threadId", "priority") == (None, "normal")


def test_wait_gives_the_unfinished_run_when_its_time_is_up(api, probe):
    run = api.submit(probe.step("held", hold=True))
    probe.wait_for("held")
    assert api.current(run, wait=0.1)["status"] == "running"


def test_the_request_can_be_read_back(api, thread):
    script = [
        write("./a.txt", "long text " * 2000),
        write("a.bin", bytes(range(256)) * 100, "image/png"),
        write("b.txt", b"text sent as bytes " * 1000),
        call("echo", value={"deep": ["long text " * 2000]}) | {"continueOnError": True},
    ]
    request = {"threadId": thread, "script": script, "priority": "low", "metadata": {"a": 1}}
    run = body(api.post("/v1/runs", request), 202)
    assert body(api.get(f"/v1/runs/{run['runId']}/request")) == request


@pytest.mark.parametrize(
    "route",
    ["GET ", "GET ?wait=30", "GET /request", "GET /events", "POST /cancel", "POST /resume"],
)
def test_an_unknown_run_is_not_found(api, route):
    method, rest = route.split(" ")
    assert refusal(api.http.request(method, f"/v1/runs/absent{rest}")) == (404, "run.not_found")


def test_a_repeated_key_gives_the_same_run_by_body_or_header(api, probe):
    key, request = uuid.uuid4().hex, {"script": [probe.step("once")], "metadata": {"a": 1, "b": 2}}
    run = api.completed(body(api.post("/v1/runs", request | {"idempotencyKey": key}), 202))

    reordered = {"metadata": {"b": 2, "a": 1}, "script": request["script"]}
    assert body(api.post("/v1/runs", request | {"idempotencyKey": key}), 202) == run
    assert body(api.post("/v1/runs", reordered, headers={"Idempotency-Key": key}), 202) == run
    assert probe.labels() == ["once"]


def test_racing_repeats_of_a_key_make_one_run(api, thread):
    fields = {"threadId": thread, "idempotencyKey": uuid.uuid4().hex}
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: api.submit(call("echo"), **fields), range(8)))
    assert ids(runs) == listed(api, threadId=thread) * 8


@pytest.mark.parametrize(
    "change", [{"script": [call("echo", value=2)]}, {"priority": "high"}, {"metadata": {"a": 1}}]
)
def test_a_key_reused_for_another_request_conflicts(api, change):
    request = ECHO | {"idempotencyKey": uuid.uuid4().hex}
    body(api.post("/v1/runs", request), 202)
    assert refusal(api.post("/v1/runs", request | change)) == (409, "request.idempotency_conflict")


def test_a_batch_answers_in_order_and_runs_in_order(api, thread):
    runs = api.submit_batch(
        [{"threadId": thread, "script": [write("n.txt", str(number))]} for number in range(5)]
    )
    assert [api.completed(run)["output"]["files"][0]["version"] for run in runs] == [1, 2, 3, 4, 5]
    assert api.workspace(thread).contents() == {"n.txt": "4"}


def test_a_batch_is_all_or_none(api, thread):
    key = uuid.uuid4().hex
    api.submit(call("echo", value="other"), idempotencyKey=key)
    for bad, expected in [
        ({"script": "no"}, (400, "request.invalid")),
        ({"script": [write("../a", "")]}, (400, "artifact.invalid_path")),
        (ECHO | {"threadId": "absent"}, (404, "thread.not_found")),
        (ECHO | {"idempotencyKey": key}, (409, "request.idempotency_conflict")),
    ]:
        response = api.post("/v1/runs/batch", {"runs": [ECHO | {"threadId": thread}, bad]})
        assert refusal(response) == expected
    assert listed(api, threadId=thread) == []


def test_a_repeated_batch_gives_the_same_runs(api):
    requests = [ECHO | {"idempotencyKey": uuid.uuid4().hex} for _ in range(3)]
    first = ids(api.submit_batch(requests))
    assert len(set(first)) == 3
    assert ids(api.submit_batch(requests)) == first


def test_a_batch_holds_1000_runs_and_a_page_100(api):
    tag = uuid.uuid4().hex
    request, filters = ECHO | {"metadata": {"batch": tag}}, {"metadata.batch": tag}
    response = api.post("/v1/runs/batch", {"runs": [request] * 1001})
    assert refusal(response) == (413, "request.too_large")

    runs = api.submit_batch([request] * 1000)
    assert listed(api, **filters) == ids(runs)[::-1][:100]
    api.completed(runs[-1])
    for status in ("queued", "running"):
        for run in body(api.get("/v1/runs", status=status, limit=1000, **filters))["runs"]:
            api.completed(run)
    assert listed(api, status="completed", limit=1000, **filters) == ids(runs)[::-1]


def test_the_list_is_newest_first_and_pages_past_new_arrivals(api, thread):
    runs = ids(api.submit_batch([ECHO | {"threadId": thread}] * 5))[::-1]
    assert listed(api, limit=1) == runs[:1]

    pages = api.pages("/v1/runs", "runs", threadId=thread, limit=2)
    assert ids(next(pages)) == runs[:2]
    api.run(call("echo"), threadId=thread)
    assert [ids(page) for page in pages] == [runs[2:4], runs[4:]]


def test_the_list_filters(api, thread):
    tag = uuid.uuid4().hex
    good = api.run(call("echo"), threadId=thread, metadata={"job": tag, "it's a.b": "x", "n": 7})
    bad = api.failure(call("explode"), threadId=thread, metadata={"job": tag, "n": 8})
    loose = api.run(call("echo"), metadata={"job": tag})
    job = {"metadata.job": tag}

    assert listed(api, **job) == ids([loose, bad, good])
    assert listed(api, threadId=thread) == ids([bad, good])
    assert listed(api, status="failed", **job) == ids([bad])
    assert listed(api, **job, **{"metadata.n": "7"}) == ids([good])
    assert listed(api, **job, **{"metadata.it's a.b": "x"}) == ids([good])
    assert listed(api, createdAfter=good["createdAt"], **job) == ids([loose, bad])
    empty = body(api.get("/v1/runs", status="cancelled", **job))
    assert empty == {"runs": [], "nextCursor": None}
