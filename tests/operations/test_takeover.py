"""A restored copy takes over from an original that may come back, under workers that live on."""

import json
import shutil
import signal
import uuid

import httpx_sse
import pytest
import redis

from stepwell import Client, Event, StepwellError
from stepwell.cli import following
from stepwell.cli.output import Output
from stepwell.runtime.discovery import Connection
from stepwell_store.admin import backup
from stepwell_store.admin.verify import find_damage
from stepwell_store.protocol.bus import BusError, Identity
from stepwell_store.read.events import EncodedEvent
from stepwell_worker.bus.redis_connections import Connections, connect
from stepwell_worker.writer.publisher import ResultStream
from tests.support.api import body, refusal
from tests.support.consumers import feed, redis_events
from tests.support.process import free_port
from tests.support.steps import write
from tests.support.waiting import wait_for

_WORKFLOW = """
from stepwell import workflow

@workflow
async def begun(wf):
    began = wf.now().isoformat()
    await wf.receive("go")
    return began
"""


def copy_of(deployment, name):
    backup.back_up(deployment.db, deployment.folder / name)
    return deployment.folder / name


def serve(deployment, db):
    """Start a writer and an API on that file."""
    deployment.wait_until_healthy([deployment.launch(r, "--db", db) for r in ("writer", "api")])


def refused(process, code="store.superseded"):
    return process.wait() == 1 and code in process.log


def test_an_original_that_was_frozen_or_stopped_is_refused_for_good(deploy, redis_server, stepwell):
    deployment = deploy(redis_server.url).start()
    api, old = deployment.api, dict(deployment.processes)
    oldest = copy_of(deployment, "oldest.db")
    kept = api.run(write("a", "kept"))
    saved, restored = copy_of(deployment, "saved.db"), deployment.folder / "restored.db"
    api.run(write("a", "lost"))
    port = free_port()
    old_api = deployment.launch("api-old", "--port", port)
    deployment.kill("api")
    old["writer"].freeze()

    assert stepwell("restore", saved, "--db", restored).returncode == 0
    serve(deployment, restored)
    assert refused(old_api)
    new = api.run(write("a", "new"))
    wait_for(lambda: redis_events(deployment)[-1:] == feed(api)[-1:], "the stream to catch up")
    published = redis_events(deployment)
    assert deployment.stop("writer") == 0
    old["writer"].signal(signal.SIGCONT, group=True)

    assert refused(old["writer"])
    assert refused(deployment.launch("writer-old"))
    assert refused(deployment.launch("api-old", "--port", port))
    assert deployment.query("SELECT * FROM gaps") == []
    assert redis_events(deployment) == published
    deployment.wait_until_healthy([deployment.launch("writer", "--db", restored)])
    assert api.current(new) == new

    for source, status in (saved, 200), (oldest, 404):  # As files that are copied into place.
        assert deployment.stop("writer") == 0
        deployment.kill("api")
        serve(deployment, shutil.copy(source, deployment.folder / f"again-{source.name}"))
        assert api.get(f"/v1/runs/{kept['runId']}").status_code == status
        assert api.get(f"/v1/runs/{new['runId']}").status_code == 404
        new = api.run(write("a", "newer"))
    assert refused(deployment.launch("writer-old", "--db", restored))


def test_a_writer_that_has_served_keeps_the_namespace_though_redis_forgets(deploy, own_redis):
    deployment = deploy(own_redis.url).start("writer", "api")
    restored = copy_of(deployment, "restored.db")
    assert deployment.stop("writer") == 0
    deployment.kill("api")
    serve(deployment, restored)
    new = deployment.processes["writer"]
    new.freeze()
    with redis.Redis.from_url(own_redis.url) as client:
        client.flushall()

    old = deployment.launch("writer-old")
    deployment.wait_for_log("api", "does not serve this restored database")
    assert refusal(deployment.api.post("/v1/threads", {})) == (503, "store.unavailable")
    new.signal(signal.SIGCONT, group=True)
    assert refused(old)
    deployment.wait_until_healthy([new])


def test_the_stream_takes_no_event_of_a_passed_epoch(redis_server):
    connections, namespace = Connections(connect(redis_server.url)), uuid.uuid4().hex
    old, new = (ResultStream(connections, namespace, 10_000) for _ in range(2))
    old.write_as(Identity("store", 0, False))
    new.write_as(Identity("store", 100, False))
    old.append(0, 0, 0, [EncodedEvent(1, 1, b"{}")])
    new.append(1, 1, 0, [EncodedEvent(101, 2, b"{}")])
    with pytest.raises(BusError, match="restored copy"):
        old.append(101, 101, 0, [EncodedEvent(102, 2, b"{}")])
    assert new.end() == 101


