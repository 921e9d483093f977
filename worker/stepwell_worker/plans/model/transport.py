"""The HTTP under providers' SDKs: it watches a reply arrive, and evens out how servers stream."""

import asyncio
import json
import re
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass

import httpx2

from stepwell_store.protocol.limits import MIB
from stepwell_worker.plans.model import chat_completion, connections
from stepwell_worker.plans.model.chat_stream import ChatStream

REPLY_BYTES = 128 * MIB
# Long enough for a thousand connections that one loop opens at once.
_TIMEOUTS = {"connect": 30, "read": None, "write": None, "pool": None}
_CLOSING_SECONDS = 0.25
_KEEP_ALIVE = re.compile(rb'\s*$|:|event:|data: ?\{\s*"type": ?"(ping|keep_?alive)"')
_EVENT_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")
_FRAMING_HEADERS = ("content-length", "content-encoding", "transfer-encoding")


@dataclass
class Exchange:
    """What one request's sender and the transport tell each other, across the SDK between them."""

    on_progress: Callable[[], None]
    chat: ChatStream | None = None
    """Given for Chat Completions, whose SDK always gets a whole reply."""
    needs_finish_reason: bool = False
    expects_events: bool = False
    whole_reply: httpx2.Response | None = None
    """What came in place of the expected events. The next request is answered with it."""
    status: int = 0
    is_streamed: bool = False
    is_too_long: bool = False
    on_sent: Callable[[], None] | None = None

    async def trace(self, event: str, _: object) -> None:
        if self.on_sent and event.endswith(".send_request_body.complete"):
            self.on_sent()


current: ContextVar[Exchange] = ContextVar("stepwell_exchange")


class Transport(httpx2.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = current.get()
        if exchange.whole_reply is not None:
            return exchange.whole_reply
        # Silence is the only limit. Google's SDK would have the server set a deadline too.
        request.extensions = {**request.extensions, "timeout": _TIMEOUTS}
        if exchange.on_sent:
            request.extensions["trace"] = exchange.trace
        request.headers.pop("x-server-timeout", None)
        body = _Body(connections.pool_for(request.url), exchange)
        try:
            return await _answer(request, body, exchange)
        except BaseException:
            await body.aclose()
            raise


class _Body(httpx2.AsyncByteStream):
    """A response's decoded bytes. It has a connection from the pool until it is closed."""

    def __init__(self, pool: connections.Pool, exchange: Exchange) -> None:
        self._pool, self._exchange = pool, exchange
        self._client: httpx2.AsyncClient | None = pool.take()
        self._response: httpx2.Response | None = None
        self._size = 0
        self.start = b""

    async def open(self, request: httpx2.Request) -> httpx2.Response:
        """Reads enough to tell events from JSON, since servers mislabel both."""
        assert self._client
        self._response = await self._client.send(request, stream=True)
        self._chunks = self._response.aiter_bytes()
        while len(self.start) < 8 and (chunk := await anext(self._chunks, None)) is not None:
            self.start = (self.start + chunk).removeprefix(BOM_UTF8).lstrip()
        return self._response

    async def read(self) -> bytes:
        """The next bytes, or none at the end."""
        chunk, self.start = self.start or await anext(self._chunks, b""), b""
        self._size += len(chunk)
        if self._size > REPLY_BYTES:
            self._exchange.is_too_long = True
            raise httpx2.ReadError("The reply is too long.")
        return chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self.read():
            if not all(map(_KEEP_ALIVE.match, chunk.splitlines())):
                self._exchange.on_progress()
            yield chunk

    async def whole(self) -> bytes:
        content = b"".join([chunk async for chunk in self])
        await self.aclose()
        return content

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            try:
                if self._response is not None:
                    await self._response.aclose()
            finally:
                self._pool.give_back(client)


async def _answer(request: httpx2.Request, body: _Body, exchange: Exchange) -> httpx2.Response:
    response = await body.open(request)
    status = exchange.status = response.status_code
    headers = httpx2.Headers(response.headers)
    for name in _FRAMING_HEADERS:
        headers.pop(name, None)
    has_events = body.start.startswith(_EVENT_FIELDS)
    if status == 200 and exchange.chat and request.url.path.endswith("/chat/completions"):
        if has_events:
            exchange.is_streamed = True
            completion = await _gather(body, exchange.chat, exchange)
        else:
            content = await body.whole()
            if content and not content.startswith(b"{"):
                return httpx2.Response(status, headers=headers, content=content)
            completion = json.loads(content)
        status, completion = chat_completion.normalise(completion)
        headers["content-type"] = "application/json"
        return httpx2.Response(status, headers=headers, content=json.dumps(completion).encode())
    if status == 200 and exchange.expects_events and not has_events and _asks_for_events(request):
        if body.start.startswith(b"{"):
            headers["content-type"] = "application/json"
        if body.start:
            content = await body.whole()
            exchange.whole_reply = httpx2.Response(status, headers=headers, content=content)
        raise httpx2.RemoteProtocolError("The server sent no events.")
    return httpx2.Response(status, headers=headers, stream=body)


def _asks_for_events(request: httpx2.Request) -> bool:
    """An SDK may also use its client for other things, such as to renew a token."""
    path = request.url.path
    return path.endswith(("/messages", "/responses", "/completions", ":streamGenerateContent"))


async def _gather(body: _Body, chat: ChatStream, exchange: Exchange) -> dict[str, object]:
    """Each `data` line is taken as an event, as some servers put no blank line between them."""
    partial: list[bytes] = []
    is_error = False
    while not chat.is_done:
        chunk = await body.read()
        partial.append(chunk)
        if chunk and b"\n" not in chunk and b"\r" not in chunk:
            continue
        lines = b"".join(partial).splitlines()
        partial = [lines.pop()] if chunk and not chunk.endswith((b"\n", b"\r")) else []
        has_grown = False
        for line in lines:
            name, _, value = line.partition(b":")
            if name == b"event":
                is_error = value.strip() == b"error"
            elif name in (b"data", b"error") and (value := value.strip()) and not chat.is_done:
                has_grown |= chat.add(value, is_error or name == b"error")
        if has_grown:
            exchange.on_progress()
        if not chunk:
            break
    # Only a response that was read to its end leaves its connection fit for another.
    with suppress(TimeoutError, httpx2.TransportError):
        async with asyncio.timeout(_CLOSING_SECONDS):
            await body.read()
    await body.aclose()
    has_ended = chat.finish_reason or (chat.is_done and not exchange.needs_finish_reason)
    if not (has_ended or chat.error):
        raise httpx2.RemoteProtocolError("The stream ended before the reply did.")
    return chat.whole()
