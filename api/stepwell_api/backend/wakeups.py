"""Waking the requests that wait for a commit. One subscription serves them all."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Literal, TypeAlias

from stepwell_api.backend.reader import Reader
from stepwell_store.db import database
from stepwell_store.protocol.bus import WriterLink
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.read import events

Topic: TypeAlias = tuple[Literal["events", "end"], int] | Literal["store"]
"""Any event of one run, the end of one run, or any event at all."""


class Signal:
    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.set = self._event.set

    async def wait(self, seconds: float) -> bool:
        """Whether something may have changed since the last wait."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._event.wait()
        was_set = self._event.is_set()
        self._event.clear()
        return was_set


class Changes:
    def __init__(self, read: Reader, link: WriterLink) -> None:
        self._read = read
        self._link = link
        self._signals: defaultdict[Topic, set[Signal]] = defaultdict(set)
        self.position = 0
        self._is_due = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self.closed = False

    @asynccontextmanager
    async def listening(self, _: object = None) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        stop = self._link.watch(self._committed)
        try:
            yield
        finally:
            stop()

    @contextmanager
    def following(self, topic: Topic) -> Iterator[Signal]:
        """Read the present state inside the block: every later commit sets the signal."""
        if not self._signals:
            self.position = self._read.run(database.last_position)
        signal = Signal()
        self._signals[topic].add(signal)
        try:
            yield signal
        finally:
            self._signals[topic].remove(signal)
            if not self._signals[topic]:
                del self._signals[topic]

    def close(self) -> None:
        """End all waits and streams. Any thread may call it."""
        self.closed = True
        self._committed()

    def _committed(self) -> None:
        if self._signals and self._loop and not self._is_due:
            self._is_due = True
            with suppress(RuntimeError):  # The loop has ended.
                self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        self._is_due = False
        try:
            topics = list(self._signals) if self.closed else self._read.run(self._changed)
        except StepwellError:
            topics = list(self._signals)  # Each will meet the fault itself, and report it.
        for topic in topics:
            for signal in self._signals.get(topic, ()):
                signal.set()

    def _changed(self, db: database.Connection) -> list[Topic]:
        after, self.position = self.position, database.last_position(db)
        if after == self.position:
            return []
        topics: list[Topic] = ["store"]
        if self._signals.keys() != {"store"}:
            for run, has_ended in events.runs_changed(db, after, self.position):
                topics += [("events", run), ("end", run)] if has_ended else [("events", run)]
        return topics
