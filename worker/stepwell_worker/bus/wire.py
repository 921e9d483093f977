"""The codec as a kombu serializer. Celery's messages and the bus's both go through it."""

from typing import cast

from kombu import serialization
from kombu.exceptions import DecodeError

from stepwell_store import codec, messages
from stepwell_store.codec import Json
from stepwell_store.messages import Reply, Request, Undecodable

SERIALIZER = "stepwell-json"
CONTENT_TYPE = "application/x-stepwell+json"

serialization.register(SERIALIZER, codec.dumps, codec.loads, CONTENT_TYPE, "binary")  # type: ignore[arg-type]


def encode(message: Request | list[Reply]) -> bytes:
    return cast("bytes", serialization.dumps(message, SERIALIZER)[2])


def decode_request(data: bytes) -> Request:
    try:
        return messages.to_request(_decode(data))
    except DecodeError as error:
        raise Undecodable(str(error)[:300], None) from None


def decode_replies(data: bytes) -> list[Reply]:
    return messages.to_replies(_decode(data))


def _decode(data: bytes) -> Json:
    return serialization.loads(data, CONTENT_TYPE, "binary", accept=(CONTENT_TYPE,))
