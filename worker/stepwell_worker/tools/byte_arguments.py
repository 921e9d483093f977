"""Tagged base64 in a tool's arguments: decoded where the schema wants bytes, and only there."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import ErrorDetails

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import quoted

BYTES_WANTED = 'must be bytes, as {"encoding": "base64", "data": "…"}'
BYTES_SCHEMA: JsonObject = {
    "type": "object",
    "properties": {
        "encoding": {"type": "string", "enum": ["base64"]},
        "data": {"type": "string", "contentEncoding": "base64"},
    },
    "required": ["encoding", "data"],
    "additionalProperties": False,
}


def mentions_bytes(schema: Json) -> bool:
    if isinstance(schema, dict):
        return _is_bytes(schema) or any(map(mentions_bytes, schema.values()))
    return isinstance(schema, list) and any(map(mentions_bytes, schema))


def with_bytes(arguments: JsonObject, schema: JsonObject) -> Any:
    """A copy of `arguments` with its bytes decoded. A `ValueError` names the place of bad ones."""
    return _decoded(arguments, [schema], schema.get("$defs", {}), "")


def apart_from_bytes(problems: list[ErrorDetails], arguments: JsonObject) -> list[ErrorDetails]:
    """Of the problems that pydantic has with `arguments` as JSON, those not owed to their tags."""
    tagged = {_place(each, arguments) for each in problems if codec.is_tagged(each["input"])}
    return [each for each in problems if _place(each, arguments) not in tagged]


def _place(problem: ErrorDetails, value: Json) -> tuple[str | int, ...]:
    """A problem's place, up to the first union: there, one tag fails every alternative."""
    for depth, key in enumerate(problem["loc"]):
        try:
            value = value[key]
        except (LookupError, TypeError):
            return problem["loc"][:depth]
    return problem["loc"]


def _decoded(value: Json, shapes: list[Json], definitions: JsonObject, place: str) -> Any:
    options = list(_options(shapes, definitions))
    if any(map(_is_bytes, options)):
        if codec.is_tagged(value):
            try:
                return codec.untag(value)
            except ValueError as error:
                raise ValueError(f"{quoted(place[1:], 100)}: {error}") from None
        if isinstance(value, str) and all(o.get("type", "string") != "string" for o in options):
            # Bare base64 cannot be told from text, and either guess would corrupt the other.
            raise ValueError(f"{quoted(place[1:], 100)} {BYTES_WANTED}, but is a string")
    if not isinstance(value, dict | list):
        return value
    members = {
        key: _decoded(item, [_member(o, key) for o in options], definitions, f"{place}.{key}")
        for key, item in (value.items() if isinstance(value, dict) else enumerate(value))
    }
    return members if isinstance(value, dict) else list(members.values())


def _options(shapes: list[Json], definitions: JsonObject) -> Iterator[JsonObject]:
    """The schemas that may apply, with references followed and unions spread."""
    for shape in shapes:
        if not isinstance(shape, dict):
            continue
        if "$ref" in shape:
            yield from _options([definitions.get(shape["$ref"].rpartition("/")[2])], definitions)
        elif union := shape.get("anyOf") or shape.get("oneOf"):
            yield from _options(union, definitions)
        else:
            yield shape


def _member(shape: JsonObject, key: str | int) -> Json:
    if isinstance(key, str):
        return shape.get("properties", {}).get(key, shape.get("additionalProperties"))
    leading = shape.get("prefixItems", [])
    return leading[key] if key < len(leading) else shape.get("items")


def _is_bytes(shape: JsonObject) -> bool:
    return bool(shape.get("properties") == BYTES_SCHEMA["properties"])
