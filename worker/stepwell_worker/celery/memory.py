"""Celery's broker when embedded.

kombu's own `memory://` polls, and shares its queues with every app in the process. This one has
queues of its own and wakes its consumer when a task is published.
"""

import threading
from collections import defaultdict, deque
from typing import Any

from celery.exceptions import WorkerShutdown

from stepwell_worker.celery import internals


class MemoryBroker:
    def __init__(self) -> None:
        self.queues: defaultdict[str, deque[Any]] = defaultdict(deque)
        self.changed = threading.Condition()
        self.closed = False

    def put(self, queue: str, message: Any) -> None:
        with self.changed:
            self.queues[queue].append(message)
            self.changed.notify()

    def depth(self, queue: str) -> int:
        return len(self.queues[queue])

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.changed.notify_all()


class MemoryTransport(internals.Transport):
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
        self.deliver(queue, message)

    def _waiting(self) -> list[str]:
        return [queue for queue in self.consumed_queues() if self.broker.queues[queue]]
