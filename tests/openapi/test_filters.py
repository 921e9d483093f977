"""A list applies a filter that the document gives to any list, or refuses it."""

import pytest

from stepwell_api.app import ENDPOINTS
from stepwell_api.openapi import document
from tests.support import parked
from tests.support.api import refusal
from tests.support.steps import call, write

# These shape the entries or the page.
NO_FILTER = {"limit", "content", "format", "deltas"}
LISTS = ("list", "follow", "search", "archive")
TAKEN = {
    path: {p["name"] for p in each.get("parameters", ()) if p["in"] == "query"}
    for path, methods in document.build(ENDPOINTS)["paths"].items()
    if (each := methods.get("get")) and path != "/v1/file-tools"
    if each["operationId"].startswith(LISTS) or path.endswith(("/workspace", "/usage", "/activity"))
}
FILTERS = set().union(*TAKEN.values()) - NO_FILTER


@pytest.fixture(scope="module")
def made(described):
    thread = described.api.thread()
    return {"thread": thread, "run": described.api.run(write("a", "a"), threadId=thread)["runId"]}


@pytest.mark.parametrize("route", TAKEN)
def test_a_list_refuses_the_filters_of_other_lists_and_takes_its_own(route, described, made):
    values = {"threadId": made["thread"], "since": made["run"], "path": "a"}
    values |= {"createdAfter": "2030-01-01T00:00:00Z", "types": "run.failed", "kind": "model"}
    values |= {"runId": made["run"], "parentId": made["run"], "waitingFor": "signal"}
    values |= {"status": "cancelled", "until": "2030-01-01"}
    values |= {"since": "2020-01-01"} if route in ("/v1/usage", "/v1/activity") else {}
    needed = {"pattern": "a"} if "pattern" in TAKEN[route] else {}
    for name in FILTERS:
        sent = "metadata.team" if name == "metadata" else name
        query = needed | {sent: values.get(name, "1")}
        with described.api.http.stream("GET", route.format(**made), params=query) as response:
            assert response.status_code == (200 if name in TAKEN[route] else 400), name
            if not response.is_success:
                response.read()
                assert refusal(response) == (400, "request.invalid")
                assert sent in response.text


@pytest.mark.parametrize("route", ["/v1/usage", "/v1/activity"])
def test_a_report_checks_its_period_and_its_tenant(route, described):
    get, day = described.api.get, "2020-01-02"
    for query in {"tenant": ""}, {"tenant": "north"}, {"since": day, "until": day}:
        assert get(route, **query).status_code == 200
    for query, words in (
        ({"tenant": "a/b"}, "`tenant` must be"),
        ({"tenant": "n" * 256}, "`tenant` must be"),
        ({"until": "soon"}, "`until` must be"),
        ({"since": day, "until": "2020-01-01"}, "`since` is later than `until`"),
    ):
        response = get(route, **query)
        assert refusal(response) == (400, "request.invalid")
        assert words in response.text


def test_the_filters_of_runs_and_approvals_narrow_combine_and_page(described, client):
    thread = client.threads.create().id
    made = parked.family(client, thread, count=3, limit=2)
    behind = client.runs.create([call("list_files")], thread_id=thread).id
    third, second, first = (run.id for run in client.runs.list(parent_id=made.run))
    other = parked.waits(client, second, "approval")["approvalId"]

    def listed(key, **query):
        pages = described.api.pages(f"/v1/{key}", key, limit=1, **query)
        return [each.get("id") or each["runId"] for page in pages for each in page]

    assert listed("runs", parentId=made.run, waitingFor="approval") == [second, first]
    assert listed("runs", parentId=made.run, waitingFor="limit", status="queued") == [third]
    assert listed("runs", parentId=made.run, kind="model") == []
    assert listed("runs", threadId=thread, kind="workflow") == [made.run]
    assert listed("runs", threadId=thread, waitingFor="thread", parentId="none") == [behind]
    assert {first, made.run} & {run.id for run in client.runs.list(parent_id="none")} == {made.run}
    assert sorted(listed("approvals", threadId=thread)) == sorted([made.approval, other])
    client.runs.cancel(made.run)
    assert listed("approvals", threadId=thread) == listed("approvals", runId=made.run) == []
    assert listed("approvals", runId=second, status="cancelled") == [other]
    assert listed("approvals", runId=first, threadId=thread, status="all") == [made.approval]
