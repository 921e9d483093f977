"""The document is valid, and it and the manual leave out nothing that is declared."""

import inspect
import re
from urllib.parse import urljoin

import pytest
import schemathesis

from scripts import error_table
from stepwell_api.app import ENDPOINTS
from stepwell_api.http import requests
from stepwell_api.openapi import document as openapi
from stepwell_api.routing.endpoints import Endpoint
from stepwell_store.protocol.errors import MEANINGS
from stepwell_store.read import events

DOCUMENT = openapi.build(ENDPOINTS)
SCHEMAS = DOCUMENT["components"]["schemas"]
OPERATIONS = [each for path in DOCUMENT["paths"].values() for each in path.values()]


def test_it_is_valid_openapi_3_1():
    assert DOCUMENT["openapi"] == "3.1.0"
    schemathesis.openapi.from_dict(DOCUMENT).validate()
    assert set(re.findall(r"#/components/schemas/(\w+)", str(DOCUMENT))) == set(SCHEMAS)
    assert len({each["operationId"] for each in OPERATIONS}) == len(ENDPOINTS)
    assert all(each["summary"] for each in OPERATIONS)


@pytest.mark.parametrize("base", ["http://localhost:8787/", "https://example.com/agents/stepwell/"])
def test_the_server_is_wherever_the_document_was_fetched(base):
    assert [urljoin(f"{base}openapi.json", each["url"]) for each in DOCUMENT["servers"]] == [base]


def test_the_codes_that_routes_list_are_those_that_have_a_status():
    groups = [DOCUMENT["components"]["responses"], *(each["responses"] for each in OPERATIONS)]
    text = "\n".join(response["description"] for group in groups for response in group.values())
    listed = set(re.findall(r"^- `([\w.]+)`", text, re.MULTILINE))
    assert listed == {code for code, m in MEANINGS.items() if m.status}


def test_the_manuals_table_of_errors_is_current():
    page = error_table.PAGE.read_text(encoding="utf-8")
    assert page == error_table.with_current_table(page), "Run scripts/error_table.py."


def test_a_handler_cannot_ask_for_what_no_request_gives():
    async def get_thing(thread: str): ...

    with pytest.raises(TypeError, match="get_thing: nothing in a request gives `thread: str`"):
        Endpoint("GET /v1/things/{thing}", {})(get_thing)


def test_every_type_of_event_is_described():
    assert set(SCHEMAS["Event"]["discriminator"]["mapping"]) == set(events.TYPES)


def test_every_request_model_is_described_with_its_own_fields():
    models = {
        name: model
        for name, model in inspect.getmembers(requests, inspect.isclass)
        if issubclass(model, requests.Body) and model.model_fields and not name.startswith("_")
    }
    assert "RunRequest" in models
    for name, model in models.items():
        assert list(SCHEMAS[name]["properties"]) == [f.alias for f in model.model_fields.values()]
        assert SCHEMAS[name]["additionalProperties"] is False
