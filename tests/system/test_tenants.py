"""Tenants through the API: inheritance, filters and deletion."""

import json
import random
from types import SimpleNamespace

import pytest
from httpx_sse import connect_sse

from stepwell import Client
from stepwell_api.routing.parameters import TRACEPARENT
from stepwell_store.admin.verify import find_damage
from tests.support import parked
from tests.support.api import body, refusal
from tests.support.deployment import Deployment
from tests.support.steps import MIB, call, write, write_all
from tests.support.waiting import wait_for

SHARED = "".join(f"Line {number} is every tenant's.\n" for number in range(300))
LARGE = random.Random(0).randbytes(MIB + 1)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("tenants"), files=parked.FILES) as deployment:
        yield deployment.start()


@pytest.fixture(scope="module")
def client(served):
    with Client(served.url) as client:
        yield client


def customer(api, client, tenant, mark):
    """Something of every kind, with `mark` in all of its content."""
    thread = api.thread(tenant=tenant, metadata={"note": mark})
    upload = body(api.post("/v1/uploads", content=mark.encode() * 99), 201)["uploadId"]
    first = api.run(
        *(write("doc.md", SHARED + mark), write("doc.md", SHARED), write(f"{mark}.txt", mark)),
        write_all([{"path": "uploaded", "uploadId": upload}]),
        call("echo", value=mark * 50),
        threadId=thread,
    )
    put = body(api.http.put(f"/v1/threads/{thread}/workspace/files/large", content=LARGE), 202)
    api.completed(put)
    fork = body(api.post("/v1/threads", {"forkFrom": put["runId"]}), 201)
    family = parked.family(client, thread, text=mark * 50, count=2)
    client.runs.signal(family.run, "go", mark * 50)
    (alone,) = api.submit_batch([{"script": [call("echo", value=mark)], "tenant": tenant}])
    api.failure(call("explode"), tenant=tenant)
    for name, owner in ("own", {"tenant": tenant}), ("threaded", {"threadId": thread}):
        later = {"at": "2999-01-01T00:00Z", "run": {"script": [call("echo", value=mark)], **owner}}
        body(api.http.put(f"/v1/schedules/{thread}-{name}", json=later))
    answers = [first, put, fork, alone, body(api.cancel(api.wait(alone)))]
    answers += [body(api.get(f"/v1/runs/{family.child}")), body(api.get(f"/v1/threads/{thread}"))]
    answers.append(body(api.get(f"/v1/approvals/{family.approval}")))
    assert {each["tenant"] for each in answers} == {tenant}
    return SimpleNamespace(**vars(family), fork=fork["id"], upload=upload)


def listed(api, key, **query):
    return body(api.get(f"/v1/{key}", limit=1000, **query))[key]


def delete(api, tenant):
    route = f"/v1/tenants/{tenant}"
    assert body(api.http.delete(route), 202) == {"name": tenant, "deleting": True}
    wait_for(lambda: not body(api.get(route))["deleting"], "the deletion")


def test_lists_filter_by_tenant_and_a_deletion_leaves_only_the_others(served, client):
    api, tenant, mark = served.api, "Müller & Söhne", "for-their-eyes"
    gone, kept = customer(api, client, tenant, mark), customer(api, client, "kept", "other-text")
    api.run(write("doc.md", SHARED))
    for key in "runs", "threads", "events", "approvals", "schedules":
        own = [each for each in listed(api, key) if each.get("tenant") == tenant]
        assert own == listed(api, key, tenant=tenant) != []
    for key in "runs", "events", "approvals":
        assert listed(api, key, tenant=tenant, threadId=gone.thread)
        assert not listed(api, key, tenant="kept", threadId=gone.thread)
    wait_for(lambda: "stepwell_unpacked_events 0.0" in api.get("/metrics").text, "packing")
    assert served.query("SELECT 1 FROM blobs WHERE base IS NOT NULL")
    assert served.query("SELECT count(*) FROM logs") == [(2,)]

    delete(api, tenant)

    assert served.query("SELECT count(*) FROM logs") == [(1,)]
    for key in "runs", "threads", "approvals", "schedules":
        assert not listed(api, key, tenant=tenant)
    assert [e["type"] for e in listed(api, "events", tenant=tenant)] == ["workspace.deleted"] * 6
    routes = f"threads/{gone.fork}/workspace", f"runs/{gone.child}", f"approvals/{gone.approval}"
    assert {api.get(f"/v1/{route}").status_code for route in routes} == {404}
    reuse = {"script": [write_all([{"path": "a", "uploadId": gone.upload}])]}
    assert refusal(api.post("/v1/runs", reuse)) == (404, "upload.not_found")
    tables = [name for (name,) in served.query("SELECT name FROM sqlite_schema WHERE type='table'")]
    stored = {table: repr(served.query(f"SELECT * FROM {table}")) for table in tables}
    naming = {table for table, text in stored.items() if tenant in text}
    assert naming - {"commands"} == {"workspaces", "events"}
    assert not [table for table, text in stored.items() if mark in text]
    path = served.db
    assert mark.encode() not in b"".join(f.read_bytes() for f in path.parent.glob(f"{path.name}*"))
    assert not list(find_damage(path))
    files = api.workspace(kept.fork)
    assert (files.export("doc.md"), files.export("large")) == (SHARED.encode(), LARGE)
    assert files.export("doc.md", version=1) == f"{SHARED}other-text".encode()
    api.run(write_all([{"path": "a", "uploadId": kept.upload}]))


