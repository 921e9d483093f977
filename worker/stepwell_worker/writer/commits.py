"""The commit loop: drain the write queue, apply it in one transaction, then answer."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from celery import Celery

from stepwell_store.apply.applier import Applier, Commit
from stepwell_store.db.database import DatabaseError
from stepwell_store.protocol.errors import Code
from stepwell_store.protocol.messages import Command, Failure, Request
from stepwell_worker.writer.dispatcher import Dispatcher
from stepwell_worker.writer.errands import Errands
from stepwell_worker.writer.in_place import InPlace
from stepwell_worker.writer.inbox import Inbox
from stepwell_worker.writer.leases import Leases
from stepwell_worker.writer.meter import Meter
from stepwell_worker.writer.registration import Registration
from stepwell_worker.writer.run_spans import RunSpans

log = logging.getLogger("stepwell.writer")

APPLY_WRITES = "stepwell.apply_writes"
_IDLE_SECONDS = 0.25


@dataclass(frozen=True, repr=False)
class _Batch:
    """The task's argument. It has no repr, so that no log or trace is handed users' content."""

    requests: list[Request]
    lapsed: list[str]
    probe: bool


class Commits:
    def __init__(
        self,
        app: Celery,
        applier: Applier,
        inbox: Inbox,
        leases: Leases,
        dispatcher: Dispatcher,
        registration: Registration,
        on_events: Callable[[], None],
        meter: Meter,
        errands: Errands,
        spans: RunSpans,
    ) -> None:
        self._applier = applier
        self._inbox = inbox
        self._leases = leases
        self._dispatcher = dispatcher
        self._registration = registration
        self._on_events = on_events
        self._meter = meter
        self._errands = errands
        self._spans = spans
        self._swept_at = 0.0

        @app.task(name=APPLY_WRITES, shared=False, lazy=False, throws=(DatabaseError,))
        def apply_writes(batch: _Batch) -> Commit:
            return applier.apply(batch.requests, batch.lapsed, probe=batch.probe)

        self._task = InPlace(apply_writes)

    def turn(self) -> None:
        sweeping = self._applier.needs_sweep
        is_busy = sweeping or self._errands or self._spans
        self.commit(self._inbox.take(0 if is_busy else self._time_to_wake()))
        self._spans.emit_some()
        self._errands.do_one()
        if sweeping:
            try:
                self._applier.sweep()
            except DatabaseError as error:
                self._report([], error)

    def drain(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end and (requests := self._inbox.take(0)):
            self.commit(requests)

    def commit(self, requests: list[Request]) -> None:
        batch = _Batch(requests, self._lapsed(), self._registration.problem is not None)
        if not (requests or batch.lapsed or batch.probe or self._time_to_wake() == 0):
            return
        started = time.monotonic()
        try:
            commit = cast("Commit", self._task.apply(batch))
        except DatabaseError as error:
            self._meter.failed_commits.inc()
            self._report(requests, error)
            return
        effects = commit.effects
        self._leases.update(effects.claims)
        self._spans.add(effects.ends)
        if batch.probe:
            self._registration.problem = None
            log.info("store.writable")
        if effects.backlog_changed or effects.claimed_queues:
            self._dispatcher.wake(effects.claimed_queues)
        try:  # Workers go on while the rest is done.
            self._inbox.answer(zip(requests, commit.answers, strict=True), commit.news)
        finally:
            if commit.made_events:
                self._on_events()
            self._meter.record(requests, batch.lapsed, commit, started)

    def _time_to_wake(self) -> float:
        return min(self._applier.seconds_until_due(), _IDLE_SECONDS)

    def _lapsed(self) -> list[str]:
        if time.monotonic() - self._swept_at < 0.1:
            return []
        self._swept_at = time.monotonic()
        return self._leases.lapsed()

    def _report(self, requests: list[Request], error: Exception) -> None:
        """Workers get no receipt, and send again. A caller of the API is told at once."""
        problem = f"The database cannot be written ({error}). Check its disk, and free space on it"
        if problem != self._registration.problem:
            log.error("store.unwritable", extra={"fields": {"error": error}})
        self._registration.problem = problem
        refusal = Failure(Code.STORE_UNAVAILABLE, f"{problem}.")
        self._inbox.answer((one, refusal) for one in requests if isinstance(one.body, Command))
        time.sleep(_IDLE_SECONDS)
