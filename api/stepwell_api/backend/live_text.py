"""Giving live text to the streams that ask for it, each delta in its place among the events."""

import asyncio
import logging
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from stepwell_api.backend.wakeups import Signal
from stepwell_store.protocol import codec, deltas, limits
from stepwell_store.protocol.bus import Listener, WriterLink
from stepwell_store.protocol.deltas import DELTA_CHARACTERS, Attempt, Delta
from stepwell_store.protocol.events import EventType
from stepwell_store.read.cursors import Cursor

log = logging.getLogger("stepwell.api")

_CATCH_UP_SECONDS = 0.5
_UNREAD_BYTES = 16 * limits.MIB
# What may wait for one reader, and for all. Each has room for one delta, whatever the others hold.
_READER_CHARACTERS = 1 << 20
_ALL_CHARACTERS = 1 << 23
_DELTA_OVERHEAD = 64
_LAST = sys.maxsize


class Ending(NamedTuple):
    """An event after which no delta may come, of `attempt` or of any before it."""

    sequence: int
    attempt: Attempt


def ending_of(encoded_event: bytes) -> Ending | None:
    event = codec.loads(encoded_event)
    match event["type"]:
        case EventType.RUN_COMPLETED | EventType.RUN_FAILED | EventType.RUN_CANCELLED:
            return Ending(event["sequence"], Attempt(_LAST, _LAST))
        case (
            EventType.MODEL_RESPONSE
            | EventType.COMPACTED
            | EventType.TOOL_RESULT
            | EventType.STEP_RETRIED
            | EventType.APPROVAL_REQUESTED
        ):
            payload = event["payload"]
            step = int(payload["stepId"].rpartition(":")[2])
            return Ending(event["sequence"], Attempt(step, payload.get("attempt", _LAST)))
    return None


class LiveText:
    """One subscription serves all streams. It is made for the first that asks."""

    def __init__(self, link: WriterLink) -> None:
        self.characters = 0
        """What waits for all readers."""
        self._link = link
        self._listener: Listener | None = None
        self._is_started = False
        self._followers: dict[str, set[Follower]] = {}
        self._lock = threading.Lock()
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._next_round: asyncio.Event | None = None
        self._rounds: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """After this, a stream that follows a run misses none of its text to come."""
        if self._listener is None:
            self._loop = asyncio.get_running_loop()
            self._listener = self._link.listen(self._receive)
        if not self._is_started:
            await self.catch_up()
            self._is_started = True

    def close(self) -> None:
        if self._listener:
            self._listener.close()

    @contextmanager
    def following(self, run_id: str, cursor: Cursor, signal: Signal) -> Iterator["Follower"]:
        follower = Follower(self, cursor, signal)
        followers = self._followers.setdefault(run_id, set())
        followers.add(follower)
        try:
            yield follower
        finally:
            follower.clear()
            followers.remove(follower)
            if not followers:
                del self._followers[run_id]

    async def catch_up(self) -> None:
        """Deliver all that has been sent so far, unless the bus is slow. Callers share the work."""
        if self._listener and not self._link.problem():
            done = self._next_round = self._next_round or asyncio.Event()
            if self._rounds is None or self._rounds.done():
                self._rounds = asyncio.create_task(self._make_rounds(self._listener))
            with suppress(TimeoutError):
                async with asyncio.timeout(_CATCH_UP_SECONDS):
                    await done.wait()
        self._deliver()

    async def _make_rounds(self, listener: Listener) -> None:
        while done := self._next_round:
            self._next_round = None
            await asyncio.to_thread(listener.catch_up)
            done.set()

    def _receive(self, frame: bytes) -> None:
        with self._lock:
            if not self._followers or self._unread_bytes >= _UNREAD_BYTES:
                return
            self._unread.append(frame)
            self._unread_bytes += len(frame)
            if len(self._unread) == 1:
                with suppress(RuntimeError):  # The loop has ended.
                    self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        with self._lock:
            frames, self._unread, self._unread_bytes = self._unread, [], 0
        for frame in frames:
            try:
                for delta in deltas.decode(frame, self._followers):
                    for follower in self._followers[delta.run_id]:
                        follower.offer(delta)
            except (ValueError, TypeError) as error:
                log.warning("delta.undecodable", extra={"fields": {"error": error}})


class Follower:
    """The deltas that wait for one stream.

    They travel apart from events, so either may be ahead. The run's cursor, read together with
    the events, says whose turn it is.
    """

    def __init__(self, source: LiveText, cursor: Cursor, signal: Signal) -> None:
        self._source = source
        self._cursor = cursor
        self._joined_at = cursor.sequence
        self._signal = signal
        self._waiting: dict[Attempt, deque[Delta]] = {}
        self._characters = 0

    def offer(self, delta: Delta) -> None:
        """It is dropped if its attempt is over, or if the reader is too far behind."""
        if delta.attempt < self._cursor.attempt or self._is_full():
            return
        queue = self._waiting.setdefault(delta.attempt, deque())
        if queue and _continues(last := queue[-1], delta):
            queue[-1] = last._replace(text=last.text + delta.text)
            self._count(len(delta.text))
        else:
            queue.append(delta)
            self._count(len(delta.text) + _DELTA_OVERHEAD)
        if self._is_executing(delta.attempt):
            self._signal.interrupt()
        else:  # The commit that began it has not been read yet.
            self._signal.set(0)

    async def move_to(self, cursor: Cursor) -> None:
        """Call it before sending the events that were read with `cursor`."""
        before = self._cursor
        if cursor.sequence > before.sequence and (
            cursor.attempt != before.attempt or not cursor.is_executing
        ):
            await self._source.catch_up()  # A worker sends an attempt's text before its outcome.
        self._cursor = cursor

    def take_before(self, ending: Ending) -> Delta | None:
        """The next delta that has to precede that event."""
        if self._waiting and ending.sequence > self._joined_at:
            first = min(self._waiting)
            if first <= min(ending.attempt, self._cursor.attempt) and not self._is_executing(first):
                return self._take(first)
        return None

    def take_current(self) -> Delta | None:
        """The next delta for a stream that has sent all events. It is woken again for more."""
        attempt = self._cursor.attempt
        while self._waiting and (first := min(self._waiting)) < attempt:
            self._take(first)
        if not (self._cursor.is_executing and attempt in self._waiting):
            return None
        if len(self._waiting[attempt]) > 1:
            self._signal.interrupt()
        return self._take(attempt)

    def clear(self) -> None:
        self._waiting.clear()
        self._count(-self._characters)

    def _is_executing(self, attempt: Attempt) -> bool:
        return self._cursor.is_executing and attempt == self._cursor.attempt

    def _is_full(self) -> bool:
        is_crowded = self._source.characters >= _ALL_CHARACTERS
        return self._characters >= (DELTA_CHARACTERS if is_crowded else _READER_CHARACTERS)

    def _take(self, attempt: Attempt) -> Delta:
        delta = self._waiting[attempt].popleft()
        if not self._waiting[attempt]:
            del self._waiting[attempt]
        self._count(-len(delta.text) - _DELTA_OVERHEAD)
        return delta

    def _count(self, characters: int) -> None:
        self._characters += characters
        self._source.characters += characters


def _continues(last: Delta, delta: Delta) -> bool:
    size = len(last.text)
    return last.offset + size == delta.offset and size + len(delta.text) <= DELTA_CHARACTERS
