"""Live text, from a step to a run's stream, in each way of running Stepwell."""

import json
import socket
from contextlib import contextmanager
from pathlib import Path

import jsonschema_rs
import pytest
from httpx_sse import connect_sse

import stepwell
from tests.support.api import Api, body, refusal
from tests.support.deployment import Deployment
from tests.support.process import free_port
from tests.support.redis_server import RedisServer
from tests.support.steps import call
from tests.support.waiting import wait_for

FILES = {"tools.py": Path(__file__).with_name("speaking_tools.py").read_bytes()}


@pytest.fixture(scope="module", params=["local", "serve", "distributed"])
def api(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    if request.param == "local":
        (folder / "tools.py").write_bytes(FILES["tools.py"])
        with stepwell.local(folder, port=0) as client:
            yield (api := Api(client.url))
            api.close()
        return
    broker = request.getfixturevalue("redis_server").url if request.param == "distributed" else None
    with Deployment(folder, broker, files=FILES, workers=2) as deployment:
        yield deployment.start().api


@pytest.fixture
def gate(tmp_path):
    yield (gate := tmp_path / "gate")
    gate.touch()


@contextmanager
def following(api, run, **params):
    route = f"/v1/runs/{run['runId']}/events/stream"
    with connect_sse(api.http, "GET", route, params={"deltas": "true"} | params) as source:
        yield (frame for frame in source.iter_sse() if frame.data)


def story(frames):
    """Events' types, and `(step, attempt, text)` for each stretch of deltas from offset 0."""
    told = []
    for frame in frames:
        data = frame.json()
        if frame.event != "delta":
            told.append(data["type"])
            continue
        key = int(data["stepId"].rpartition(":")[2]), data["attempt"]
        text = told.pop()[2] if told and told[-1][:2] == key else ""
        assert data["offset"] == len(text)
        told.append((*key, text + data["text"]))
    return told


def next_delta(frames):
    return next(frame for frame in frames if frame.event == "delta").json()


def opened_by(gate):
    return call("speak", pieces=[], before=str(gate))


def test_text_arrives_while_its_step_runs_and_only_where_it_is_asked_for(api, gate, tmp_path):
    end = tmp_path / "end"
    run = api.submit(call("speak", pieces=["Héllo"], before=str(gate), after=str(end)))
    with following(api, run) as frames, following(api, run, deltas="false") as plain:
        gate.touch()
        delta = next_delta(frames)
        end.touch()
        assert story(frames) == ["tool.result", "run.completed"]
        assert story(plain) == api.event_types(run)
    step_id = api.payloads(run, "tool.call")[0]["stepId"]
    assert delta == {"stepId": step_id, "attempt": 1, "offset": 0, "text": "Héllo"}
    with following(api, run) as frames:
        assert story(frames) == api.event_types(run)

    operation = body(api.get("/openapi.json"))["paths"]["/v1/runs/{run}/events/stream"]["get"]
    schema = operation["responses"]["200"]["content"]["text/event-stream"]["schema"]["anyOf"][1]
    jsonschema_rs.validate(schema["properties"]["data"]["contentSchema"], delta)
    assert refusal(api.get(f"/v1/runs/{run['runId']}/events/stream", deltas="1x"))[0] == 400


def test_the_quickest_steps_text_is_whole_and_between_its_events(api, gate):
    def script(name):
        return [call("speak", pieces=[name, "😀", str(number)]) for number in range(2, 42)]

    first, second = (api.submit(opened_by(gate), *script(name)) for name in "ab")
    with following(api, first) as a, following(api, first) as again, following(api, second) as b:
        gate.touch()
        for name, frames in ("a", a), ("a", again), ("b", b):
            steps = [("tool.call", (n, 1, f"{name}😀{n}"), "tool.result") for n in range(2, 42)]
            assert story(frames)[4:-1] == [each for step in steps for each in step]


def test_each_attempt_starts_again_and_one_that_is_over_is_silent(api, gate):
    run = api.submit(opened_by(gate), call("stutter"))
    with following(api, run) as frames:
        gate.touch()
        assert story(frames)[5:-1] == [
            *[(2, 1, "attempt 1"), "step.retried", (2, 2, "attempt 2"), "step.retried"],
            *[(2, 3, "attempt 3"), "tool.result"],
        ]


def test_a_resumed_runs_text_follows_its_earlier_failure(api, gate):
    run = api.wait(api.submit(call("fail_once", before=str(gate))))
    api.resume(run)
    with following(api, run) as frames:
        gate.touch()
        assert story(frames)[-6:] == [
            *["run.failed", "run.resumed", "tool.call"],
            *[(1, 2, "attempt 2"), "tool.result", "run.completed"],
        ]


def test_a_workflows_deltas_name_the_steps_that_its_events_name(api, gate):
    request = {"workflow": "dialogue", "arguments": {"before": str(gate)}}
    run = api.post("/v1/runs", request).json()
    with following(api, run) as frames:
        gate.touch()
        deltas = [frame.json() for frame in frames if frame.event == "delta"]
    steps = [payload["stepId"] for payload in api.payloads(run, "tool.result")]
    assert [(d["stepId"], d["text"]) for d in deltas] == [(steps[0], "one"), (steps[1], "two")]


def test_a_cancel_ends_the_text(api, gate):
    run = api.submit(call("ramble", before=str(gate), piece="x", times=10_000))
    with following(api, run) as frames:
        gate.touch()
        next_delta(frames)
        api.cancel(run)
        *deltas, last = (frame.json() for frame in frames)
    assert last["type"] == "run.cancelled"
    assert all(set(delta["text"]) == {"x"} for delta in deltas)


def test_odd_and_huge_pieces_do_no_harm(api, gate):
    run = api.submit(opened_by(gate), call("speak_oddly"))
    route = f"/v1/runs/{run['runId']}/events/stream?deltas=true"
    with api.http.stream("GET", route) as response:
        gate.touch()
        frames = response.read().decode().split("\n\n")
    deltas = [frame.splitlines() for frame in frames if "event: delta" in frame]
    assert {len(lines) for lines in deltas} == {2}  # No `id`, and no line is broken.
    text = "".join(json.loads(lines[1].removeprefix("data: "))["text"] for lines in deltas)
    assert text.rstrip("é") == "a\ufffd😀\u2028\r\n\n\0"
    assert 1_000_000 < len(text) < 1_500_000
    api.completed(run)


def test_a_reader_that_has_stopped_loses_text_and_delays_nobody(api, gate):
    size, times = 100_000, 40
    run = api.submit(call("ramble", before=str(gate), piece="\1" * size, times=times))
    with socket.socket() as slow:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        slow.connect(("127.0.0.1", api.http.base_url.port))
        route = f"/v1/runs/{run['runId']}/events/stream?deltas=true"
        slow.sendall(f"GET {route} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
        with slow.makefile("rb") as response:
            assert b"200" in response.readline()
            gate.touch()
            api.completed(run)
            rest = response.read()
    assert 0 < rest.count(b"\\u0001") < size * times
    assert rest.rindex(b"event: delta") < rest.index(b"tool.result") < rest.index(b"run.completed")


def test_every_api_has_the_text_also_after_redis_has_restarted(deploy, tmp_path, gate):
    with RedisServer(tmp_path / "redis") as redis:
        deployment = deploy(redis.start().url, files=FILES).start()
        api, port = deployment.api, free_port()
        deployment.launch("api-2", "--port", port)
        other = Api(f"http://127.0.0.1:{port}")
        wait_for(lambda: other.health() == 200, "the second API")
        run = api.submit(call("ramble", before=str(gate), piece="x", times=10_000))
        with following(api, run) as first, following(other, run) as second:
            gate.touch()
            assert next_delta(first)["offset"] == next_delta(second)["offset"] == 0
            redis.kill()
            wait_for(lambda: api.health() == 503, "the outage")
            redis.start()
            deployment.wait_until_healthy()
            with following(api, run) as third:
                offset = next_delta(third)["offset"]
            for frames in first, second:
                while next_delta(frames)["offset"] < offset:
                    pass
        other.close()
