"""Carrying out operations. This is all that differs between the two clients."""

import asyncio
import ssl
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import update_wrapper
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

import httpx
from httpx_sse import EventSource

from stepwell.client.operations import Effect, Emit, Items, Offload, Operation, Pause, Receive, Send
from stepwell.client.server import EVENT_STREAM, Server, carries
from stepwell.client.sources import AnswerWatch, Source
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.hosts import is_on_this_host

T = TypeVar("T")
P = ParamSpec("P")
Driver = TypeVar("Driver", bound="Blocking | Asyncio")

# Each open stream and each wait holds a connection, so a cap would make them block one another.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32)
_UNPOOLED = httpx.Limits(max_connections=None, max_keepalive_connections=0)
"""For long uploads: `AnswerWatch` needs a new connection."""
_OPERATIONS_A_POOL = 32


class _Reply:
    """An operation's one open response, and the frames or bytes that are still to come of it."""

    response: httpx.Response | None = None
    frames: Any = None


class Blocking:
    """The driver of `Client`."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._verify = _verification(server)
        self.http, self._unpooled = self._new_pool(_LIMITS), self._new_pool(_UNPOOLED)

    def close(self) -> None:
        self.http.close()
        self._unpooled.close()

    def _new_pool(self, limits: httpx.Limits) -> httpx.Client:
        transport = _transport(self.server, httpx.HTTPTransport, self._verify, limits)
        return httpx.Client(transport=transport, limits=limits, verify=self._verify)

    def run(self, operation: Operation[T]) -> T:
        (result,) = self.iterate(_emitting(operation))
        return result

    def iterate(self, operation: Items[T]) -> Generator[T]:
        reply, outcome = _Reply(), None
        try:
            while effect := _advance(operation, outcome):
                if isinstance(effect, Emit):
                    outcome = None
                    yield effect.item
                else:
                    outcome = self._perform(effect, reply)
        finally:
            operation.close()
            if reply.response:
                reply.response.close()

    def _perform(self, effect: Effect, reply: _Reply) -> Any:
        _check_open(self.http)
        try:
            if isinstance(effect, Pause):
                return time.sleep(effect.seconds)
            if isinstance(effect, Offload):
                return effect.work()
            if isinstance(effect, Receive):
                return next(reply.frames, None)
            if reply.response:
                reply.response.close()
            response = reply.response = self._send(effect)
            if not (effect.stream and carries(response, effect.stream)):
                response.read()
            elif effect.stream == EVENT_STREAM:
                reply.frames = EventSource(response).iter_sse()
            else:
                reply.frames = response.iter_bytes()
            return response
        except httpx.RequestError as error:
            return error

    def _send(self, send: Send) -> httpx.Response:
        if not isinstance(send.body, Source):
            return self.http.send(self.server.request(send), stream=True)
        watch = AnswerWatch()
        request = self.server.request(send, send.body.blocks(watch))
        request.extensions["trace"] = watch.trace
        return (self._unpooled if send.body.is_long else self.http).send(request, stream=True)


class Asyncio:
    """The driver of `AsyncClient`.

    httpx goes through all of a pool's connections for each request, which takes minutes once
    thousands wait. So operations overflow into further pools, which last while they are in use.
    """

    def __init__(self, server: Server) -> None:
        self.server = server
        self._verify = _verification(server)
        self.http, self._unpooled = self._new_pool(), self._new_pool(_UNPOOLED)
        self._operations = {self.http: 0}

    async def close(self) -> None:
        for http in [*self._operations, self._unpooled]:
            await http.aclose()

    def _new_pool(self, limits: httpx.Limits = _LIMITS) -> httpx.AsyncClient:
        transport = _transport(self.server, httpx.AsyncHTTPTransport, self._verify, limits)
        return httpx.AsyncClient(transport=transport, limits=limits, verify=self._verify)

    def _join_pool(self) -> httpx.AsyncClient:
        with_room = (each for each, n in self._operations.items() if n < _OPERATIONS_A_POOL)
        http = next(with_room, None) or self._new_pool()
        self._operations[http] = self._operations.get(http, 0) + 1
        return http

    async def _leave_pool(self, http: httpx.AsyncClient) -> None:
        self._operations[http] -= 1
        if not self._operations[http] and http is not self.http:
            del self._operations[http]
            await http.aclose()

    async def run(self, operation: Operation[T]) -> T:
        (result,) = [item async for item in self.iterate(_emitting(operation))]
        return result

    async def iterate(self, operation: Items[T]) -> AsyncGenerator[T]:
        reply, outcome, http = _Reply(), None, self._join_pool()
        try:
            while effect := _advance(operation, outcome):
                if isinstance(effect, Emit):
                    outcome = None
                    yield effect.item
                else:
                    outcome = await self._perform(effect, reply, http)
        finally:
            operation.close()
            try:
                if reply.response:
                    await reply.response.aclose()
            finally:
                await self._leave_pool(http)

    async def _perform(self, effect: Effect, reply: _Reply, http: httpx.AsyncClient) -> Any:
        _check_open(self.http)
        try:
            if isinstance(effect, Pause):
                return await asyncio.sleep(effect.seconds)
            if isinstance(effect, Offload):
                return await asyncio.to_thread(effect.work)
            if isinstance(effect, Receive):
                return await anext(reply.frames, None)
            if reply.response:
                await reply.response.aclose()
            response = reply.response = await self._send(effect, http)
            if not (effect.stream and carries(response, effect.stream)):
                await response.aread()
            elif effect.stream == EVENT_STREAM:
                reply.frames = EventSource(response).aiter_sse()
            else:
                reply.frames = response.aiter_bytes()
            return response
        except httpx.RequestError as error:
            return error

    async def _send(self, send: Send, http: httpx.AsyncClient) -> httpx.Response:
        if not isinstance(send.body, Source):
            return await http.send(self.server.request(send), stream=True)
        watch = AnswerWatch()
        request = self.server.request(send, send.body.async_blocks(watch))
        request.extensions["trace"] = watch.async_trace
        return await (self._unpooled if send.body.is_long else http).send(request, stream=True)


class RequestGroup(Generic[Driver]):
    """A part of a client, such as `client.runs`. Its driver decides its methods' types."""

    def __init__(self, driver: Driver) -> None:
        self._driver: Driver = driver
        self._server = driver.server


