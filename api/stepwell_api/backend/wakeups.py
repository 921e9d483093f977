"""Waking the requests that a commit concerns. One subscription serves them all."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import TypeAlias

from stepwell_api.backend.reader import Reader
from stepwell_store.db import database
from stepwell_store.protocol.bus import News, WriterLink
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.read import events

_MOST_PASSED = 32
"""How many commits may go by while only runs' ends are followed. That keeps each look short."""


@dataclass(frozen=True, slots=True)
class RunTopic:
    """Any event of one run, or only its end."""

    run: int
    only_end: bool = False


@dataclass(frozen=True, slots=True)
class FeedTopic:
    """Events of one workspace, by its number, or one tenant, and one type. None stands for any."""

    owner: int | str | None
    type: str | None


Topic: TypeAlias = RunTopic | FeedTopic


class Signal:
    def __init__(self) -> None:
        self._event = asyncio.Event()
        self._is_set = False
        self.quiet_through = 0
        """After a wait that was woken: no commit since the wait before concerns it up to here."""

    def set(self, quiet_through: int) -> None:
        if not self._is_set:
            self.quiet_through, self._is_set = quiet_through, True
            self._event.set()

    def interrupt(self) -> None:
        """End the wait, though the store has not changed."""
        self._event.set()

    async def wait(self, seconds: float) -> bool:
        """Whether something may have changed since the last wait."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._event.wait()
        was_set, self._is_set = self._is_set, False
        self._event.clear()
        return was_set


class Changes:
    def __init__(self, read: Reader, link: WriterLink) -> None:
        self._read = read
        self._link = link
        self._signals: defaultdict[Topic, set[Signal]] = defaultdict(set)
        self._followers: Counter[type[Topic]] = Counter()
        self.position = 0
        self._event_followers = self._passed = 0
        self._is_due = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self.closed = False

    @asynccontextmanager
    async def listening(self, _: object = None) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        stop = self._link.watch(self.check)
        try:
            yield
        finally:
            stop()

    @contextmanager
    def following(self, *topics: Topic) -> Iterator[Signal]:
        """Read the present state inside the block: every later commit to these sets the signal."""
        if not self._signals:
            self.position = self._read.run(database.last_position)
        signal = Signal()
        for topic in topics:
            self._signals[topic].add(signal)
            self._count(topic, 1)
        try:
            yield signal
        finally:
            for topic in topics:
                self._count(topic, -1)
                self._signals[topic].remove(signal)
                if not self._signals[topic]:
                    del self._signals[topic]

    def close(self) -> None:
        """End all waits and streams. Any thread may call it."""
        self.closed = True
        self.check()

    def check(self, news: News = "ends") -> None:
        """Look for new commits soon, if they may concern somebody. Any thread may call it."""
        self._passed += 1
        if news == "events" and not self._event_followers and self._passed < _MOST_PASSED:
            return
        if self._signals and self._loop and not self._is_due:
            self._is_due = True
            with suppress(RuntimeError):  # The loop has ended.
                self._loop.call_soon_threadsafe(self._wake)

    def _count(self, topic: Topic, change: int) -> None:
        self._followers[type(topic)] += change
        if not (isinstance(topic, RunTopic) and topic.only_end):
            self._event_followers += change

    def _wake(self) -> None:
        self._is_due, self._passed = False, 0
        before = self.position
        topics: Collection[Topic]
        try:
            topics = list(self._signals) if self.closed else self._read.run(self._changed)
        except StepwellError:
            topics = list(self._signals)  # Each will meet the fault itself, and report it.
        for topic in topics:
            for signal in self._signals.get(topic, ()):
                signal.set(before)

    def _changed(self, db: database.Connection) -> set[Topic]:
        after, self.position = self.position, database.last_position(db)
        topics: set[Topic] = set()
        if after == self.position:
            return topics
        if self._followers[RunTopic]:
            for run, has_ended in events.runs_changed(db, after, self.position):
                topics.add(RunTopic(run))
                if has_ended:
                    topics.add(RunTopic(run, only_end=True))
        if self._followers[FeedTopic]:
            for thread, kind, tenant in events.subjects(db, after, self.position):
                owners = {thread, tenant or None, None}
                topics.update(FeedTopic(owner, k) for owner in owners for k in (kind, None))
        return topics
