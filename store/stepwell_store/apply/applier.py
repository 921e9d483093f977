"""Applying a batch of requests: one transaction, and one savepoint a request."""

import logging
import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import apsw

from stepwell_store.apply import claims, control, removal, steps, submissions, sweeping
from stepwell_store.apply.batch import Batch, Effects, Policy
from stepwell_store.apply.timekeeper import Timekeeper
from stepwell_store.db.database import Connection, insert, one, savepoint, scalar, transaction
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import (
    Answer,
    Cancel,
    Claim,
    Command,
    CreateThread,
    DeleteRun,
    DeleteThread,
    Failure,
    Prune,
    Receipt,
    Request,
    Resume,
    Submit,
    WriteEvent,
)
from stepwell_store.read import backlog, runs

log = logging.getLogger("stepwell.writer")

_REMEMBERED_TOKENS = 20_000
_REQUEST_FAULTS = (apsw.ConstraintError, apsw.TooBigError, apsw.MismatchError)


@dataclass(frozen=True, repr=False)
class Commit:
    answers: list[Answer | None]
    """One for each request, or None where its deadline had passed."""
    made_events: bool
    effects: Effects


class Applier:
    def __init__(self, db: Connection, policy: Policy) -> None:
        self._db = db
        self._policy = policy
        self._tokens: OrderedDict[str, None] = OrderedDict()
        self._time = Timekeeper(db)
        self._forget_at = 0
        self._next_wake = backlog.next_wake(db)
        self.needs_sweep = sweeping.is_due(db)

    def apply(
        self, requests: Sequence[Request], lapsed: Sequence[str] = (), *, probe: bool = False
    ) -> Commit:
        """Raises `DatabaseError`, with nothing applied, if the disk fails.

        A `probe` writes even if nothing else does, to learn whether the disk works again.
        """
        unreadable: list[claims.UnreadableRun] = []
        while True:
            try:
                return self._commit(requests, lapsed, probe, unreadable)
            except claims.UnreadableRun as found:
                unreadable.append(found)

    def _commit(
        self,
        requests: Sequence[Request],
        lapsed: Sequence[str],
        probe: bool,
        unreadable: list[claims.UnreadableRun],
    ) -> Commit:
        db, effects = self._db, Effects()
        with transaction(db, write=True):
            start, time = one(db, "SELECT position, clock FROM store")
            batch = Batch(db, self._policy, start, time, self._time.steady(), effects)
            has_jumped = self._time.has_jumped()
            if has_jumped:  # A deadline that has just passed may be ahead again in a moment.
                self._forget_at = batch.steady + 60 * clock.SECOND
            self._keep_house(batch, lapsed)
            for each in unreadable:
                claims.fail_unreadable(batch, each)
            answers = [self._isolated(batch, request, effects) for request in requests]
            batch.tick()
            skew = self._time.steady() - batch.now
            is_saved = probe or has_jumped or batch.now < time or batch.position != start
            if is_saved:
                sql = "UPDATE store SET position = ?, clock = ?, skew = ?"
                db.execute(sql, (batch.position, batch.now, skew))
            next_wake = backlog.next_wake(db) if effects.backlog_changed else self._next_wake
        self._next_wake = next_wake
        if is_saved:
            self._time.saved(skew)
        self.needs_sweep |= effects.needs_sweep
        return Commit(answers, batch.position != start, effects)

    def seconds_until_due(self) -> float:
        """Until there is something to commit though no request has come."""
        if self._time.has_jumped():
            return 0
        if self._next_wake is None:
            return math.inf
        return max(self._next_wake - self._time.steady(), 0) / clock.SECOND

    def sweep(self) -> None:
        """Free a slice of what has been deleted."""
        self.needs_sweep = sweeping.sweep(self._db)

    def _keep_house(self, batch: Batch, lapsed: Sequence[str]) -> None:
        batch.tick()
        for token in lapsed:
            if run := claims.lapse(batch, token):
                log.warning("lease.lapsed", extra={"fields": {"step": run.step_id}})
        if self._next_wake is not None and self._next_wake <= batch.steady:
            claims.wake(batch)
        if batch.steady >= self._forget_at:
            self._forget_at = batch.steady + 10 * clock.SECOND
            batch.db.execute("DELETE FROM commands WHERE deadline < ?", (clock.now(),))

    def _isolated(self, batch: Batch, request: Request, effects: Effects) -> Answer | None:
        body = request.body
        is_command = isinstance(body, Command)
        if is_command:
            if request.deadline is None or request.deadline < clock.now():
                return None
            if kept := scalar(batch.db, "SELECT outcome FROM commands WHERE id = ?", request.id):
                outcome = codec.loads(kept)
                return Failure(**outcome) if outcome["kind"] == "failure" else Receipt(**outcome)
        batch.tick()
        position, batch.effects = batch.position, Effects()
        try:
            with savepoint(batch.db):
                answer = self._apply_one(batch, request)
            effects.add(batch.effects)
        except Exception as error:
            batch.position = position
            answer = _refusal(error)
        if is_command:
            kept = codec.dumps(answer).decode()
            insert(batch.db, "commands", id=request.id, deadline=request.deadline, outcome=kept)
        return answer

    def _apply_one(self, batch: Batch, request: Request) -> Answer:
        body = request.body
        if isinstance(body, WriteEvent):
            self._seen(body.token)
            return steps.apply(batch, body)
        if isinstance(body, Claim):
            return claims.claim(batch, body, self._seen(body.token))
        if isinstance(body, Command):
            return Receipt(_command(batch, body))
        raise StepwellError(
            Code.REQUEST_INVALID, f"{body.kind} does not belong on the write queue."
        )

    def _seen(self, token: str) -> bool:
        """A late copy of a claim must not take a run that nobody waits for.

        Memory is enough: a copy that slips past it, after a restart, delays one run by a lease.
        """
        if token in self._tokens:
            return True
        self._tokens[token] = None
        if len(self._tokens) > _REMEMBERED_TOKENS:
            self._tokens.popitem(last=False)
        return False


def _command(batch: Batch, command: Command) -> Json:
    match command:
        case Submit():
            return [submissions.submit(batch, submission) for submission in command.runs]
        case CreateThread():
            return submissions.create_thread(batch, command)
        case Cancel():
            control.cancel(batch, command.run_id)
            return runs.get(batch.db, command.run_id)
        case Resume():
            control.resume(batch, command.run_id)
            return runs.get(batch.db, command.run_id)
        case Prune():
            return removal.prune(batch, command.workspaces, command.idle_since)
        case DeleteThread():
            removal.delete_thread(batch, command.thread_id)
        case DeleteRun():
            removal.delete_run(batch, command.run_id)
    return None


def _refusal(error: Exception) -> Failure:
    """The answer to a request that broke a rule. A fault of the disk is raised again instead."""
    if isinstance(error, StepwellError):
        return Failure.of(error)
    if isinstance(error, apsw.Error) and not isinstance(error, _REQUEST_FAULTS):
        raise error
    log.error("request.unusable", exc_info=error)
    reason = f"The writer could not apply this ({type(error).__name__}); see its log."
    return Failure(Code.REQUEST_INVALID, reason)
