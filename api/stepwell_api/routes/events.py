"""Events: as lists and as streams, for one run and for the whole store."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Hashable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Annotated, NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.auth.guards import Access, rights_of
from stepwell_api.backend.live_text import Ending, ending_of
from stepwell_api.backend.services import Backend, backend_of
from stepwell_api.backend.wakeups import FeedTopic, RunTopic, Topic
from stepwell_api.http import responses, sse
from stepwell_api.http.buffers import Buffer, held
from stepwell_api.routing import parameters
from stepwell_api.routing.answers import TEXT, answer, enum, ref
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import FLAG, NUMBER, Parameter, WithContent
from stepwell_store.db.database import Connection, last_position
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code
from stepwell_store.read import cursors, events, runs

_FEED_BYTES = 4 * limits.MIB
_STREAM_BYTES = 128 * limits.KIB


class _Section(NamedTuple):
    data: bytes | Buffer
    ending: Ending | None = None
    """What its first event ends. Deltas of that go before it."""


class _Chunk(NamedTuple):
    sections: list[_Section]
    after: int
    is_last: bool
    has_ended: bool
    cursor: cursors.Cursor | None = None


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
    "after",
    "The last `sequence` that you have seen, or the last frame's `id`.",
    parameters.FROM_ZERO,
    is_filter=True,
    errors=[Code.EVENTS_CURSOR_AHEAD],
)
_ITS_POSITION = Parameter(
    "position",
    "That event's `position`. With it, you are told if a restore undid the event.",
    NUMBER,
    is_filter=True,
)
_FILTERS = (_TYPES, parameters.THREAD, parameters.TENANT, parameters.CONTENT)
_FRAMES = answer(
    "Server-sent events. The schema is one frame's.", "EventFrame", "text/event-stream"
)
_DELTAS = Parameter(
    "deltas",
    "Add frames named `delta`, with a reply's text as it arrives.",
    FLAG | {"default": False},
)
_DELTA_FIELDS = {
    "stepId": TEXT,
    "attempt": {"type": "integer", "minimum": 1, "description": "A later one replaces an earlier."},
    "offset": {"type": "integer", "minimum": 0, "description": "In Unicode code points."},
    "text": TEXT,
}
_DELTA = {"type": "object", "properties": _DELTA_FIELDS, "required": list(_DELTA_FIELDS)}
_DELTA_FRAME = {
    "title": "DeltaFrame",
    "description": "More of an attempt's text. It has no `id`, is not stored, and may be lost.",
    "type": "object",
    "properties": {
        "event": enum("delta"),
        "data": TEXT | {"contentMediaType": "application/json", "contentSchema": _DELTA},
    },
    "required": ["event", "data"],
}
_RUN_FRAMES = answer(
    _FRAMES["description"], {"anyOf": [ref("EventFrame"), _DELTA_FRAME]}, "text/event-stream"
)


def _head(request: Request) -> runs.Head:
    return backend_of(request).read.run(runs.head, request.path_params["run"])


def _filter(request: Request) -> events.Filter:
    types, thread_id = _TYPES.read(request), parameters.THREAD.read(request)
    if thread_id == "":
        raise parameters.invalid("threadId", "", "a thread's ID")
    content, tenant = parameters.CONTENT.read(request), parameters.TENANT.read(request)
    return events.Filter(types, thread_id, content, tenant)


@Endpoint(
    "GET /v1/runs/{run}/events",
    {200: answer("In order.", {"type": "array", "items": ref("Event")})},
)
async def list_run_events(
    backend: Backend,
    run: str,
    head: Annotated[runs.Head, _head],
    sequence: Annotated[int, _SEQUENCE],
    position: Annotated[int | None, _ITS_POSITION],
    limit: Annotated[int | None, Parameter("limit", "All by default.", NUMBER | {"minimum": 1})],
    content: WithContent,
) -> Response:
    """List a run's events."""
    start = sequence and backend.read.run(events.check_run_cursor, head, sequence, position)
    end = min(start + (limit or head.sequence), head.sequence)

    def encoded(db: Connection, after: int) -> tuple[bytes | Buffer, int]:
        page = events.of_run(db, run, after, end, content)
        listed = (b"," if after > start else b"") + b",".join(event.json for event in page)
        return held(listed), after + len(page)

    async def chunks() -> AsyncIterator[bytes | Buffer]:
        after = start
        yield b"["
        while after < end:
            chunk, after = await backend.read.run_in_thread(encoded, after)
            yield chunk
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

    def encoded(db: Connection, after: int) -> tuple[bytes | Buffer | None, int]:
        page = events.feed(db, after, limit, wanted, _FEED_BYTES)
        if not (page.events or page.is_last):
            return None, page.next_after
        listed = b",".join(event.json for event in page.events)
        return held(b'{"events":[%b],"nextAfter":%d}' % (listed, page.next_after)), page.next_after

    body, after = None, backend.read.run(last_position) if position is None else position
    while body is None:
        body, after = await backend.read.run_in_thread(encoded, after)
    return responses.encoded_json(body)


