"""The bus's messages as bytes, and the same codec as a serializer for Celery's."""

import re
from dataclasses import replace

from kombu import serialization
from pydantic import TypeAdapter, ValidationError

from stepwell_store.protocol import codec
from stepwell_store.protocol.messages import Piece, Reply, Request

SERIALIZER = "stepwell-json"
CONTENT_TYPE = "application/x-stepwell+json"

serialization.register(SERIALIZER, codec.dumps, codec.loads, CONTENT_TYPE, "binary")  # type: ignore[arg-type]

_ID = re.compile(rb'\{"id":"([\w-]{1,64})"')
_RAW = b"\0"
_REQUEST = TypeAdapter(Request)
_REPLIES = TypeAdapter(list[Reply])


class Undecodable(Exception):
    """Not a request. `sender` is its ID and reply address, if that much could be read."""

    def __init__(self, reason: str, sender: tuple[str, str] | None) -> None:
        super().__init__(reason[:300])
        self.sender = sender


def encode(message: Request | list[Reply]) -> bytes:
    """A piece's bytes follow its JSON as they are, so it must have a frame to itself."""
    if isinstance(message, Request) and isinstance(piece := message.body, Piece):
        head = codec.dumps(replace(message, body=replace(piece, data=b"")))
        return b"".join([head, _RAW, piece.data])
    return codec.dumps(message)


def join(requests: list[bytes]) -> bytes:
    """A frame has a request on each line. The codec writes no line breaks."""
    return b"\n".join(requests)


def split(frame: bytes) -> list[bytes]:
    return [request for request in frame.split(b"\n") if request]


def request_id(data: bytes) -> str | None:
    """Found without decoding, so that the copy of a large request costs nothing."""
    found = _ID.match(data)
    return found[1].decode() if found else None


def decode_request(data: bytes) -> Request:
    try:
        value = codec.loads(data)
        return _REQUEST.validate_python(value)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except ValueError as error:
        raise Undecodable(str(error), None) from None
    match value:
        case {"id": str(request_id), "reply_to": str(address)}:
            raise Undecodable(reason, (request_id, address))
    raise Undecodable(reason, None)


def decode_piece(frame: bytes) -> Request:
    end = max(frame.find(_RAW), 0)
    request = decode_request(frame[:end])
    if not isinstance(request.body, Piece):
        raise Undecodable("only pieces of files belong here", (request.id, request.reply_to))
    return replace(request, body=replace(request.body, data=memoryview(frame)[end + 1 :]))


def decode_replies(data: bytes) -> list[Reply]:
    return _REPLIES.validate_python(codec.loads(data))
