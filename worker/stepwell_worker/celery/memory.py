"""Celery's broker when embedded.

kombu's own `memory://` polls, and shares its queues with every app in the process. This one has
queues of its own and wakes its consumer when a task is published.
"""

import threading
from collections import defaultdict, deque
from typing import Any

from celery.exceptions import WorkerShutdown
from kombu.transport import virtual


class MemoryBroker:
    def __init__(self) -> None:
        self.queues: defaultdict[str, deque[Any]] = defaultdict(deque)
        self.changed = threading.Condition()
        self.closed = False

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.changed.notify_all()


class _Channel(virtual.Channel):
    do_restore = False

    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        self._broker: MemoryBroker = connection.broker

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        with self._broker.changed:
            self._broker.queues[queue].append(message)
            self._broker.changed.notify()

    def _size(self, queue: str) -> int:
        return len(self._broker.queues[queue])


class MemoryTransport(virtual.Transport):
    Channel = _Channel
    driver_type = driver_name = "memory"

    def __init__(self, client: Any, **options: Any) -> None:
        self.broker: MemoryBroker = client.transport_options["broker"]
        self._turn = 0
        super().__init__(client, **options)

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        broker = self.broker
        with broker.changed:
            broker.changed.wait_for(lambda: broker.closed or self._waiting(), timeout)
            if broker.closed:
                raise WorkerShutdown(0)
            if not (waiting := self._waiting()):
                raise TimeoutError
            self._turn += 1
            queue = waiting[self._turn % len(waiting)]
            message = broker.queues[queue].popleft()
        self._deliver(message, queue)

    def _waiting(self) -> list[str]:
        return [queue for queue in self._callbacks or () if self.broker.queues[queue]]
