"""Noticing that work has stopped though the writer is up, and saying why."""

import logging
import time
from collections.abc import Callable, Sequence

from stepwell_store.db.database import Connection
from stepwell_store.protocol.bus import Roster
from stepwell_store.read import backlog
from stepwell_worker.process.loops import Loop

log = logging.getLogger("stepwell.writer")

STALL_SECONDS = 15.0
_RECOVERY_SECONDS = 6
"""Twice the longest pause before a worker sends a request again."""
_UNSERVED_SECONDS = 5
"""Long enough for workers to announce themselves to a Redis that has just come back."""
_REPEAT_SECONDS = 60


class _Stopwatch:
    """Counts only time that this process was running in: a freeze of the whole is no stall."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._read_at = clock()
        self._seconds = 0.0

    def read(self) -> float:
        before, self._read_at = self._read_at, self._clock()
        self._seconds += min(self._read_at - before, 2)
        return self._seconds


class QueueWatch:
    """Finds queues that no worker takes, and runs that a free worker does not start."""

    def __init__(
        self, db: Connection, roster: Roster, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._db = db
        self._roster = roster
        self._time = _Stopwatch(clock)
        self._looked_at = 0.0
        self._warn_at: dict[str, float] = {}
        self._passed_over: dict[backlog.Front, float] = {}
        self.stall: str | None = None

    def look(self) -> None:
        # If the bus fails below, every wait starts again.
        warn_at, passed_over = self._warn_at, self._passed_over
        self._warn_at, self._passed_over = {}, {}
        fronts = backlog.fronts(self._db)
        workers = self._roster.workers()  # Also when idle: asking is what clears out dead ones.
        before = self._looked_at
        now = self._looked_at = self._time.read()
        stall = None
        for front in fronts:
            serving = [worker for worker in workers if front.queue in worker.queues]
            if not serving:
                self._warn(front.queue, warn_at.get(front.queue, now + _UNSERVED_SECONDS), now)
                continue
            free = next((worker for worker in serving if worker.free_slots), None)
            waited = passed_over.get(front, 0) + (now - before if free else 0)
            self._passed_over[front] = waited
            if waited >= STALL_SECONDS:
                worker = free or serving[0]
                stall = (
                    f"The run {front.run_id} is ready on the queue {front.queue!r} and does not "
                    f"start, though the worker {worker.pid} on {worker.host} has a free slot. "
                    "Read that worker's log and the writer's, and restart the one at fault"
                )
        self.stall = stall

    def _warn(self, queue: str, due: float, now: float) -> None:
        self._warn_at[queue] = due if due > now else now + _REPEAT_SECONDS
        if due <= now:
            advice = f"Runs are waiting. Start a worker with --queues {queue}"
            log.warning("queue.unserved", extra={"fields": {"queue": queue, "advice": advice}})


class _LoopWatch:
    def __init__(self, loop: Loop, now: float) -> None:
        self.loop = loop
        self._turns, self._failures = loop.turns, loop.failures
        self._turned_at = now
        self._failing_since: float | None = None
        self._failed_at = now

    def stall(self, now: float) -> str | None:
        loop = self.loop
        if loop.turns != self._turns:
            self._turns, self._turned_at = loop.turns, now
        if loop.failures != self._failures:
            self._failures, self._failed_at = loop.failures, now
            self._failing_since = now if self._failing_since is None else self._failing_since
        elif now - self._failed_at > _RECOVERY_SECONDS:  # An idle turn in between mends nothing.
            self._failing_since = None
        if now - self._turned_at >= STALL_SECONDS:
            return f"The writer's {loop.name} loop is stuck in {loop.place()}. Restart the writer"
        if self._failing_since is not None and now - self._failing_since >= STALL_SECONDS:
            return f"The writer's {loop.name} loop keeps failing ({loop.error}). See its log"
        return None


class Watchdog:
    """Asked several times a second. It reads only memory, so that it cannot get stuck itself."""

    def __init__(self, queues: QueueWatch, clock: Callable[[], float] = time.monotonic) -> None:
        self._queues = queues
        self._time = _Stopwatch(clock)
        self._loops: list[_LoopWatch] = []
        self._logged_at: float | None = None

    def watch(self, loops: Sequence[Loop]) -> None:
        self._loops = [_LoopWatch(loop, self._time.read()) for loop in loops]

    def forget(self) -> None:
        """What the loops have met so far counts for nothing."""
        self.watch([each.loop for each in self._loops])

    def stall(self) -> str | None:
        now = self._time.read()
        found = [*(loop.stall(now) for loop in self._loops), self._queues.stall]
        stall = next(filter(None, found), None)
        if stall and (self._logged_at is None or now - self._logged_at >= _REPEAT_SECONDS):
            self._logged_at = now
            log.error("writer.stalled", extra={"fields": {"reason": stall}})
        elif not stall and self._logged_at is not None:
            self._logged_at = None
            log.info("writer.recovered")
        return stall
