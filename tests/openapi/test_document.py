"""The document leaves out nothing that the source has."""

import ast
import inspect
import re
from pathlib import Path
from urllib.parse import urljoin

import pytest
import schemathesis

import stepwell_api
import stepwell_store
from stepwell_api.app import ENDPOINTS
from stepwell_api.http import requests
from stepwell_api.openapi import document as openapi
from stepwell_api.openapi.errors import CAUSES
from stepwell_store.read import events

DOCUMENT = openapi.build(ENDPOINTS)
SCHEMAS = DOCUMENT["components"]["schemas"]
PAGE = Path(__file__).parents[2] / "docs" / "http-api.md"
# A step or a command fails with these. No response has one as its own error.
NEVER_A_RESPONSE = {
    *("artifact.not_text", "artifact.version_conflict", "workspace.too_large", "step.worker_lost"),
    *("store.damaged", "store.locked", "store.not_found", "backup.exists", "backup.failed"),
}
READS_A_NAME = re.compile(
    r"""(?:(?:query_params|query|headers)\.get(?:list)?\(|(?<!_follow)\(request,\ )"([\w-]+)" """,
    re.VERBOSE,
)


def operation_of(endpoint):
    return DOCUMENT["paths"][endpoint.path.replace(":path", "")][endpoint.method.lower()]


def codes_of(responses):
    return {
        code
        for response in responses.values()
        for code in re.findall(r"^- `([\w.]+)`", response["description"], re.MULTILINE)
    }


def codes_raised(source):
    """Every code written in a call that makes an error, or given to something named `code`."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        places = []
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("StepwellError", "Failure"):
            places = node.args[:1]
        elif isinstance(node, ast.keyword | ast.Assign) and re.match("code ?=", ast.unparse(node)):
            places = [node.value]
        for place in places:
            found |= set(re.findall(r"'([a-z]+\.[a-z_]+)'", ast.unparse(place)))
    return found


def source_of(handler):
    """Its source, and that of the functions in its module that it uses."""
    functions, used = dict(inspect.getmembers(inspect.getmodule(handler))), [handler]
    for function in used:
        for name in re.findall(r"\b\w+\b", inspect.getsource(function)):
            other = functions.get(name)
            is_helper = inspect.isfunction(other) and not inspect.iscoroutinefunction(other)
            if is_helper and other.__module__ == handler.__module__ and other not in used:
                used.append(other)
    return "\n".join(map(inspect.getsource, used))


def test_it_is_valid_openapi_3_1():
    assert DOCUMENT["openapi"] == "3.1.0"
    schemathesis.openapi.from_dict(DOCUMENT).validate()
    assert set(re.findall(r"#/components/schemas/(\w+)", str(DOCUMENT))) == set(SCHEMAS)
    ids = [each["operationId"] for path in DOCUMENT["paths"].values() for each in path.values()]
    assert len(set(ids)) == len(ids) == len(openapi.OPERATIONS)


@pytest.mark.parametrize("endpoint", ENDPOINTS, ids=lambda e: f"{e.method} {e.path}")
def test_a_route_is_described_with_its_parameters_and_errors(endpoint):
    operation, source = operation_of(endpoint), source_of(endpoint.handler)
    described = {each["name"].lower() for each in operation.get("parameters", ())}
    assert {name.lower() for name in READS_A_NAME.findall(source)} <= described
    assert codes_raised(source) <= codes_of(operation["responses"])
    assert ("requestBody" in operation) == ("bodies.read" in source)
    assert (operation["security"] == []) == endpoint.is_open


@pytest.mark.parametrize("base", ["http://localhost:8787/", "https://example.com/agents/stepwell/"])
def test_the_server_is_wherever_the_document_was_fetched(base):
    assert [urljoin(f"{base}openapi.json", each["url"]) for each in DOCUMENT["servers"]] == [base]


def test_every_error_code_in_the_source_is_described():
    raised = {
        code
        for package in (stepwell_api, stepwell_store)
        for file in Path(package.__file__).parent.rglob("*.py")
        for code in codes_raised(file.read_text(encoding="utf-8"))
    }
    described = codes_of(DOCUMENT["components"]["responses"]).union(
        *(codes_of(operation_of(endpoint)["responses"]) for endpoint in ENDPOINTS)
    )
    assert raised - described == NEVER_A_RESPONSE
    assert described == set(CAUSES)


def test_the_manual_has_every_error_code():
    page = PAGE.read_text(encoding="utf-8").partition("\n## Errors\n")[2]
    assert [code for code in CAUSES if f"`{code}`" not in page] == []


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