@Endpoint(
    "GET /v1/runs/{run}/events/stream",
    {200: _RUN_FRAMES, 204: answer("The run has ended, and no event is left.")},
)
async def follow_run_events(
    request: Request,
    backend: Backend,
    run: str,
    head: Annotated[runs.Head, _head],
    sequence: Annotated[int, _SEQUENCE],
    position: Annotated[int | None, _ITS_POSITION],
    last_seen: Annotated[int | None, _LAST_SEEN],
    content: WithContent,
    deltas: Annotated[bool, _DELTAS],
) -> Response:
    """Follow a run's events to its end."""
    cursor = (sequence, position, False) if last_seen is None else (last_seen, None, True)
    start = cursor[0] and backend.read.run(events.check_run_cursor, head, *cursor)
    if head.ended and start >= head.sequence:
        return Response(status_code=204)

    def read(db: Connection, after: int) -> _Chunk:
        now = runs.head(db, run)
        page = events.of_run(db, run, after, now.sequence, content, _STREAM_BYTES)
        after += len(page)
        cursor = cursors.of_run(db, run) if deltas else None
        sections = _sections(page, events.restored_at(db, head.id), at_endings=deltas)
        return _Chunk(sections, after, after >= now.sequence, bool(now.ended), cursor)

    if deltas:
        await backend.live_text.start()
    topics, variant = [RunTopic(head.id)], (head.id, content, deltas)
    return sse.EventStream(_follow(request, topics, variant, read, start, run if deltas else None))


def _sections(
    page: list[events.EncodedEvent], restored: int | None, at_endings: bool
) -> list[_Section]:
    groups: list[tuple[Ending | None, list[tuple[int, bytes]]]] = []
    for event in page:
        ending = ending_of(event.json) if at_endings else None
        if ending or not groups:
            groups.append((ending, []))
        is_ambiguous = restored is not None and event.position > restored
        groups[-1][1].append((event.position if is_ambiguous else event.sequence or 0, event.json))
    return [_Section(held(sse.frames(group)), ending) for ending, group in groups]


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
    _, workspace = backend.read.run(events.check_cursor, start, wanted)
    topics = [FeedTopic(workspace or wanted.tenant, kind) for kind in wanted.types or [None]]

    def read(db: Connection, after: int) -> _Chunk:
        page = events.feed(db, after, 1000, wanted, _STREAM_BYTES)
        data = sse.frames([(event.position, event.json) for event in page.events])
        sections = [_Section(held(data))] if data else []
        return _Chunk(sections, page.next_after, page.is_last, has_ended=False)

    # To a client that reconnects, `latest` would mean a later position. A number stays the same.
    opening = sse.cursor_frame(start) if position is None else sse.HEARTBEAT
    return sse.EventStream(_follow(request, topics, wanted, read, start), opening)


async def _follow(
    request: Request,
    topics: Sequence[Topic],
    variant: Hashable,
    read: Callable[..., _Chunk],
    after: int,
    live_run: str | None = None,
) -> AsyncGenerator[bytes | Buffer]:
    """Streams of one `variant` that stand at the same place share a read.

    `live_run` is the run whose deltas go among the events.
    """
    backend, rights = backend_of(request), rights_of(request)
    changes, quiet_since, is_behind = backend.changes, time.monotonic(), True
    with ExitStack() as stack:
        signal, live = stack.enter_context(changes.following(*topics)), None
        if live_run:
            now = backend.read.run(cursors.of_run, live_run)
            live = stack.enter_context(backend.live_text.following(live_run, now, signal))
        while not (changes.closed or rights.have_expired()):
            if is_behind:
                # With the position in its key, a read from before a commit is not joined after it.
                key = (variant, after, changes.position)
                sections, after, is_last, has_ended, cursor = await backend.read.shared(
                    key, partial(read, after=after)
                )
                if live and cursor:
                    await live.move_to(cursor)
                for data, ending in sections:
                    while live and ending and (delta := live.take_before(ending)):
                        yield sse.delta_frame(delta)
                    yield data
                    quiet_since = time.monotonic()
                sections, data = [], b""
                if is_last and has_ended:
                    return
                is_behind = not is_last
            if live and not is_behind and (delta := live.take_current()):
                yield sse.delta_frame(delta)
                quiet_since = time.monotonic()
            if time.monotonic() - quiet_since >= sse.HEARTBEAT_SECONDS:
                changes.check()  # The bus may have lost the news of a commit.
                yield sse.HEARTBEAT
                quiet_since = time.monotonic()
            if not is_behind:
                is_behind = await signal.wait(
                    quiet_since + sse.HEARTBEAT_SECONDS - time.monotonic()
                )
                if is_behind and isinstance(topics[0], FeedTopic):
                    after = max(after, signal.quiet_through)
