"""Putting the document together from the route table and the models that validate requests."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Protocol

from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from starlette.routing import compile_path

from stepwell_api.http import responses
from stepwell_api.http.requests import Body
from stepwell_api.openapi import errors, events, schemas
from stepwell_api.openapi.operations import OPERATIONS
from stepwell_api.openapi.parts import Operation
from stepwell_store.protocol.codec import JsonObject


class Endpoint(Protocol):
    @property
    def method(self) -> str: ...
    @property
    def path(self) -> str: ...
    @property
    def is_open(self) -> bool: ...
    @property
    def by_thread_filter(self) -> bool: ...
    @property
    def for_any_token(self) -> bool: ...
    @property
    def filters(self) -> tuple[str, ...] | None: ...


_INTRODUCTION = (
    "Durable tool steps and versioned file workspaces for AI agents.\n\n"
    "Every `GET` also answers `HEAD`. A request that matches no operation gets the response "
    "`NoSuchRoute` or `MethodNotAllowed`. A server started without `STEPWELL_TOKEN` needs no token."
)
_IN_PATH = {
    "asset": "The file's name.",
    "run": "A run's ID.",
    "thread": "A thread's ID.",
    "path": "The file's path, percent-encoded. Its slashes may be left as they are.",
}
_SCHEMES = {
    "bearer": {
        "type": "http",
        "scheme": "bearer",
        "description": "The full token, or for reading the read token or a thread's token.",
    },
    "threadToken": {
        "type": "apiKey",
        "in": "query",
        "name": "access_token",
        "description": "A thread's token, where no header can be sent. No other works here.",
    },
}


def build(endpoints: Iterable[Endpoint]) -> JsonObject:
    served = {f"{each.method} {compile_path(each.path)[1]}": each for each in endpoints}
    paths: defaultdict[str, JsonObject] = defaultdict(dict)
    for label, operation in OPERATIONS.items():
        if label in served:
            method, path = label.split()
            paths[path][method.lower()] = _operation(served[label], operation)
    unrouted = errors.by_status(["route.not_found", "route.method_not_allowed"])
    return {
        "openapi": "3.1.0",
        "info": {"title": "Stepwell", "version": version("stepwell"), "description": _INTRODUCTION},
        # Relative to the document's own address, so that it holds behind a proxy's path prefix.
        "servers": [{"url": "."}],
        "tags": [{"name": tag} for tag in dict.fromkeys(each.tag for each in OPERATIONS.values())],
        "paths": dict(paths),
        "components": {
            "schemas": _request_schemas() | schemas.SCHEMAS | events.SCHEMAS,
            "responses": {"NoSuchRoute": unrouted[404], "MethodNotAllowed": unrouted[405]},
            "securitySchemes": _SCHEMES,
        },
    }


def _operation(endpoint: Endpoint, operation: Operation) -> JsonObject:
    names = re.findall(r"\{(\w+)", endpoint.path)
    answers = errors.by_status(_codes(endpoint, operation, names)) | dict(operation.answers)
    described = {
        "operationId": operation.id,
        "tags": [operation.tag],
        "summary": operation.summary,
        "description": operation.description,
        "parameters": [*map(_path_parameter, names), *operation.parameters],
        "requestBody": operation.body and _request_body(operation.body),
        "responses": {str(status): answers[status] for status in sorted(answers)},
    }
    security: list[JsonObject] = [] if endpoint.is_open else [{"bearer": []}]
    takes_thread_token = names or endpoint.by_thread_filter or endpoint.for_any_token
    if security and endpoint.method == "GET" and takes_thread_token:
        security.append({"threadToken": []})
    return {key: value for key, value in described.items() if value} | {"security": security}


def _codes(endpoint: Endpoint, operation: Operation, names: list[str]) -> Iterator[str]:
    yield from (*operation.errors, *errors.OF_SITE)
    yield from (f"{name}.not_found" for name in names if name in ("run", "thread"))
    if names:
        yield "route.not_found"  # An ID with a slash in it makes another path.
    if not endpoint.is_open:
        yield from (*errors.OF_TOKEN, *errors.OF_STORE)
        if operation.parameters or endpoint.filters is not None or endpoint.method != "GET":
            yield "request.invalid"
    if operation.body:
        yield from errors.OF_BODY


def _path_parameter(name: str) -> JsonObject:
    return {
        "name": name,
        "in": "path",
        "required": True,
        "description": _IN_PATH[name],
        "schema": schemas.TEXT | {"minLength": 1},
    }


def _request_body(model: type[Body]) -> JsonObject:
    """No body is read as `{}`."""
    try:
        model.model_validate({})
    except ValueError:
        is_required = True
    else:
        is_required = False
    content = {responses.JSON: {"schema": schemas.ref(model.__name__)}}
    return {"required": is_required, "content": content}


class _WithoutFieldTitles(GenerateJsonSchema):
    """Code generators would make a type of each title."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _request_schemas() -> JsonObject:
    _, found = models_json_schema(
        [(each.body, "validation") for each in OPERATIONS.values() if each.body],
        ref_template=schemas.REF,
        schema_generator=_WithoutFieldTitles,
    )
    definitions: JsonObject = found["$defs"]
    return definitions
