"""Putting the document together from the routes' declarations."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version

from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from starlette.routing import compile_path

from stepwell_api.auth.guards import Access
from stepwell_api.http import responses
from stepwell_api.http.requests import Body
from stepwell_api.openapi.schemas import SCHEMAS, record
from stepwell_api.routing.answers import RETRY_AFTER, TEXT, answer, enum, header, ref
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import Parameter
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import MEANINGS, Code

_INTRODUCTION = (
    "Durable tool steps and versioned file workspaces for AI agents.\n\n"
    "Every `GET` also answers `HEAD`. A request that matches no operation gets the response "
    "`NoSuchRoute` or `MethodNotAllowed`. A server started without `STEPWELL_TOKEN` needs no token."
)
_IN_PATH = {
    "approval": "An approval's ID.",
    "asset": "The file's name.",
    "run": "A run's ID.",
    "schedule": "A schedule's ID.",
    "tenant": "A tenant's name.",
    "thread": "A thread's ID.",
    "path": "The file's path, percent-encoded. Its slashes may be left as they are.",
}
_NOT_FOUND = {
    "approval": Code.APPROVAL_NOT_FOUND,
    "run": Code.RUN_NOT_FOUND,
    "schedule": Code.SCHEDULE_NOT_FOUND,
    "thread": Code.THREAD_NOT_FOUND,
}
_ERROR_HEADERS = {
    401: {"WWW-Authenticate": header(enum("Bearer"))},
    405: {"Allow": header()},
    416: {"Content-Range": header(description="`bytes */SIZE`")},
    503: RETRY_AFTER,
}
_RAW_BODY: JsonObject = {
    "description": "The file's bytes, under any media type but `multipart/form-data`.",
    "content": {"application/octet-stream": {"schema": TEXT | {"format": "binary"}}},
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
        "description": "A thread's token or a link's, where no header can be sent. No other works.",
    },
}


def build(endpoints: Sequence[Endpoint]) -> JsonObject:
    paths: defaultdict[str, JsonObject] = defaultdict(dict)
    for endpoint in endpoints:
        paths[compile_path(endpoint.path)[1]][endpoint.method.lower()] = _operation(endpoint)
    unrouted = _errors([Code.ROUTE_NOT_FOUND, Code.ROUTE_METHOD_NOT_ALLOWED])
    return {
        "openapi": "3.1.0",
        "info": {"title": "Stepwell", "version": version("stepwell"), "description": _INTRODUCTION},
        # Relative to the document's own address, so that it holds behind a proxy's path prefix.
        "servers": [{"url": "."}],
        "tags": [{"name": tag} for tag in dict.fromkeys(each.tag for each in endpoints)],
        "paths": dict(paths),
        "components": {
            "schemas": _request_schemas(endpoints) | SCHEMAS,
            "responses": {"NoSuchRoute": unrouted[404], "MethodNotAllowed": unrouted[405]},
            "securitySchemes": _SCHEMES,
        },
    }


def _operation(endpoint: Endpoint) -> JsonObject:
    names = re.findall(r"\{(\w+)", endpoint.path)
    parameters = [*endpoint.parameters, *endpoint.also_reads]
    answers = _errors(_codes(endpoint, parameters, names)) | dict(endpoint.answers)
    raw_body = _RAW_BODY if endpoint.has_raw_body else None
    described = {
        "operationId": to_camel(endpoint.name),
        "tags": [endpoint.tag],
        "summary": endpoint.summary,
        "description": endpoint.description,
        "parameters": [*map(_path_parameter, names), *map(_parameter, parameters)],
        "requestBody": _request_body(endpoint.body) if endpoint.body else raw_body,
        "responses": {str(status): answers[status] for status in sorted(answers)},
    }
    security: list[JsonObject] = [] if endpoint.access is Access.OPEN else [{"bearer": []}]
    if security and endpoint.method == "GET" and (names or endpoint.access is not Access.OWNER):
        security.append({"threadToken": []})
    return {key: value for key, value in described.items() if value} | {"security": security}


def _codes(endpoint: Endpoint, parameters: list[Parameter], names: list[str]) -> Iterator[Code]:
    yield from (*endpoint.errors, Code.REQUEST_FOREIGN_HOST, Code.REQUEST_FOREIGN_ORIGIN)
    yield from (code for each in parameters for code in each.errors)
    yield from (_NOT_FOUND[name] for name in names if name in _NOT_FOUND)
    if names:
        yield Code.ROUTE_NOT_FOUND  # An ID with a slash in it makes another path.
    if endpoint.access is not Access.OPEN:
        yield from (Code.AUTH_REQUIRED, Code.AUTH_FORBIDDEN, Code.STORE_UNAVAILABLE)
        yield from (Code.STORE_CANNOT_OPEN, Code.STORE_FOREIGN, Code.STORE_TOO_NEW)
        yield Code.STORE_DAMAGED  # Long strings are stored as files' content is.
        if parameters or endpoint.is_list or endpoint.method != "GET":
            yield Code.REQUEST_INVALID
    if endpoint.body:
        yield from (Code.REQUEST_TOO_LARGE, Code.REQUEST_UNSUPPORTED_MEDIA_TYPE)


def _errors(codes: Iterable[Code]) -> dict[int, JsonObject]:
    grouped: defaultdict[int, list[str]] = defaultdict(list)
    for code in sorted(set(codes)):
        grouped[responses.status_of(code)].append(code.value)
    return {status: _error(status, group) for status, group in grouped.items()}


def _error(status: int, codes: list[str]) -> JsonObject:
    causes = "\n".join(f"- `{code}`: {MEANINGS[code].text}" for code in codes)
    response = answer(causes, record(error=record(code=enum(*codes), message=TEXT)))
    return response | ({"headers": _ERROR_HEADERS[status]} if status in _ERROR_HEADERS else {})


def _parameter(parameter: Parameter) -> JsonObject:
    return {
        "name": parameter.name,
        "in": parameter.place,
        "required": False,
        "description": parameter.description,
        "schema": parameter.schema,
    } | parameter.openapi


def _path_parameter(name: str) -> JsonObject:
    parameter = Parameter(name, _IN_PATH[name], TEXT | {"minLength": 1})
    return _parameter(parameter) | {"in": "path", "required": True}


def _request_body(model: type[Body]) -> JsonObject:
    """No body is read as `{}`."""
    try:
        model.model_validate({})
    except ValueError:
        is_required = True
    else:
        is_required = False
    content = {responses.JSON: {"schema": ref(model.__name__)}}
    return {"required": is_required, "content": content}


class _WithoutFieldTitles(GenerateJsonSchema):
    """Code generators would make a type of each title."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _request_schemas(endpoints: Sequence[Endpoint]) -> JsonObject:
    _, found = models_json_schema(
        [(each.body, "validation") for each in endpoints if each.body],
        ref_template=ref("{model}")["$ref"],
        schema_generator=_WithoutFieldTitles,
    )
    return dict(found["$defs"])
