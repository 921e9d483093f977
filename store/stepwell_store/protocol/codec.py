"""JSON, with bytes as tagged base64: the one encoding of the bus, the store and the API."""

from typing import Any, TypeAlias, TypeGuard

import orjson
import pybase64

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]


def tag(data: bytes | bytearray | memoryview) -> JsonObject:
    return {"encoding": "base64", "data": pybase64.b64encode_as_string(data)}


def is_tagged(value: object) -> TypeGuard[JsonObject]:
    return (
        isinstance(value, dict)
        and len(value) == 2
        and value.get("encoding") == "base64"
        and isinstance(value.get("data"), str)
    )


def untag(value: JsonObject) -> bytes:
    """The bytes of a tagged value. Raises `ValueError` if its data is not base64."""
    try:
        return pybase64.b64decode(value["data"], validate=True)
    except ValueError:
        raise ValueError('"data" is not base64 (standard alphabet, padded, one line)') from None


def decode_content(value: object) -> str | bytes:
    """A file's content as it stands on a JSON surface. Raises `ValueError` for anything else."""
    if isinstance(value, str | bytes):
        return value
    if is_tagged(value):
        return untag(value)
    raise ValueError('content is a string, or {"encoding": "base64", "data": "…"} for bytes')


def _default(value: object) -> JsonObject:
    if isinstance(value, bytes | bytearray | memoryview):
        return tag(value)
    raise TypeError(f"{type(value).__name__} is not JSON")


def dumps(value: Json) -> bytes:
    return orjson.dumps(value, default=_default)


def loads(data: bytes | memoryview | str) -> Json:
    """Parse JSON. Tags stay as they are: only a field known to hold content is decoded."""
    return orjson.loads(data)
