"""The operations that requests are made of: an answer, a paged list, a stream."""

import random
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal, TypeAlias, TypeVar

import httpx

from stepwell.client.operations import Effect, Emit, Items, Offload, Operation, Pause, Receive, Send
from stepwell.client.server import EVENT_STREAM, Server, carries
from stepwell.client.sources import Source
from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.resources import Event

T = TypeVar("T")
Query: TypeAlias = Mapping[str, object]
Cursor: TypeAlias = int | Literal["latest"]

DELTA = "delta"
_TRANSIENT_STATUSES = (502, 503, 504)
_LONGEST_PAUSE = 5
_HEARTBEAT_SECONDS = 10


def get(server: Server, path: str, query: Query | None = None, wait: float = 0) -> Operation[Json]:
    return answer(server, Send("GET", path, parameters(query or {}), extra_seconds=wait))


def answer(server: Server, send: Send) -> Operation[Json]:
    return _json(server, (yield from response_to(server, send)))


def mutate(
    server: Server,
    method: str,
    path: str,
    body: JsonObject | None = None,
    if_repeated: tuple[Code, Callable[[StepwellError], Operation[Json]]] | None = None,
    headers: dict[str, str] | None = None,
) -> Operation[Json]:
    """A request that must be safe to repeat.

    A repeat may be refused just because an earlier try, whose answer was lost, had worked.
    `if_repeated` is the code of such a refusal, and an operation that finds the lost answer.
    """
    tries = Tries(server)
    send = Send(method, path, {}, _encoded(body or {}), headers=headers or {})
    try:
        response = yield from response_to(server, send, tries)
    except StepwellError as error:
        if tries.may_have_worked and if_repeated and error.code == if_repeated[0]:
            return (yield from if_repeated[1](error))
        raise
    return _json(server, response) if response.content else None


def delete(server: Server, path: str, if_missing: Code) -> Operation[None]:
    """A repeat that is refused with the code `if_missing` has what it wanted."""

    def gone(_: StepwellError) -> Operation[Json]:
        yield from ()

    yield from mutate(server, "DELETE", path, None, (if_missing, gone))


def metadata_filter(metadata: Mapping[str, Any] | None) -> dict[str, object]:
    return {
        f"metadata.{key}": "null" if value is None else value
        for key, value in (metadata or {}).items()
    }


def seconds(span: float | timedelta | None) -> float | None:
    return span.total_seconds() if isinstance(span, timedelta) else span


def instant(moment: date | None) -> str | None:
    """A naive time is local time, and a date is its start."""
    if moment is None:
        return None
    if not isinstance(moment, date):
        message = f"Give a time as a datetime or a date, not as {type(moment).__name__}."
        raise StepwellError(Code.REQUEST_INVALID, message)
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, datetime.min.time())
    try:
        return moment.astimezone().isoformat()
    except (ValueError, OverflowError):  # `date.min` and `date.max` have no local time.
        return moment.replace(tzinfo=UTC).isoformat()


def pages(server: Server, path: str, query: Query, key: str, parse: Callable[..., T]) -> Items[T]:
    cursor = None
    while True:
        page = yield from get(server, path, {**query, "cursor": cursor})
        for item in page[key]:
            yield Emit(parse(item))
        if not (cursor := page["nextCursor"]):
            return


def all_pages(
    server: Server, path: str, query: Query, key: str, parse: Callable[..., T]
) -> Operation[list[T]]:
    found: list[T] = []
    cursor = None
    while True:
        page = yield from get(server, path, {**query, "cursor": cursor})
        found += map(parse, page[key])
        if not (cursor := page.get("nextCursor")):
            return found


def follow(
    server: Server,
    path: str,
    query: Query,
    after: Cursor,
    run_id: str | None = None,
    position: int | None = None,
) -> Items[Event]:
    """A stream's events, each once, until the server says that none is left.

    In a run's stream `after` is a sequence, and `position` is that event's.
    """
    tries, frames = Tries(server), _Frames(run_id, after, position or 0)
    while True:
        position = (frames.position or None) if run_id else None
        given = parameters({**query, "after": after, "position": position})
        send = Send("GET", path, given, stream=EVENT_STREAM, extra_seconds=2 * _HEARTBEAT_SECONDS)
        response = yield from response_to(server, send, tries)
        if response.status_code == 204:
            return
        if not carries(response, EVENT_STREAM):
            raise bad_response(server, response)
        opened = time.monotonic()
        cause = yield from frames.read()
        if frames.cursor != after or time.monotonic() - opened > 1:
            after, tries = frames.cursor, Tries(server)
        else:
            yield tries.pause_or_raise(unreachable(server, cause))


