"""Responses, none of which keeps much in memory for a slow reader, and those for errors."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from stepwell_api.http.buffers import Buffer, held
from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import MEANINGS, Code, StepwellError, quoted
from stepwell_store.protocol.messages import Failure

log = logging.getLogger("stepwell.api")

JSON = "application/json"
NO_STORE = {"Cache-Control": "no-store"}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_STALL_SECONDS = 60
_LINGER_SECONDS = 10
_HAS_BEGUN = "stepwell.has_begun"


def status_of(code: str) -> int:
    return (MEANINGS[code].status if code in MEANINGS else None) or 400


class Streamed(StreamingResponse):
    """Its generator must keep no large value across a `yield`, other than in a `Buffer`.

    An error before the first chunk is answered as any other. A later one cuts the connection, so
    that the client cannot take what it has for the whole.
    """

    def __init__(
        self,
        chunks: AsyncIterator[bytes | Buffer],
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        media_type: str | None = None,
    ) -> None:
        super().__init__((), status, headers, media_type)
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        await super().__call__(scope, receive, send)

    async def stream_response(self, send: Send) -> None:
        head = [{"type": "http.response.start", "status": self.status_code}]

        async def send_body(message: Message) -> None:
            if head:
                self._scope[_HAS_BEGUN] = True
                await send(head.pop() | {"headers": self.raw_headers})
            await send(message)

        try:
            await send_chunks(send_body, self._chunks)
        except StepwellError as error:
            if head:
                raise
            log.warning("response.broken_off", extra={"fields": {"error": error}})
        else:
            await send_body({"type": "http.response.body"})


def has_begun(request: Request) -> bool:
    """Whether its `Streamed` response has sent its status."""
    return _HAS_BEGUN in request.scope


async def send_chunks(send: Send, chunks: AsyncIterator[bytes | Buffer]) -> None:
    """Raises `TimeoutError` if a reader who takes up room on disk has stopped reading."""
    async for chunk in chunks:
        if isinstance(chunk, bytes):
            chunk = held(chunk)  # Under the same name, to let go of the bytes.
        if isinstance(chunk, bytes):
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        else:
            for piece in chunk.pieces():
                async with asyncio.timeout(_STALL_SECONDS if chunk.is_on_disk else None):
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
        del chunk  # A stream may now be idle for long.


def json(value: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return encoded_json(held(codec.dumps(value)), status, headers)


def encoded_json(
    body: bytes | Buffer, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    if isinstance(body, bytes):
        return Response(body, status, headers, JSON)

    async def chunks() -> AsyncIterator[Buffer]:
        yield body

    return Streamed(chunks(), status, {**(headers or {}), "content-length": str(len(body))}, JSON)


def streamed_json(chunks: AsyncIterator[bytes | Buffer], status: int = 200) -> Response:
    return Streamed(chunks, status, media_type=JSON)


def error_response(error: StepwellError, headers: dict[str, str] | None = None) -> Response:
    status = status_of(error.code)
    return json({"error": Failure.of(error).to_json()}, status, headers or HEADERS.get(status))


class _Last(Response):
    """Ends its connection, since the rest of the request's body may never come, or never end.

    It reads on for a while, because many clients look for an answer only once they have sent all.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [*self.raw_headers, (b"connection", b"close")]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError, asyncio.CancelledError):  # A shutdown ends it too.
            async with asyncio.timeout(_LINGER_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


async def on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, StepwellError):
        response = error_response(error)
        if "transfer-encoding" in request.headers or "expect" in request.headers:
            return _Last(response.body, response.status_code, response.headers)
        return response
    if isinstance(error, ClientDisconnect):
        return error_response(StepwellError(Code.REQUEST_INVALID, "The body was cut short."))
    assert isinstance(error, HTTPException)
    path = quoted(request.scope["path"])
    if error.status_code != 405:
        message = f"There is no route {path}. Routes start with /v1/ and end with no slash."
        return error_response(StepwellError(Code.ROUTE_NOT_FOUND, message))
    allowed = (error.headers or {})["Allow"]
    refusal = StepwellError(Code.ROUTE_METHOD_NOT_ALLOWED, f"{path} takes {allowed}.")
    return error_response(refusal, {"Allow": allowed})
