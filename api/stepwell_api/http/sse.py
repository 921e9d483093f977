"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stepwell_api.http.buffers import Buffer
from stepwell_api.http.responses import send_chunks
from stepwell_store.protocol import codec
from stepwell_store.protocol.deltas import Delta
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import step_id

HEARTBEAT = b":\n\n"
HEARTBEAT_SECONDS = 10

# JSON escapes the ASCII controls, but some clients also end a line at these.
_LINE_ENDS = {end.encode(): b"\\u%04x" % ord(end) for end in "\x85\u2028\u2029"}


def frames(events: list[tuple[int, bytes]]) -> bytes:
    return _escaped(b"".join(b"id: %d\ndata: %b\n\n" % event for event in events))


def delta_frame(delta: Delta) -> bytes:
    """It has no `id`, so the client's cursor stays where it is."""
    run_id, (step, attempt), offset, text = delta
    data = {"stepId": step_id(run_id, step), "attempt": attempt, "offset": offset, "text": text}
    return _escaped(b"event: delta\ndata: %b\n\n" % codec.dumps(data))


def _escaped(data: bytes) -> bytes:
    if not data.isascii():
        for raw, escaped in _LINE_ENDS.items():
            data = data.replace(raw, escaped)
    return data


def cursor_frame(cursor: int) -> bytes:
    """Gives an `EventSource` its `Last-Event-ID`, and fires no event."""
    return b"id: %d\n\n" % cursor


class EventStream(Response):
    """Takes the next chunk only once the last has left, so a slow client grows no buffer."""

    media_type = "text/event-stream"

    def __init__(self, chunks: AsyncGenerator[bytes | Buffer], opening: bytes = HEARTBEAT) -> None:
        self._chunks = chunks
        self._opening = opening
        self.status_code = 200
        self.init_headers({"cache-control": "no-store", "x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if scope["method"] != "HEAD":
            async with asyncio.TaskGroup() as group:
                sending = group.create_task(self._send(send))
                leaving = group.create_task(_disconnect(receive))
                sending.add_done_callback(lambda _: leaving.cancel())
                leaving.add_done_callback(lambda _: sending.cancel())
        await send({"type": "http.response.body"})

    async def _send(self, send: Send) -> None:
        # It is too late for a status. The client reconnects, and is told the error then.
        with suppress(StepwellError, TimeoutError):
            async with aclosing(self._chunks) as chunks:
                await send({"type": "http.response.body", "body": self._opening, "more_body": True})
                await send_chunks(send, chunks)


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
