"""Events: as lists and as streams, for one run and for the whole store."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from functools import partial
from typing import Annotated, NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.auth.guards import Access, rights_of
from stepwell_api.backend.services import Backend, backend_of
from stepwell_api.backend.wakeups import Topic
from stepwell_api.http import responses, sse
from stepwell_api.routing import parameters
from stepwell_api.routing.answers import answer, enum, ref
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import NUMBER, Parameter, WithContent
from stepwell_store.db.database import Connection, last_position
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code
from stepwell_store.read import events, runs

_FEED_BYTES = 4 * limits.MIB
_STREAM_BYTES = 128 * limits.KIB


class _Chunk(NamedTuple):
    data: bytes
    after: int
    is_last: bool
    has_ended: bool


def _types(request: Request) -> frozenset[str] | None:
    if not (given := request.query_params.getlist("types")):
        return None
    types = frozenset(name.strip().lower() for name in ",".join(given).split(","))
    for unknown in types.difference(events.TYPES):
        raise parameters.invalid("types", unknown, f"a list of {', '.join(events.TYPES)}")
    return types


def _position(given: str | None) -> int | None:
    """None stands for `latest`."""
    if given is None:
        return 0
    return None if given.strip().lower() == "latest" else parameters.whole_number("after", given)


_TYPES = Parameter(
    "types",
    "Only these types.",
    {"type": "array", "items": enum(*events.TYPES), "minItems": 1},
    from_request=_types,
    is_filter=True,
    openapi={"explode": False},
)
_POSITION = Parameter(
    "after",
    "The last `position` that you have seen, or `latest` to skip all events so far.",
    {"anyOf": [NUMBER, enum("latest")], "default": 0},
    _position,
    is_filter=True,
    errors=[Code.EVENTS_CURSOR_AHEAD],
)
_LAST_SEEN = Parameter(
    "Last-Event-ID",
    "Takes the place of `after`.",
    NUMBER,
    lambda given: parameters.whole_number("Last-Event-ID", given) if given else None,
    place="header",
)
_SEQUENCE = Parameter(
    "after", "The last `sequence` that you have seen.", parameters.FROM_ZERO, is_filter=True
)
_FILTERS = (_TYPES, parameters.THREAD, parameters.CONTENT)
_FRAMES = answer(
    "Server-sent events. The schema is one frame's.", "EventFrame", "text/event-stream"
)


def _head(request: Request) -> runs.Head:
    return backend_of(request).read.run(runs.head, request.path_params["run"])


def _filter(request: Request) -> events.Filter:
    types, thread_id = _TYPES.read(request), parameters.THREAD.read(request)
    if thread_id == "":
        raise parameters.invalid("threadId", "", "a thread's ID")
    return events.Filter(types, thread_id, parameters.CONTENT.read(request))


@Endpoint(
    "GET /v1/runs/{run}/events",
    {200: answer("In order.", {"type": "array", "items": ref("Event")})},
)
async def list_run_events(
    backend: Backend,
    run: str,
    head: Annotated[runs.Head, _head],
    start: Annotated[int, _SEQUENCE],
    limit: Annotated[int | None, Parameter("limit", "All by default.", NUMBER | {"minimum": 1})],
    content: WithContent,
) -> Response:
    """List a run's events."""
    end = min(start + (limit or head.sequence), head.sequence)

    async def chunks() -> AsyncIterator[bytes]:
        after = start
        yield b"["
        while after < end:
            page = await backend.read.run_in_thread(events.of_run, run, after, end, content)
            yield (b"," if after > start else b"") + b",".join(event.json for event in page)
            after += len(page)
        yield b"]"

    return responses.streamed_json(chunks())


@Endpoint(
    "GET /v1/events",
    {200: answer("In order. Only an empty page is the end.", "EventPage")},
    access=Access.THREAD_FILTER,
    also_reads=_FILTERS,
)
async def list_events(
    backend: Backend,
    wanted: Annotated[events.Filter, _filter],
    position: Annotated[int | None, _POSITION],
    limit: Annotated[int, parameters.limit(1000)],
) -> Response:
    """Page through the events of all runs."""
    read = backend.read
    after = read.run(last_position) if position is None else position
    page = await read.run_in_thread(events.feed, after, limit, wanted, _FEED_BYTES)
    while not (page.events or page.is_last):
        page = await read.run_in_thread(events.feed, page.next_after, limit, wanted, _FEED_BYTES)
    listed = b",".join(event.json for event in page.events)
    body = b'{"events":[%b],"nextAfter":%d}' % (listed, page.next_after)
    return Response(body, media_type=responses.JSON)


@Endpoint(
    "GET /v1/runs/{run}/events/stream",
    {200: _FRAMES, 204: answer("The run has ended, and no event is left.")},
)
async def follow_run_events(
    request: Request,
    run: str,
    head: Annotated[runs.Head, _head],
    sequence: Annotated[int, _SEQUENCE],
    last_seen: Annotated[int | None, _LAST_SEEN],
    content: WithContent,
) -> Response:
    """Follow a run's events to its end."""
    start = sequence if last_seen is None else last_seen
    if head.ended and start >= head.sequence:
        return Response(status_code=204)

    def read(db: Connection, after: int) -> _Chunk:
        now = runs.head(db, run)
        page = events.of_run(db, run, after, now.sequence, content, _STREAM_BYTES)
        after += len(page)
        data = sse.frames([(event.sequence or 0, event.json) for event in page])
        return _Chunk(data, after, after >= now.sequence, bool(now.ended))

    return sse.EventStream(_follow(request, ("events", head.id), content, read, start))


@Endpoint("GET /v1/events/stream", {200: _FRAMES}, access=Access.THREAD_FILTER, also_reads=_FILTERS)
async def follow_events(
    request: Request,
    backend: Backend,
    wanted: Annotated[events.Filter, _filter],
    position: Annotated[int | None, _POSITION],
    last_seen: Annotated[int | None, _LAST_SEEN],
) -> Response:
    """Follow the events of all runs, without end.

    With `after=latest`, the first frame has an `id` and no `data`.
    """
    start = position if last_seen is None else last_seen
    if start is None:
        start = backend.read.run(last_position)
    backend.read.run(events.check_cursor, start, wanted)

    def read(db: Connection, after: int) -> _Chunk:
        page = events.feed(db, after, 1000, wanted, _STREAM_BYTES)
        data = sse.frames([(event.position, event.json) for event in page.events])
        return _Chunk(data, page.next_after, page.is_last, has_ended=False)

    # To a client that reconnects, `latest` would mean a later position. A number stays the same.
    opening = sse.cursor_frame(start) if position is None else sse.HEARTBEAT
    return sse.EventStream(_follow(request, "store", wanted, read, start), opening)


async def _follow(
    request: Request, topic: Topic, variant: object, read: Callable[..., _Chunk], after: int
) -> AsyncGenerator[bytes]:
    backend, rights = backend_of(request), rights_of(request)
    changes, quiet_since = backend.changes, time.monotonic()
    with changes.following(topic) as signal:
        while not (changes.closed or rights.have_expired()):
            # With the position in its key, a read that began before a commit is not joined after.
            key = (topic, variant, after, changes.position)
            data, after, is_last, has_ended = await backend.read.shared(
                key, partial(read, after=after)
            )
            if data or time.monotonic() - quiet_since >= sse.HEARTBEAT_SECONDS:
                yield data or sse.HEARTBEAT
                quiet_since, data = time.monotonic(), b""
            if is_last and has_ended:
                return
            if is_last:
                await signal.wait(quiet_since + sse.HEARTBEAT_SECONDS - time.monotonic())