def frame_ids(api, route, **headers):
    with httpx_sse.connect_sse(api.http, "GET", route, headers=headers) as source:
        return [(frame.id, frame.json()) for frame in source.iter_sse() if frame.data]


def test_a_claim_in_the_copy_is_void_and_no_cursor_of_its_run_misleads(
    deploy, redis_server, probe, stepwell
):
    deployment = deploy(redis_server.url, settings="runs.lease_seconds = 600").start()
    api = deployment.api
    run = api.submit(probe.step("held", hold=True), write("a", "1"), write("b", "2"))
    run_id, route = run["runId"], f"/v1/runs/{run['runId']}/events"
    probe.wait_for("held")
    restored, kept = copy_of(deployment, "restored.db"), api.events(run)
    body(api.cancel(run))
    lost = api.events(run)[-1]
    worker = deployment.processes["worker"]
    worker.freeze()
    assert deployment.stop("writer") == 0
    deployment.kill("api")

    def check_refused(route, headers=None, **query):
        stale = api.http.get(route, params=query, headers=headers)
        assert refusal(stale) == (409, "events.cursor_ahead")
        assert f"after={len(kept)}." in stale.text

    deployment.launch("api", "--db", restored)
    wait_for(api.health, "the API, which has no writer yet")
    check_refused(f"{route}/stream", {"Last-Event-ID": str(lost["sequence"])})
    deployment.wait_until_healthy([deployment.launch("writer", "--db", restored)])
    check_refused(route, after=lost["sequence"] + 1)
    probe.release()
    worker.signal(signal.SIGCONT, group=True)

    api.completed(run)
    events = api.events(run)
    new = events[len(kept) :]
    assert probe.labels() == ["held", "held"]
    assert (new[0]["sequence"], new[0]["type"]) == (lost["sequence"], "step.retried")
    assert new[0]["payload"]["error"]["code"] == "step.interrupted"
    assert list(find_damage(restored)) == []

    check_refused(f"{route}/stream", {"Last-Event-ID": str(lost["sequence"])})
    for each in route, f"{route}/stream":
        check_refused(each, after=lost["sequence"], position=lost["position"])
    frames = frame_ids(api, f"{route}/stream")
    assert [event for _, event in frames] == events
    for number, (frame_id, _) in enumerate(frames[:-1], 1):
        assert frame_ids(api, f"{route}/stream", **{"Last-Event-ID": frame_id}) == frames[number:]
        assert api.events(run, after=frame_id) == api.events(run, after=number) == events[number:]

    with Client(deployment.url) as client:
        for follow in True, False:
            assert len(list(client.runs.events(run_id, follow=follow))) == len(events)
            cursor = {"after": lost["sequence"], "position": lost["position"]}
            with pytest.raises(StepwellError, match=r"events\.cursor_ahead"):
                list(client.runs.events(run_id, follow=follow, **cursor))
        shown = Connection(client), Output(is_json=True), client.runs.get(run_id)
        with pytest.raises(StepwellError, match=r"events\.cursor_ahead"):
            following.follow(*shown, last=Event.from_json(lost))
    command = "events", run_id, "--url", deployment.url, "--json", "--after", lost["sequence"]
    assert "events.cursor_ahead" in stepwell(*command, "--position", lost["position"]).stderr
    printed = stepwell(*command, "--position", new[0]["position"]).stdout.splitlines()
    assert [json.loads(line)["id"] for line in printed] == [event["id"] for event in new[1:]]


def test_a_worker_forgets_a_workflow_whose_start_was_undone(deploy, redis_server):
    deployment = deploy(redis_server.url, files={"tools.py": _WORKFLOW}).start("writer", "api")
    api = deployment.api
    run = body(api.post("/v1/runs", {"workflow": "begun"}), 202)
    restored = copy_of(deployment, "restored.db")
    deployment.start("worker")
    api.wait_for_event(run, "run.waiting")
    assert deployment.stop("writer") == 0
    deployment.kill("api")

    serve(deployment, restored)
    api.wait_for_event(run, "run.waiting")
    assert api.post(f"/v1/runs/{run['runId']}/signals", {"name": "go"}).is_success
    ended = api.completed(run)
    assert ended["output"][:23] == ended["startedAt"][:23]
