"""The bus inside one process."""

import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import get_args

from stepwell_store.protocol.bus import InboxName, News, Presence, Stop, Worker, whole_workers

_PRESENCE_SECONDS = 20


class _Mailbox:
    def __init__(self, bus: "LocalBus", address: str) -> None:
        self._bus = bus
        self._address = address
        self._replies: SimpleQueue[bytes] = SimpleQueue()
        bus.mailboxes[address] = self._replies.put

    def receive(self, timeout: float) -> bytes | None:
        try:
            return self._replies.get(timeout=timeout)
        except Empty:
            return None

    def close(self) -> None:
        self._bus.mailboxes.pop(self._address, None)
        self._replies.put(b"")


class _Listener:
    def __init__(self, bus: "LocalBus", receive: Callable[[bytes], None]) -> None:
        self._bus = bus
        bus.listeners[self] = receive

    def catch_up(self) -> None:
        """A frame is received as it is published."""

    def close(self) -> None:
        self._bus.listeners.pop(self, None)


class LocalRoster:
    def __init__(self) -> None:
        self._workers: dict[tuple[Worker, int], Worker] = {}
        self._store_id: str | None = None
        self._writer: Presence | None = None
        self._registered_at = 0.0
        self._metrics: bytes | None = None

    def register(self, presence: Presence, has_served: bool = False) -> Presence:
        self._store_id = self._store_id or presence.store_id
        if self._store_id != presence.store_id:
            return Presence(self._store_id, "")
        if self._writer is None or self._writer.instance == presence.instance:
            self._writer, self._registered_at = presence, time.monotonic()
        return self._writer

    def withdraw(self, presence: Presence) -> None:
        if self._writer and self._writer.instance == presence.instance:
            self._writer = None

    def writer(self) -> Presence | None:
        return self._writer if time.monotonic() - self._registered_at < _PRESENCE_SECONDS else None

    def store_id(self) -> str | None:
        return self._store_id

    def epoch(self, store_id: str) -> int:
        """This bus ends with its one writer, so nothing can take that one's place."""
        return 0

    def heartbeat(self, worker: Worker, is_present: bool) -> None:
        if is_present:
            self._workers[worker, worker.process] = worker
        else:
            self._workers.pop((worker, worker.process), None)

    def workers(self) -> list[Worker]:
        return whole_workers(self._workers.copy().values())

    def report(self, metrics: bytes) -> None:
        self._metrics = metrics

    def reported(self) -> bytes | None:
        return self._metrics


class LocalBus:
    def __init__(self) -> None:
        self._inboxes: dict[InboxName, SimpleQueue[bytes]] = {
            n: SimpleQueue() for n in get_args(InboxName)
        }
        self.mailboxes: dict[str, Callable[[bytes], None]] = {}
        """For each address, what takes its replies. None of them blocks."""
        self.listeners: dict[_Listener, Callable[[bytes], None]] = {}
        self._watchers: list[Callable[[News], None]] = []
        self.roster = LocalRoster()

    def send(self, inbox: InboxName, frame: bytes) -> None:
        self._inboxes[inbox].put(frame)

    def receive(self, inbox: InboxName, count: int, size: int, timeout: float) -> list[bytes]:
        queue, taken = self._inboxes[inbox], []
        with suppress(Empty):
            taken.append(queue.get(timeout=timeout))
            while len(taken) < count and (size := size - len(taken[-1])) > 0:
                taken.append(queue.get_nowait())
        return taken

    def reply(self, replies: dict[str, bytes], news: News | None = None) -> None:
        for address, data in replies.items():
            if deliver := self.mailboxes.get(address):
                deliver(data)
        if news:
            for wake in tuple(self._watchers):
                wake(news)

    def mailbox(self, address: str) -> _Mailbox:
        return _Mailbox(self, address)

    def watch(self, wake: Callable[[News], None]) -> Stop:
        self._watchers.append(wake)
        return lambda: self._watchers.remove(wake)

    def publish(self, frame: bytes) -> None:
        for receive in self.listeners.copy().values():
            receive(frame)

    def listen(self, receive: Callable[[bytes], None]) -> _Listener:
        return _Listener(self, receive)

    def close(self) -> None:
        """It holds nothing outside this process."""
