import re
from datetime import datetime

import pytest

from stepwell import Access, Client
from stepwell_api.app import ENDPOINTS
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
    with Deployment(tmp_path_factory.mktemp("guarded"), env=env) as deployment:
        deployment.start().api.http.headers.update(bearer(FULL))
        yield deployment


def owned(api, **options):
    thread = api.thread()
    run = api.run(write("a.txt", "private"), threadId=thread)
    token = body(api.post(f"/v1/threads/{thread}/tokens", options))["token"]
    return {"thread": thread, "run": run["runId"], "path": "a.txt", "asset": "main.js"}, token


def status(api, method, route, token=None, **params):
    request = api.http.build_request(method, route, params=params, headers=bearer(token))
    if token is None:
        del request.headers["Authorization"]
    response = api.http.send(request, stream=True)
    response.close()
    return response.status_code


@pytest.mark.parametrize("endpoint", ENDPOINTS, ids=lambda e: f"{e.method} {e.path}")
def test_every_route_with_every_kind_of_token(guarded, endpoint):
    api = guarded.api
    (own, scoped), (_, foreign) = owned(api), owned(api)
    route = re.sub(r"\{(\w+)[^}]*\}", lambda match: own[match[1]], endpoint.path)

    def verdict(token=None, **params):
        code = status(api, endpoint.method, route, token, threadId=own["thread"], **params)
        assert code < 500
        return code if code in (401, 403) else "allowed"

    if endpoint.path in OPEN:
        assert verdict() == "allowed"
        return
    reading = "allowed" if endpoint.method == "GET" else 403
    lists = ("/v1/runs", "/v1/events", "/v1/events/stream")
    in_scope = reading if re.search("{thread}|{run}", endpoint.path) or route in lists else 403
    assert [verdict(), verdict("wrong"), verdict(FULL[:-1]), verdict(access_token=FULL)] == [
        401
    ] * 4
    assert verdict(READ) == reading
    out_of_scope = 403
    if route == "/v1/access":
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
