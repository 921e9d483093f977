import itertools
import json
import socket

import apsw
import pytest
from httpx_sse import connect_sse

from tests.support.api import body, refusal
from tests.support.consumers import Follower, feed
from tests.support.steps import MIB, call, write
from tests.support.waiting import wait_for


def stream_of(run):
    return f"/v1/runs/{run['runId']}/events/stream"


def events_in(response):
    """Split as the most eager client would: at anything that Python takes for a line end."""
    return [json.loads(line[6:]) for line in response.text.splitlines() if line[:6] == "data: "]


def test_a_call_is_streamed_while_its_tool_runs(api, probe):
    run = api.submit(probe.step("slow", hold=True))
    follower = Follower(api.url + stream_of(run))
    wait_for(lambda: len(follower.events) == 3, "three events")
    assert follower.events[-1]["type"] == "tool.call"
    probe.release()
    wait_for(lambda: follower.finished, "the stream to end")
    assert follower.events == api.events(run)


def test_no_text_can_end_a_frames_line(api):
    run = api.run(write("a.txt", "1\u20282\u20293\x854\r5\n\n6\x1c7"))
    response = api.get(stream_of(run))
    assert response.headers["content-type"].startswith("text/event-stream")
    assert events_in(response) == api.events(run)


def test_a_stream_resumes_from_the_header_else_the_parameter(api):
    run = api.run(call("echo"))
    route, events = stream_of(run), api.events(run)
    assert events_in(api.get(route, after=2)) == events[2:]
    resumed = api.http.get(route, params={"after": 1}, headers={"Last-Event-ID": "3"})
    assert events_in(resumed) == events[3:]
    assert api.get(route, after=len(events)).status_code == 204


def test_latest_skips_what_has_happened_but_not_on_a_reconnection(api, thread):
    old = api.events(api.run(call("echo"), threadId=thread))
    page = body(api.get("/v1/events", after="latest", threadId=thread))
    route = f"/v1/events/stream?after=latest&threadId={thread}"
    seen = {"Last-Event-ID": str(old[-2]["position"])}

    def first(stream):
        return next(json.loads(line[6:]) for line in stream.iter_lines() if line[:6] == "data: ")

    with api.http.stream("GET", route) as stream:
        new = api.events(api.run(call("echo"), threadId=thread))
        assert first(stream) == new[0]
    with api.http.stream("GET", route, headers=seen) as stream:
        assert first(stream) == old[-1]
    assert page["events"] == []
    assert body(api.get("/v1/events", after=page["nextAfter"], threadId=thread))["events"] == new


def test_a_stream_from_latest_that_breaks_before_any_event_loses_none(api, thread):
    api.run(call("echo"), threadId=thread)
    route = f"/v1/events/stream?after=latest&threadId={thread}"
    with connect_sse(api.http, "GET", route) as source:
        opening = next(source.iter_sse())
    assert opening.data == ""
    between = api.events(api.run(call("echo"), threadId=thread))
    with connect_sse(api.http, "GET", route, headers={"Last-Event-ID": opening.id}) as source:
        again, *frames = itertools.islice(source.iter_sse(), 1 + len(between))
    assert (again.id, again.data) == (opening.id, "")
    assert [frame.json() for frame in frames] == between


def test_content_can_be_left_out(api, thread):
    run = api.run(write("a.txt", "text"), threadId=thread)
    bare = api.events(run, content="false")
    assert "content" not in bare[2]["payload"]
    assert events_in(api.get(stream_of(run), content="false")) == bare
    assert feed(api, threadId=thread, content="false") == bare


def test_the_feed_filters_by_thread_and_types(api, thread):
    runs = [api.run(call("echo"), threadId=thread) for _ in range(2)]
    last = api.events(api.run(call("echo")))[-1]
    page = body(api.get("/v1/events", threadId=thread, types="run.completed, tool.call"))
    assert [(event["runId"], event["type"]) for event in page["events"]] == [
        (run["runId"], kind) for run in runs for kind in ("tool.call", "run.completed")
    ]
    assert page["nextAfter"] >= last["position"]


def test_a_page_of_the_feed_is_bounded_by_bytes(api, thread):
    run = api.run(*[write("a.txt", str(n) * MIB) for n in range(9)], threadId=thread)
    assert len(api.get("/v1/events", threadId=thread).content) < 6 * MIB
    assert feed(api, threadId=thread) == api.events(run)


def test_a_consumer_that_stops_reading_holds_nothing_up(deployment, api, thread):
    with socket.create_connection(("127.0.0.1", deployment.port)) as stalled:
        route = f"/v1/events/stream?threadId={thread}"
        stalled.sendall(f"GET {route} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        run = api.run(*[write("a.txt", chr(97 + n) * MIB) for n in range(12)], threadId=thread)
        assert events_in(api.get(stream_of(run), content="false"))[-1]["type"] == "run.completed"
        api.run(call("echo"))
        # A reader in a transaction would keep the log from being emptied.
        writable = apsw.Connection(str(deployment.db))
        writable.set_busy_timeout(5000)
        assert writable.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall() == [(0, 0, 0)]
        writable.close()


@pytest.mark.parametrize("route", ["/v1/events", "/v1/events/stream"])
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"after": "-1"}, (400, "request.invalid")),
        ({"after": "1e3"}, (400, "request.invalid")),
        ({"after": "9" * 5000}, (400, "request.invalid")),
        ({"types": "run.complete"}, (400, "request.invalid")),
        ({"types": ""}, (400, "request.invalid")),
        ({"content": "maybe"}, (400, "request.invalid")),
        ({"threadId": "never-made"}, (404, "thread.not_found")),
        ({"after": 10**15}, (409, "events.cursor_ahead")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_cursor_or_filter_is_refused(api, route, query, expected):
    assert refusal(api.get(route, **query)) == expected


def test_a_bad_last_event_id_is_refused(api):
    for route in (stream_of(api.run(call("echo"))), "/v1/events/stream"):
        response = api.http.get(route, headers={"Last-Event-ID": "evt_1"})
        assert refusal(response) == (400, "request.invalid")
    assert refusal(api.get("/v1/runs/none/events/stream")) == (404, "run.not_found")


def test_shutdown_ends_a_stream_cleanly(deploy):
    deployment = deploy().start()
    with deployment.api.http.stream("GET", "/v1/events/stream") as response:
        assert deployment.stop("serve") == 0
        assert b"data:" not in response.read()
