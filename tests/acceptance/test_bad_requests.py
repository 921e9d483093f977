"""A bad request gets a clear refusal, and never a 500."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.api import body, refusal
from tests.support.steps import KIB, MIB, call, write

INVALID = (400, "request.invalid")
TOO_LARGE = (413, "request.too_large")
SCRIPT = [call("echo")]


def with_value(literal):
    """A request whose one argument is this JSON text, four levels down."""
    return json.dumps({"script": [call("echo", value="@")]}).encode().replace(b'"@"', literal)


@pytest.mark.parametrize(
    ("request_body", "culprit"),
    [
        ({}, "script"),
        ({"script": {}}, "script"),
        ({"script": ["echo"]}, "script"),
        ({"script": SCRIPT, "thread_id": "t"}, "thread_id"),
        ({"script": SCRIPT, "threadId": 7}, "threadId"),
        ({"script": SCRIPT, "priority": "urgent"}, "priority"),
        ({"script": SCRIPT, "metadata": ["a"]}, "metadata"),
        ({"script": SCRIPT, "idempotencyKey": {}}, "idempotencyKey"),
        ({"script": [{"type": "tool.cal"}]}, "tool.cal"),
        ({"script": [{"type": "tool.call"}]}, "toolName"),
        ({"script": [call("echo") | {"arguments": [1]}]}, "arguments"),
        ({"script": [call("echo") | {"continueOnErorr": True}]}, "continueOnErorr"),
        ({"script": [{"type": "artifact.write"}]}, "files"),
        ({"script": [{"type": "artifact.write", "files": [{"path": "a"}]}]}, "content"),
        ({"script": [write("a", {"ok": True})]}, "content"),
        ({"script": [write("a", {"encoding": "base64", "data": "%%%"})]}, "base64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_misshapen_request_is_refused_by_name(api, request_body, culprit):
    response = api.post("/v1/runs", request_body)
    assert refusal(response) == INVALID
    assert culprit in response.json()["error"]["message"]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{",
        b"[]",
        b"null",
        with_value(b"NaN"),
        with_value(b"1e999"),
        with_value(b'"\xff"'),
        with_value(rb'"\ud83e"'),
        with_value(b"18446744073709551616"),
        with_value(b"-9223372036854775809"),
    ],
    ids=lambda content: ascii(content[-26:]),
)
def test_a_body_that_is_not_exact_json_is_refused(api, content):
    assert refusal(api.post_raw("/v1/runs", content)) == INVALID


def test_long_runs_of_digits_are_fine_in_strings_and_fractions(api):
    literal = b'["18446744073709551616", 0.50000000000000000000000]'
    run = body(api.post_raw("/v1/runs", with_value(literal)), 202)
    assert api.completed(run)["output"] == ["18446744073709551616", 0.5]


def test_a_body_saved_with_a_byte_order_mark_and_crlf_is_accepted(api):
    text = "\ufeff" + json.dumps({"script": [call("echo", value=1)]}, indent=2) + "\n"
    run = body(api.post_raw("/v1/runs", text.replace("\n", "\r\n").encode()), 202)
    assert api.completed(run)["output"] == 1


def test_json_may_nest_100_deep(api):
    deepest = b"[" * 96 + b"]" * 96
    run = api.completed(body(api.post_raw("/v1/runs", with_value(deepest)), 202))
    assert run["output"] == api.payloads(run, "tool.result")[0]["result"] == json.loads(deepest)

    for depth in (97, 100_000):
        too_deep = with_value(b"[" * depth + b"]" * depth)
        assert refusal(api.post_raw("/v1/runs", too_deep)) == TOO_LARGE


def test_a_body_may_be_16_mib(api):
    full = with_value(b"1").ljust(16 * MIB)
    body(api.post_raw("/v1/runs", full), 202)
    assert refusal(api.post_raw("/v1/runs", full + b" ")) == TOO_LARGE
    without_a_length = iter([full, b" "])
    assert refusal(api.post_raw("/v1/runs", without_a_length)) == TOO_LARGE


def test_a_script_may_have_10_000_steps(api):
    assert api.error_code(call("absent"), *SCRIPT * 9999) == "tool.not_found"
    assert refusal(api.post("/v1/runs", {"script": SCRIPT * 10_001})) == TOO_LARGE


def test_metadata_may_be_64_kib(api):
    api.run(*SCRIPT, metadata={"a": "x" * 63 * KIB})
    too_much = {"metadata": {"a": "x" * 64 * KIB}}
    assert refusal(api.post("/v1/runs", too_much | {"script": SCRIPT})) == TOO_LARGE
    assert refusal(api.post("/v1/threads", too_much)) == TOO_LARGE


@pytest.mark.parametrize(
    "route",
    [
        "/v1/runs?status=done",
        "/v1/runs?limit=0",
        "/v1/runs?limit=1001",
        "/v1/runs?cursor=nonsense",
        "/v1/runs?createdAfter=yesterday",
        "/v1/threads?limit=many",
        "/v1/runs/{run}?wait=61",
        "/v1/runs/{run}?wait=-1",
        "/v1/runs/{run}?wait=nan",
        "/v1/runs/{run}/events?after=x",
        "/v1/runs/{run}/workspace?content=maybe",
        "/v1/runs/{run}/workspace/versions?cursor=nonsense",
    ],
)
def test_a_bad_query_value_is_refused_by_name(api, route):
    response = api.get(route.format(run=api.run(*SCRIPT)["runId"]))
    assert refusal(response) == INVALID
    assert route.partition("?")[2].partition("=")[0] in response.json()["error"]["message"]


def test_an_unknown_route_or_method_is_a_json_error(api):
    assert refusal(api.get("/v2/runs")) == (404, "route.not_found")
    assert refusal(api.http.put("/v1/runs")) == (405, "route.method_not_allowed")


QUERIES = {
    "/v1/runs": ["status", "threadId", "metadata.a", 'metadata."', "createdAfter", "cursor"],
    "/v1/threads": ["limit", "cursor"],
    "/v1/runs/{run}": ["wait"],
    "/v1/runs/{run}/events": ["after", "limit", "content"],
    "/v1/runs/{run}/workspace/files": ["glob", "offset", "limit"],
    "/v1/runs/{run}/workspace/files/a": ["version"],
    "/v1/runs/{run}/workspace/versions": ["path", "limit", "cursor"],
    "/v1/runs/{run}/workspace/diffs": ["path", "fromVersion", "toVersion"],
    "/v1/runs/{run}/workspace/exports": ["path", "version"],
}
AWKWARD = ["", "-1", "²", "\0", "1e400", "9" * 19, "9" * 5000, "0001-01-01T00:00:00+14:00", "'%\\"]


@pytest.mark.parametrize("route", QUERIES)
def test_no_query_value_gives_a_server_error(api, route):
    run = api.run(write("a", "x"))
    usual = {"path": "a", "fromVersion": 1, "toVersion": 1}
    usual = {name: value for name, value in usual.items() if name in QUERIES[route]}
    for name in QUERIES[route]:
        for value in AWKWARD:
            response = api.get(route.format(run=run["runId"]), **usual | {name: value})
            assert response.status_code in (200, 400, 404), (name, value[:30], response.text)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(value=json_values)
def test_no_field_value_gives_a_server_error(api, value):
    requests = [{"script": SCRIPT, key: value} for key in ("threadId", "metadata", "priority")]
    requests += [{"script": [call("echo") | {key: value}]} for key in ("type", "toolName")]
    for step in (write(value, "x"), write("a", value), write("a", "x", value), value):
        requests.append({"script": [step]})
    for request in requests:
        response = api.post_raw("/v1/runs", json.dumps(request))
        assert response.status_code in (202, 400, 404), (request, response.text)
        if response.status_code == 202:
            api.wait(response.json())