class _Frames:
    """How far a stream has been read, over all its connections."""

    def __init__(self, run_id: str | None, after: Cursor, position: int) -> None:
        self.cursor = after
        sequence = after if isinstance(after, int) else None
        self._last = Event(
            "", DELTA, run_id, None, "", sequence, position, datetime.now(UTC), {}, 1
        )

    @property
    def position(self) -> int:
        return self._last.position

    def read(self) -> Generator[Effect | Emit[Event], Any, str]:
        """Emits the open connection's events, and gives the cause of its end."""
        try:
            while frame := (yield Receive()):
                if frame.data and frame.event == DELTA:
                    yield Emit(self._delta(codec.loads(frame.data)))
                elif frame.data:
                    self._last = Event.from_json(codec.loads(frame.data))
                    yield Emit(self._last)
                if frame.id:
                    self.cursor = int(frame.id)
        except httpx.RequestError as error:
            return cause_of(error)
        return "it closed the stream"

    def _delta(self, payload: JsonObject) -> Event:
        """It has the last event's place, so a caller may keep any event's as a cursor."""
        return replace(self._last, id="", type=DELTA, timestamp=datetime.now(UTC), payload=payload)


class Tries:
    def __init__(self, server: Server) -> None:
        self._allowed = server.retries
        self._used = 0
        self.may_have_worked = False

    def pause_or_raise(self, error: StepwellError, retry_after: str = "") -> Pause:
        if self._used >= self._allowed:
            raise error from None
        backoff = 0.1 * 2 ** min(self._used, 6) * random.uniform(0.75, 1)
        self._used += 1
        asked = float(retry_after) if retry_after.isdecimal() else 0
        return Pause(min(max(backoff, asked), _LONGEST_PAUSE))


def response_to(
    server: Server, send: Send, tries: Tries | None = None
) -> Operation[httpx.Response]:
    tries = tries or Tries(server)
    while True:
        try:
            response: httpx.Response = yield send
        except httpx.RequestError as error:
            unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            tries.may_have_worked |= not unsent
            failure, retry_after = unreachable(server, cause_of(error)), ""
        else:
            if response.is_success:
                return response
            if response.status_code not in _TRANSIENT_STATUSES:
                raise _error_of(server, response)
            tries.may_have_worked = True
            failure = _error_of(server, response)
            retry_after = response.headers.get("retry-after", "")
        if isinstance(send.body, Source) and not (yield Offload(send.body.rewind)):
            raise failure
        yield tries.pause_or_raise(failure, retry_after)


def parameters(query: Query) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else _encoded(value).decode()
        for name, value in query.items()
        if value is not None
    }


def _encoded(value: Json) -> bytes:
    try:
        return codec.dumps(value)
    except TypeError as error:
        message = f"The request cannot be sent as JSON: {error}. Convert that value first."
        raise StepwellError(Code.REQUEST_INVALID, message) from None


def _json(server: Server, response: httpx.Response) -> Json:
    try:
        return codec.loads(response.content)
    except ValueError:
        raise bad_response(server, response) from None


def _error_of(server: Server, response: httpx.Response) -> StepwellError:
    with suppress(ValueError):
        match codec.loads(response.content):
            case {"error": {"code": str(code), "message": str(message)}}:
                return StepwellError(code, message)
    return bad_response(server, response)


def bad_response(server: Server, response: httpx.Response) -> StepwellError:
    return StepwellError(
        Code.CLIENT_BAD_RESPONSE,
        f"{server.label} answered HTTP {response.status_code}, but not as Stepwell does. "
        "Check the URL, and any proxy in front of it.",
    )


def cause_of(error: httpx.RequestError) -> str:
    return str(error).rstrip(".") or type(error).__name__


def unreachable(server: Server, cause: str) -> StepwellError:
    advice = "Check the URL, and that `stepwell serve` or `stepwell api` is running there"
    if server.socket_path:
        advice = "Keep the client from stepwell.local() open while you use it"
    return StepwellError(
        Code.CLIENT_UNREACHABLE, f"Cannot reach Stepwell at {server.label}: {cause}. {advice}."
    )
