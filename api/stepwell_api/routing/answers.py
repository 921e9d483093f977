"""Describing what a route answers, in OpenAPI's terms."""

from stepwell_api.http import responses
from stepwell_store.protocol.codec import JsonObject

TEXT: JsonObject = {"type": "string"}
TIME = TEXT | {"format": "date-time"}


def ref(name: str) -> JsonObject:
    return {"$ref": f"#/components/schemas/{name}"}


def enum(*values: str) -> JsonObject:
    return TEXT | {"enum": list(values)}


def header(schema: JsonObject = TEXT, **more: str) -> JsonObject:
    return {"required": True, "schema": schema, **more}


def answer(
    description: str,
    schema: JsonObject | str | None = None,
    media_type: str = responses.JSON,
    **more: JsonObject,
) -> JsonObject:
    """A response. `schema` is its body's, or the name of one. `more` is such as `headers`."""
    schema = ref(schema) if isinstance(schema, str) else schema
    body = {"content": {media_type: {"schema": schema}}} if schema else {}
    return {"description": description, **body, **more}


RETRY_AFTER = {
    "Retry-After": header(
        {"type": "integer", "minimum": 0}, description="Seconds to wait before trying again."
    )
}