def test_an_upload_that_another_has_named_too_stays(served):
    api = served.api
    upload = body(api.post("/v1/uploads", content=b"A template."), 201)["uploadId"]
    step = write_all([{"path": "a", "uploadId": upload}])
    for tenant in "first", "second", "first":
        api.run(step, tenant=tenant)
    delete(api, "first")
    assert api.workspace(api.run(step)).export("a") == b"A template."


def test_a_stream_has_one_tenants_events_to_its_deletion(served):
    api, query = served.api, {"tenant": "followed", "after": "latest"}
    with connect_sse(api.http, "GET", "/v1/events/stream", params=query) as source:
        events = (json.loads(frame.data) for frame in source.iter_sse() if frame.data)
        api.run(call("echo"), tenant="unfollowed")
        expected = api.events(api.run(call("echo"), tenant="followed"))
        assert [next(events) for _ in expected] == expected
        delete(api, "followed")
        assert next(events)["type"] == "workspace.deleted"


@pytest.mark.parametrize("name", ["", " acme", "a/b", "..", "a\n", "x" * 256])
def test_a_name_that_no_path_could_address_is_refused(served, name):
    api = served.api
    answers = [api.post("/v1/threads", {"tenant": name})]
    answers.append(api.post("/v1/runs", {"script": [call("echo")], "tenant": name}))
    answers += [
        api.get(f"/v1/{k}", tenant=name) for k in ("runs", "threads", "events", "approvals")
    ]
    for answer in answers:
        assert refusal(answer) == (400, "request.invalid")
        assert "tenant" in answer.text


CONTEXT = f"{'ab' * 16}-{'cd' * 8}-01"


@pytest.mark.parametrize(
    ("header", "is_valid"),
    [
        (f"00-{CONTEXT}", True),
        (f"01-{CONTEXT}-more", True),
        (f"00-{CONTEXT}-more", False),
        (f"ff-{CONTEXT}", False),
        (f"00-{CONTEXT.upper()}", False),
        (f"00-{CONTEXT.replace('ab', '00')}", False),
        (f"00-{CONTEXT.replace('cd', '00')}", False),
    ],
)
def test_only_a_valid_traceparent_is_passed_on(header, is_valid):
    assert TRACEPARENT.parse(header) == (f"00-{CONTEXT}" if is_valid else None)


@pytest.mark.parametrize("route", ["/v1/runs", "/v1/runs/batch", "file"])
def test_a_traceparent_is_kept_and_a_repeat_may_have_another(served, route):
    api, method, sent = served.api, "POST", {"script": [call("echo")]}
    if route == "file":
        method, route = "PUT", f"/v1/threads/{api.thread()}/workspace/files/a"
    elif route.endswith("batch"):
        sent = {"runs": [sent]}

    def run_id(header):
        headers = {"traceparent": header, "Idempotency-Key": route}
        answer = body(api.http.request(method, route, json=sent, headers=headers), 202)
        return answer.get("runs", [answer])[0]["runId"]

    assert run_id(f"00-{CONTEXT}") == run_id("nonsense")
    sql = f"SELECT traceparent FROM requests WHERE idempotency_key IN ('{route}', '{route}#0')"
    assert served.query(sql) == [(f"00-{CONTEXT}",)]
