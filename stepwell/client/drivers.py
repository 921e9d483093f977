"""Carrying out plans. This is all that differs between the two clients."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from typing import Any, TypeVar

import httpx
from httpx_sse import EventSource, ServerSentEvent

from stepwell.client.plans import Effect, Emit, Items, Pause, Plan, Send
from stepwell.client.server import Server, carries, is_stream
from stepwell_store.protocol.errors import Code, StepwellError

T = TypeVar("T")

# Each open stream and each wait holds a connection, so a cap would make them block one another.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32)


class Blocking:
    def __init__(self, server: Server) -> None:
        self.server = server
        transport = None
        if server.socket_path:
            transport = httpx.HTTPTransport(uds=server.socket_path, verify=False, limits=_LIMITS)
        elif (
            server.is_on_this_host
        ):  # Given a transport, httpx takes no proxy from the environment.
            transport = httpx.HTTPTransport(limits=_LIMITS)
        self.http = httpx.Client(transport=transport, limits=_LIMITS)

    def run(self, plan: Plan[T]) -> T:
        (result,) = self.iterate(_emitting(plan))
        return result

    def iterate(self, plan: Items[T]) -> Generator[T]:
        line, outcome = _BlockingLine(self), None
        try:
            while effect := _advance(plan, outcome):
                if isinstance(effect, Emit):
                    outcome = None
                    yield effect.item
                else:
                    outcome = line.perform(effect)
        finally:
            plan.close()
            line.close()


class _BlockingLine:
    """One plan's use of the network: at most one open response."""

    def __init__(self, driver: Blocking) -> None:
        self._http, self._server = driver.http, driver.server
        self._response: httpx.Response | None = None
        self._frames: Iterator[ServerSentEvent | bytes] = iter(())

    def perform(self, effect: Effect) -> Any:
        _check_open(self._http)
        try:
            if isinstance(effect, Send):
                return self._send(effect)
            if isinstance(effect, Pause):
                return time.sleep(effect.seconds)
            return next(self._frames, None)
        except httpx.RequestError as error:
            return error

    def close(self) -> None:
        if self._response:
            self._response.close()

    def _send(self, send: Send) -> httpx.Response:
        self.close()
        response = self._response = self._http.send(self._server.request(send), stream=True)
        if send.stream and is_stream(response):
            self._frames = EventSource(response).iter_sse()
        elif send.download and carries(response, send.download):
            self._frames = response.iter_bytes()
        else:
            response.read()
        return response


class Asyncio:
    def __init__(self, server: Server) -> None:
        self.server = server
        transport = None
        if path := server.socket_path:
            transport = httpx.AsyncHTTPTransport(uds=path, verify=False, limits=_LIMITS)
        elif server.is_on_this_host:
            transport = httpx.AsyncHTTPTransport(limits=_LIMITS)
        self.http = httpx.AsyncClient(transport=transport, limits=_LIMITS)

    async def run(self, plan: Plan[T]) -> T:
        (result,) = [item async for item in self.iterate(_emitting(plan))]
        return result

    async def iterate(self, plan: Items[T]) -> AsyncGenerator[T]:
        line, outcome = _AsyncLine(self), None
        try:
            while effect := _advance(plan, outcome):
                if isinstance(effect, Emit):
                    outcome = None
                    yield effect.item
                else:
                    outcome = await line.perform(effect)
        finally:
            plan.close()
            await line.close()


class _AsyncLine:
    def __init__(self, driver: Asyncio) -> None:
        self._http, self._server = driver.http, driver.server
        self._response: httpx.Response | None = None
        self._frames: AsyncIterator[ServerSentEvent | bytes] | None = None

    async def perform(self, effect: Effect) -> Any:
        _check_open(self._http)
        try:
            if isinstance(effect, Send):
                return await self._send(effect)
            if isinstance(effect, Pause):
                return await asyncio.sleep(effect.seconds)
            return await anext(self._frames, None) if self._frames else None
        except httpx.RequestError as error:
            return error

    async def close(self) -> None:
        if self._response:
            await self._response.aclose()

    async def _send(self, send: Send) -> httpx.Response:
        await self.close()
        response = self._response = await self._http.send(self._server.request(send), stream=True)
        if send.stream and is_stream(response):
            self._frames = EventSource(response).aiter_sse()
        elif send.download and carries(response, send.download):
            self._frames = response.aiter_bytes()
        else:
            await response.aread()
        return response


def _emitting(plan: Plan[T]) -> Items[T]:
    yield Emit((yield from plan))


def _advance(plan: Items[T], outcome: object) -> Effect | Emit[T] | None:
    """Tell the plan how its last effect went, and take its next."""
    try:
        return plan.throw(outcome) if isinstance(outcome, Exception) else plan.send(outcome)
    except StopIteration:
        return None


def _check_open(http: httpx.Client | httpx.AsyncClient) -> None:
    if http.is_closed:
        raise StepwellError(Code.CLIENT_CLOSED, "This client has been closed. Make a new one.")
