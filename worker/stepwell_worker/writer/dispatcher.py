"""Keeping a bounded window of `run_steps` tasks on each Celery queue.

A task stands for one ready run, but not for a particular one: its claim takes whichever run is then
at the front of the queue. So the broker needs no priorities, a task that is lost is made up for by
counting, and one that is repeated finds the next run or nothing.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterable
from typing import Protocol

from stepwell_store.db.database import Connection
from stepwell_store.read import backlog

WINDOW = 64
_RECOUNT_SECONDS = 0.5


class Queues(Protocol):
    def publish(self, queue: str) -> None: ...

    def depth(self, queue: str) -> int: ...

    def close(self) -> None: ...


class Dispatcher:
    def __init__(self, db: Connection, queues: Queues) -> None:
        self._db = db
        self._queues = queues
        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._outstanding: Counter[str] = Counter()
        self._counted_at: dict[str, float] = {}
        self._woken.set()

    def wake(self, claimed_queues: Iterable[str] = ()) -> None:
        with self._lock:
            for queue in claimed_queues:
                if self._outstanding[queue] > 0:
                    self._outstanding[queue] -= 1
        self._woken.set()

    def turn(self) -> None:
        self._woken.wait(_RECOUNT_SECONDS)
        self._woken.clear()
        # Read before the backlog: a claim in between then sends too few, and wakes us again.
        with self._lock:
            outstanding = self._outstanding.copy()
        for queue, ready in backlog.ready(self._db, WINDOW).items():
            # The count drifts by the tasks between broker and claim; a full window must not.
            is_stale = time.monotonic() - self._counted_at.get(queue, -1e9) >= _RECOUNT_SECONDS
            if is_stale or ready == WINDOW:
                outstanding[queue] = self._recount(queue)
            for _ in range(ready - outstanding[queue]):
                with self._lock:
                    self._outstanding[queue] += 1
                self._queues.publish(queue)

    def _recount(self, queue: str) -> int:
        depth = self._queues.depth(queue)
        with self._lock:
            self._outstanding[queue] = depth
        self._counted_at[queue] = time.monotonic()
        return depth
