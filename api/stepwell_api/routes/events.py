"""Events: as lists and as streams, for one run and for the whole store."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from functools import partial
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.auth import guards
from stepwell_api.backend.services import backend_of
from stepwell_api.backend.wakeups import Topic
from stepwell_api.http import parameters, responses, sse
from stepwell_store.db.database import Connection, last_position
from stepwell_store.protocol import limits
from stepwell_store.read import events, runs

_FEED_BYTES = 4 * limits.MIB
_STREAM_BYTES = 128 * limits.KIB


class _Chunk(NamedTuple):
    data: bytes
    after: int
    is_last: bool
    has_ended: bool


async def of_run(request: Request) -> Response:
    read, run_id = backend_of(request).read, request.path_params["run"]
    head = read.run(runs.head, run_id)
    start, content = parameters.integer(request, "after", 0), parameters.wants_content(request)
    end = min(start + parameters.integer(request, "limit", head.sequence, least=1), head.sequence)

    async def chunks() -> AsyncIterator[bytes]:
        after = start
        yield b"["
        while after < end:
            page = await read.run_in_thread(events.of_run, run_id, after, end, content)
            yield (b"," if after > start else b"") + b",".join(event.json for event in page)
            after += len(page)
        yield b"]"

    return responses.streamed_json(chunks())


async def feed(request: Request) -> Response:
    read, wanted = backend_of(request).read, _filter(request)
    after, limit = _position(request), parameters.limit(request, 1000)
    page = await read.run_in_thread(events.feed, after, limit, wanted, _FEED_BYTES)
    while not (page.events or page.is_last):
        page = await read.run_in_thread(events.feed, page.next_after, limit, wanted, _FEED_BYTES)
    listed = b",".join(event.json for event in page.events)
    body = b'{"events":[%b],"nextAfter":%d}' % (listed, page.next_after)
    return Response(body, media_type=responses.JSON)


async def run_stream(request: Request) -> Response:
    backend, run_id = backend_of(request), request.path_params["run"]
    head = backend.read.run(runs.head, run_id)
    start = _resume_point(request, parameters.integer(request, "after", 0))
    content = parameters.wants_content(request)
    if head.ended and start >= head.sequence:
        return Response(status_code=204)

    def read(db: Connection, after: int) -> _Chunk:
        now = runs.head(db, run_id)
        page = events.of_run(db, run_id, after, now.sequence, content, _STREAM_BYTES)
        after += len(page)
        data = sse.frames([(event.sequence or 0, event.json) for event in page])
        return _Chunk(data, after, after >= now.sequence, bool(now.ended))

    return sse.EventStream(_follow(request, ("events", head.id), content, read, start))


async def store_stream(request: Request) -> Response:
    backend, wanted = backend_of(request), _filter(request)
    start = _resume_point(request, _position(request))
    backend.read.run(events.check_cursor, start, wanted)

    def read(db: Connection, after: int) -> _Chunk:
        page = events.feed(db, after, 1000, wanted, _STREAM_BYTES)
        data = sse.frames([(event.position, event.json) for event in page.events])
        return _Chunk(data, page.next_after, page.is_last, has_ended=False)

    # To a client that reconnects, `latest` would mean a later position. A number stays the same.
    opening = sse.cursor_frame(start) if _wants_latest(request) else sse.HEARTBEAT
    return sse.EventStream(_follow(request, "store", wanted, read, start), opening)


async def _follow(
    request: Request, topic: Topic, variant: object, read: Callable[..., _Chunk], after: int
) -> AsyncGenerator[bytes]:
    backend, rights = backend_of(request), guards.rights_of(request)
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


def _wants_latest(request: Request) -> bool:
    return request.query_params.get("after", "").strip().lower() == "latest"


def _position(request: Request) -> int:
    if _wants_latest(request):
        return backend_of(request).read.run(last_position)
    return parameters.integer(request, "after", 0)


def _resume_point(request: Request, after: int) -> int:
    last_seen = request.headers.get("last-event-id")
    return parameters.whole_number("Last-Event-ID", last_seen) if last_seen else after


def _filter(request: Request) -> events.Filter:
    query, types = request.query_params, None
    if "types" in query:
        types = frozenset(
            name.strip().lower() for name in ",".join(query.getlist("types")).split(",")
        )
        for unknown in types.difference(events.TYPES):
            raise parameters.invalid("types", unknown, f"a list of {', '.join(events.TYPES)}")
    if query.get("threadId") == "":
        raise parameters.invalid("threadId", "", "a thread's ID")
    return events.Filter(types, query.get("threadId"), parameters.wants_content(request))
