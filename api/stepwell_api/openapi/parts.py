"""The pieces from which operations are written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stepwell_api.http import parameters, responses
from stepwell_api.http.requests import Body
from stepwell_api.openapi.schemas import COUNT, FLAG, TEXT, ref
from stepwell_store.protocol.codec import JsonObject


@dataclass(frozen=True)
class Operation:
    """What is particular to a route. What follows from its method and path is added to it."""

    id: str
    tag: str
    summary: str
    answers: Mapping[int, JsonObject]
    parameters: Sequence[JsonObject] = ()
    body: type[Body] | None = None
    errors: Sequence[str] = ()
    description: str = ""


def query(name: str, schema: JsonObject, description: str, required: bool = False) -> JsonObject:
    return {
        "name": name,
        "in": "query",
        "required": required,
        "description": description,
        "schema": schema,
    }


def request_header(name: str, schema: JsonObject, description: str) -> JsonObject:
    return query(name, schema, description) | {"in": "header"}


def header(schema: JsonObject, description: str = "") -> JsonObject:
    return {"required": True, "schema": schema} | (
        {"description": description} if description else {}
    )


def answer(
    description: str, schema: JsonObject | str, media_type: str = responses.JSON
) -> JsonObject:
    """A response with a body. `schema` may be the name of one."""
    schema = ref(schema) if isinstance(schema, str) else schema
    return {"description": description, "content": {media_type: {"schema": schema}}}


def empty(description: str) -> JsonObject:
    return {"description": description}


def limit(default: int = 100) -> JsonObject:
    schema = {"type": "integer", "minimum": 1, "maximum": 1000, "default": default}
    return query("limit", schema, "The most entries on a page. Large entries shorten it.")


NUMBER = COUNT | {"maximum": parameters.LARGEST}
CURSOR = query("cursor", TEXT, "The `nextCursor` of the page before.")
OFFSET = query("offset", NUMBER | {"default": 0}, "How many entries to skip.")
WITH_CONTENT = query("content", FLAG | {"default": True}, "Whether to include files' content.")