class _Method:
    def __init__(self, operation: Callable[..., Any], verb: str) -> None:
        self.__doc__ = operation.__doc__

        def start(group: RequestGroup[Any], /, *args: Any, **options: Any) -> Any:
            return getattr(group._driver, verb)(operation(group, *args, **options))

        self._start = update_wrapper(start, operation)

    def _bound(self, group: object) -> Any:
        return self._start if group is None else MethodType(self._start, group)


class call(_Method, Generic[P, T]):
    """A method that gives the operation's result: directly, or to be awaited."""

    def __init__(self, operation: Callable[Concatenate[Any, P], Operation[T]]) -> None:
        super().__init__(operation, "run")

    @overload
    def __get__(self, group: RequestGroup[Blocking], owner: Any) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, group: RequestGroup[Asyncio], owner: Any
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, group: object, owner: Any) -> Any:
        return self._bound(group)


class iterate(_Method, Generic[P, T]):
    """A method that gives what the operation emits, to `for` or to `async for`."""

    def __init__(self, operation: Callable[Concatenate[Any, P], Items[T]]) -> None:
        super().__init__(operation, "iterate")

    @overload
    def __get__(self, group: RequestGroup[Blocking], owner: Any) -> Callable[P, Generator[T]]: ...
    @overload
    def __get__(
        self, group: RequestGroup[Asyncio], owner: Any
    ) -> Callable[P, AsyncGenerator[T]]: ...
    def __get__(self, group: object, owner: Any) -> Any:
        return self._bound(group)


def _verification(server: Server) -> ssl.SSLContext | bool:
    """Slow to make, so a driver's pools share it. A project's own server has no TLS."""
    return False if server.socket_path or server.guard else httpx.create_ssl_context()


def _transport(
    server: Server, kind: Callable[..., T], verify: ssl.SSLContext | bool, limits: httpx.Limits
) -> T | None:
    """Given a transport, httpx takes no proxy from the environment."""
    is_direct = server.socket_path or server.guard or is_on_this_host(server.url)
    return kind(uds=server.socket_path, verify=verify, limits=limits) if is_direct else None


def _emitting(operation: Operation[T]) -> Items[T]:
    yield Emit((yield from operation))


def _advance(operation: Items[T], outcome: object) -> Effect | Emit[T] | None:
    """Tell the operation how its last effect went, and take its next."""
    try:
        if isinstance(outcome, Exception):
            return operation.throw(outcome)
        return operation.send(outcome)
    except StopIteration:
        return None


def _check_open(http: httpx.Client | httpx.AsyncClient) -> None:
    if http.is_closed:
        raise StepwellError(Code.CLIENT_CLOSED, "This client has been closed. Make a new one.")
