import re
from datetime import datetime
from types import SimpleNamespace

import pytest

from stepwell import Access, Client
from stepwell_api.app import ENDPOINTS
from tests.support import parked
from tests.support.api import body, refusal
from tests.support.deployment import Deployment
from tests.support.steps import call, write
from tests.support.waiting import wait_for

FULL, READ = "full-secret-token", "read-secret-token"
OPEN = {"/", "/viewer/{asset}", "/health"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    env = {"STEPWELL_TOKEN": FULL, "STEPWELL_READ_TOKEN": READ}
    with Deployment(tmp_path_factory.mktemp("guarded"), env=env, files=parked.FILES) as deployment:
        deployment.start().api.http.headers.update(bearer(FULL))
        yield deployment


@pytest.fixture(scope="module")
def client(guarded):
    with Client(guarded.url, token=FULL) as client:
        yield client


def owned(api, **options):
    thread = api.thread()
    run = api.run(write("a.txt", "private"), threadId=thread)
    token = body(api.post(f"/v1/threads/{thread}/tokens", options))["token"]
    names = {"path": "a.txt", "asset": "main.js", "tenant": "nobody", "schedule": "none"}
    return {"thread": thread, "run": run["runId"], **names}, token


def status(api, method, route, token=None, **params):
    request = api.http.build_request(method, route, params=params, headers=bearer(token))
    if token is None:
        del request.headers["Authorization"]
    response = api.http.send(request, stream=True)
    response.close()
    return response.status_code


@pytest.mark.parametrize("endpoint", ENDPOINTS, ids=lambda e: f"{e.method} {e.path}")
def test_every_route_with_every_kind_of_token(guarded, client, endpoint):
    api = guarded.api
    (own, scoped), (_, foreign) = owned(api), owned(api)
    if "{approval}" in endpoint.path:
        own["approval"] = parked.family(client, own["thread"]).approval
    route = re.sub(r"\{(\w+)[^}]*\}", lambda match: own[match[1]], endpoint.path)

    def verdict(token=None, **params):
        code = status(api, endpoint.method, route, token, threadId=own["thread"], **params)
        assert code < 500
        return code if code in (401, 403) else "allowed"

    if endpoint.path in OPEN:
        assert verdict() == "allowed"
        return
    reading = "allowed" if endpoint.method == "GET" else 403
    lists = ("/v1/runs", "/v1/events", "/v1/events/stream", "/v1/approvals")
    in_scope = (
        reading if re.search("{(thread|run|approval)}", endpoint.path) or route in lists else 403
    )
    assert [verdict(), verdict("wrong"), verdict(FULL[:-1]), verdict(access_token=FULL)] == [
        401
    ] * 4
    assert verdict(READ) == reading
    out_of_scope = 403
    if route.endswith("/logs"):
        in_scope = 403
    if route.startswith("/v1/access"):
        in_scope = out_of_scope = "allowed"
    assert verdict(scoped) == verdict(access_token=scoped) == in_scope
    assert verdict(foreign) == verdict(access_token=foreign) == out_of_scope
    assert verdict(FULL) == "allowed"


def test_each_token_is_told_what_it_allows(guarded):
    api = guarded.api
    thread = api.thread()
    issued = body(api.post(f"/v1/threads/{thread}/tokens", {}))
    unlimited = {"threadId": None, "expiresAt": None}
    for token, allowed in [
        (FULL, {"mayWrite": True} | unlimited),
        (READ, {"mayWrite": False} | unlimited),
        (
            issued["token"],
            {"mayWrite": False, "threadId": thread, "expiresAt": issued["expiresAt"]},
        ),
    ]:
        assert body(api.http.get("/v1/access", headers=bearer(token))) == allowed
    with Client(guarded.url, token=issued["token"]) as client:
        assert client.access() == Access(False, thread, datetime.fromisoformat(issued["expiresAt"]))


def test_a_threads_token_lists_only_its_thread(guarded):
    api = guarded.api
    (own, token), (other, _) = owned(api), owned(api)
    alone = api.run(call("echo"))["runId"]
    for route in ("/v1/runs", "/v1/events", f"/v1/runs/{alone}", "/v1/runs/none"):
        assert status(api, "GET", route, token) == 403
    both = [("threadId", other["thread"]), ("threadId", own["thread"])]
    for route, key in ("/v1/runs", "runs"), ("/v1/events", "events"):
        listed = body(api.http.get(route, params=both, headers=bearer(token)))[key]
        assert {each["threadId"] for each in listed} == {own["thread"]}


def test_a_threads_token_reaches_its_children_and_approvals_and_no_others(guarded, client):
    api = guarded.api
    (own, token), (other, _) = owned(api), owned(api)
    mine, theirs, alone = (parked.family(client, t) for t in (own["thread"], other["thread"], None))
    absent = SimpleNamespace(run="absent", child="absent", approval="absent")
    suffixes = "", "/request", "/events", "/events/stream", "/workspace", "/workspace/archive"
    for made, expected in (mine, 200), (theirs, 403), (alone, 403), (absent, 403):
        requests = [(f"/v1/runs/{made.child}{suffix}", {}) for suffix in suffixes]
        requests += [(f"/v1/approvals/{made.approval}{suffix}", {}) for suffix in ("", "/patch")]
        for thread in {}, {"threadId": own["thread"]}:
            requests += [("/v1/runs", {"parentId": made.run} | thread)]
            requests += [("/v1/approvals", {"runId": made.child} | thread)]
        for route, query in requests:
            assert status(api, "GET", route, token, **query) == expected, (route, query)
    for route, query, expected in [
        ("/v1/approvals", {}, 403),
        ("/v1/approvals", {"runId": ""}, 403),
        ("/v1/approvals", {"runId": mine.child, "threadId": other["thread"]}, 403),
        ("/v1/approvals", {"parentId": mine.run}, 400),
        ("/v1/runs", {"parentId": "none"}, 403),
        ("/v1/runs", {"parentId": "none", "threadId": own["thread"]}, 200),
        ("/v1/runs", {"runId": mine.run}, 400),
        ("/v1/events", {"runId": mine.run}, 400),
        ("/v1/events/stream", {"parentId": mine.run}, 400),
        (f"/v1/runs/{mine.child}/workspace/changes", {"since": theirs.child}, 403),
    ]:
        assert status(api, "GET", route, token, **query) == expected, (route, query)
    with Client(guarded.url, token=token) as scoped:
        assert [each.id for each in scoped.runs.list(parent_id=mine.run)] == [mine.child]
        for wanted in {"thread_id": own["thread"]}, {"run_id": mine.child}:
            assert [each.id for each in scoped.approvals.list(**wanted)] == [mine.approval]


def test_a_token_that_reads_can_neither_signal_nor_decide(guarded, client):
    own, token = owned(guarded.api)
    made, signals = parked.family(client, own["thread"]), "SELECT count(*) FROM signals"
    before = guarded.query(signals)
    for reader in READ, token:
        for route, sent in [
            (f"/v1/runs/{made.run}/signals", {"name": "go"}),
            (f"/v1/approvals/{made.approval}", {"decision": "approve"}),
        ]:
            response = guarded.api.post(route, sent, headers=bearer(reader))
            assert refusal(response) == (403, "auth.forbidden")
    assert client.approvals.get(made.approval).status == "pending"
    assert guarded.query(signals) == before


def test_an_altered_token_is_refused(guarded):
    (own, token), (_, other) = owned(guarded.api), owned(guarded.api)
    parts, route = token.split("."), f"/v1/threads/{own['thread']}"
    for index in range(1, len(parts)):
        forged = ".".join([*parts[:index], other.split(".")[index], *parts[index + 1 :]])
        assert status(guarded.api, "GET", route, forged) == 401


def test_a_token_expires_and_ends_its_stream(guarded):
    api = guarded.api
    own, token = owned(api, expiresIn=2)
    route, query = "/v1/events/stream", {"threadId": own["thread"]}
    with api.http.stream("GET", route, params=query, headers=bearer(token)) as stream:
        assert stream.status_code == 200
        wait_for(lambda: status(api, "GET", route, token, **query) == 401, "the token to expire")
        api.run(write("a.txt", "too late"), threadId=own["thread"])
        assert b"too late" not in stream.read()


def test_a_refusal_says_how_to_sign_in_and_no_token_is_logged(guarded):
    _, token = owned(guarded.api)
    guarded.api.get("/v1/runs/none", access_token=token)
    response = guarded.api.http.get("/v1/runs", headers=bearer("mistyped-secret"))
    assert refusal(response) == (401, "auth.required")
    assert response.headers["WWW-Authenticate"] == "Bearer"
    for secret in (FULL, READ, token, "mistyped-secret"):
        assert secret not in response.text + guarded.log("serve")


@pytest.mark.parametrize(
    ("flags", "env", "named"),
    [
        (["--host", "0.0.0.0"], {}, "STEPWELL_TOKEN"),
        (["--host", "0.0.0.0"], {"STEPWELL_TOKEN": " "}, "STEPWELL_TOKEN"),
        ([], {"STEPWELL_READ_TOKEN": READ}, "needs STEPWELL_TOKEN"),
        ([], {"STEPWELL_READ_TOKEN": READ, "STEPWELL_TOKEN": READ}, "the same"),
    ],
)
def test_an_unsafe_set_up_does_not_start(deploy, flags, env, named):
    process = deploy(env=env).launch("serve", *flags)
    assert process.wait() == 1
    assert named in process.log
    assert READ not in process.log


def test_the_brokers_password_reaches_no_log_and_no_error(deploy, redis_server):
    deployment = deploy(redis_server.url.replace("//", "//nobody:hunter2@"))
    for role in deployment.roles:
        deployment.launch(role)
    for role in deployment.roles:
        deployment.wait_for_log(role, "username-password")
    wait_for(deployment.api.health, "the API to listen")
    answers = deployment.api.get("/health").text + deployment.api.post("/v1/threads", {}).text
    assert "broker" in answers
    assert "hunter2" not in answers + deployment.log_tails(10**6)


@pytest.mark.parametrize("route", ["runs", "threads", "events", "events/stream", "approvals"])
def test_a_threads_token_gains_nothing_by_naming_its_tenant(guarded, route):
    api = guarded.api
    own, sibling = api.thread(tenant="acme"), api.thread(tenant="acme")
    token = body(api.post(f"/v1/threads/{own}/tokens", {}))["token"]
    for more in {}, {"threadId": sibling}, {"parentId": "none"}, {"scheduleId": "any"}:
        assert status(api, "GET", f"/v1/{route}", token, tenant="acme", **more) == 403
