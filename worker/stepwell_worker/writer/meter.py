"""Counting what has been committed, and logging the runs that failed."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from stepwell_store.apply.applier import Commit
from stepwell_store.db.database import Connection, DatabaseError
from stepwell_store.db.documents import UNREADABLE
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import (
    Claim,
    Fail,
    Grant,
    Receipt,
    Request,
    TryAgain,
    WriteEvent,
    step_id,
)
from stepwell_store.protocol.metrics import Tallies
from stepwell_store.read import load, runs

log = logging.getLogger("stepwell.writer")


@dataclass(slots=True)
class _Attempt:
    """Where a live claim is. An event for any other step is a copy, and counts nothing."""

    run_id: str
    step: int
    since: float | None
    """Unknown if it began before this writer did."""


class Meter:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._attempts = {
            token: _Attempt(run_id, step, None) for token, run_id, step in load.claimed_steps(db)
        }
        self.tallies = Tallies()

    def record(
        self, requests: Sequence[Request], lapsed: Sequence[str], commit: Commit, started: float
    ) -> None:
        now = time.monotonic()
        if requests:
            self.tallies.commit_seconds.add(now - started)
            self.tallies.batch_size.add(len(requests))
        for request, answer in zip(requests, commit.answers, strict=True):
            body = request.body
            if isinstance(body, WriteEvent) and isinstance(answer, Receipt):
                self._event(body, now)
            elif isinstance(body, Claim) and isinstance(answer, Grant):
                self._attempts.setdefault(body.token, _Attempt(answer.run_id, answer.step, now))
        for token, is_live in commit.effects.claims.items():
            if not is_live and (attempt := self._attempts.pop(token, None)) and token in lapsed:
                self._lapse(attempt)

    def _event(self, event: WriteEvent, now: float) -> None:
        attempt, then = self._attempts.get(event.token), event.then
        if attempt is None or event.step_id != step_id(attempt.run_id, attempt.step):
            return
        if event.outcome:
            outcome = "failed" if event.outcome.error else "succeeded"
        elif isinstance(then, TryAgain | Fail):
            outcome = "failed" if isinstance(then, Fail) else "retried"
        else:
            return
        self.tallies.steps[outcome] += 1
        if attempt.since is not None:
            self.tallies.step_seconds.add(now - attempt.since)
        attempt.step, attempt.since = attempt.step + 1, now
        if isinstance(then, Fail):
            self._log_if_failed(attempt.run_id)

    def _lapse(self, attempt: _Attempt) -> None:
        self.tallies.lapsed_leases += 1
        if self._log_if_failed(attempt.run_id):
            self.tallies.steps["failed"] += 1

    def _log_if_failed(self, run_id: str) -> bool:
        with suppress(StepwellError, DatabaseError, *UNREADABLE):  # It may be deleted, or damaged.
            if error := runs.get(self._db, run_id)["error"]:
                fields = {"run": run_id, "step": error["stepId"], "code": error["code"]}
                log.warning("run.failed", extra={"fields": fields | {"error": error["message"]}})
                return True
        return False
