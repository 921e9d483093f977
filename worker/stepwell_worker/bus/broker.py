"""Where Celery's tasks wait when there is no Redis.

kombu's own `memory://` polls, and shares its queues with every app in the process. This one has
queues of its own and wakes its consumer when a task is published.
"""

import threading
from collections import defaultdict, deque
from typing import Protocol, TypeAlias

from stepwell_store.protocol.codec import JsonObject

Task: TypeAlias = tuple[str, JsonObject]
"""A queue's name, and kombu's message."""


class BrokerClosed(Exception):
    pass


class Broker(Protocol):
    def put(self, queue: str, message: JsonObject) -> None: ...

    def take(self, queues: list[str], timeout: float | None) -> Task | None:
        """From each of the queues in turn. Raises `BrokerClosed`."""

    def depth(self, queue: str) -> int: ...

    def close(self) -> None: ...


class MemoryBroker:
    def __init__(self) -> None:
        self._queues: defaultdict[str, deque[JsonObject]] = defaultdict(deque)
        self._changed = threading.Condition()
        self._is_closed = False
        self._turn = 0

    def put(self, queue: str, message: JsonObject) -> None:
        with self._changed:
            self._queues[queue].append(message)
            self._changed.notify_all()

    def take(self, queues: list[str], timeout: float | None) -> Task | None:
        def waiting() -> list[str]:
            return [queue for queue in queues if self._queues[queue]]

        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or waiting(), timeout)
            if self._is_closed:
                raise BrokerClosed
            if not (found := waiting()):
                return None
            self._turn += 1
            queue = found[self._turn % len(found)]
            return queue, self._queues[queue].popleft()

    def depth(self, queue: str) -> int:
        return len(self._queues[queue])

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
