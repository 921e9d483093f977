"""A list applies a filter that the document gives to any list, or refuses it."""

import pytest

from stepwell_api.app import ENDPOINTS
from stepwell_api.openapi import document
from tests.support.api import refusal
from tests.support.steps import write

# These shape the entries or the page.
NO_FILTER = {"limit", "content", "format"}
LISTS = ("list", "follow", "search", "archive")
TAKEN = {
    path: {p["name"] for p in each.get("parameters", ()) if p["in"] == "query"}
    for path, methods in document.build(ENDPOINTS)["paths"].items()
    if (each := methods.get("get")) and path != "/v1/file-tools"
    if each["operationId"].startswith(LISTS) or path.endswith("/workspace")
}
FILTERS = set().union(*TAKEN.values()) - NO_FILTER


@pytest.fixture(scope="module")
def made(described):
    thread = described.api.thread()
    return {"thread": thread, "run": described.api.run(write("a", "a"), threadId=thread)["runId"]}


@pytest.mark.parametrize("route", TAKEN)
def test_a_list_refuses_the_filters_of_other_lists_and_takes_its_own(route, described, made):
    values = {"status": "failed", "threadId": made["thread"], "since": made["run"], "path": "a"}
    values |= {"createdAfter": "2030-01-01T00:00:00Z", "types": "run.failed"}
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
