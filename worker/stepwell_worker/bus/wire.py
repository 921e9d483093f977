"""The codec as a kombu serializer. Celery's messages and the bus's both go through it."""

from typing import cast

from kombu import serialization
from kombu.exceptions import DecodeError
from pydantic import TypeAdapter, ValidationError

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.messages import Reply, Request

SERIALIZER = "stepwell-json"
CONTENT_TYPE = "application/x-stepwell+json"

serialization.register(SERIALIZER, codec.dumps, codec.loads, CONTENT_TYPE, "binary")  # type: ignore[arg-type]

_REQUEST = TypeAdapter(Request)
_REPLIES = TypeAdapter(list[Reply])


class Undecodable(Exception):
    """Not a request. `sender` is its ID and reply address, if that much could be read."""

    def __init__(self, reason: str, sender: tuple[str, str] | None) -> None:
        super().__init__(reason[:300])
        self.sender = sender


def encode(message: Request | list[Reply]) -> bytes:
    return cast("bytes", serialization.dumps(message, SERIALIZER)[2])


def decode_request(data: bytes) -> Request:
    try:
        value = _decode(data)
        return _REQUEST.validate_python(value)
    except DecodeError as error:
        raise Undecodable(str(error), None) from None
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    match value:
        case {"id": str(request_id), "reply_to": str(address)}:
            raise Undecodable(reason, (request_id, address))
    raise Undecodable(reason, None)


def decode_replies(data: bytes) -> list[Reply]:
    return _REPLIES.validate_python(_decode(data))


def _decode(data: bytes) -> Json:
    return serialization.loads(data, CONTENT_TYPE, "binary", accept=(CONTENT_TYPE,))
