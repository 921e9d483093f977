"""Warning of runs that wait on a queue which no worker takes."""

import logging
import time
from collections.abc import Callable

from stepwell_store.bus import Bus
from stepwell_store.database import Connection
from stepwell_store.read import backlog

log = logging.getLogger("stepwell.writer")

_PATIENCE_SECONDS = 5
"""Long enough for workers to announce themselves to a Redis that has just come back."""
_REPEAT_SECONDS = 60


class UnservedQueues:
    def __init__(
        self, db: Connection, bus: Bus, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._db = db
        self._bus = bus
        self._clock = clock
        self._due: dict[str, float] = {}

    def look(self) -> None:
        due, self._due = self._due, {}  # If the bus fails below, the wait starts again.
        waiting = set(backlog.ready(self._db, 1))
        if waiting:
            waiting -= {queue for worker in self._bus.workers() for queue in worker.queues}
        now = self._clock()
        for queue in waiting:
            self._due[queue] = due.get(queue, now + _PATIENCE_SECONDS)
            if self._due[queue] <= now:
                self._due[queue] = now + _REPEAT_SECONDS
                advice = f"Runs are waiting. Start a worker with --queues {queue}"
                log.warning("queue.unserved", extra={"fields": {"queue": queue, "advice": advice}})
