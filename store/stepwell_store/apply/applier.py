"""Applying a batch of requests in one transaction.

Claims and write events are decided in memory and written together. If that fails, the transaction
is rolled back and done again with a savepoint for each request, which finds the one at fault.
"""

import logging
import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar

from stepwell_store.apply import (
    approvals,
    checkpoints,
    claims,
    control,
    gates,
    packing,
    removal,
    retention,
    schedules,
    signals,
    steps,
    submissions,
    tenants,
    uploads,
)
from stepwell_store.apply.batch import Batch, Effects, Policy, is_of_a_request
from stepwell_store.apply.cache import RunCache
from stepwell_store.apply.sweeping import Sweeper
from stepwell_store.apply.timekeeper import Timekeeper
from stepwell_store.db.database import Connection, insert, one, scalar, transaction
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.bus import News
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import (
    Answer,
    Cancel,
    Claim,
    Command,
    CreateThread,
    Decide,
    DeleteRun,
    DeleteSchedule,
    DeleteTenant,
    DeleteThread,
    Failure,
    Limits,
    Prune,
    PutSchedule,
    Receipt,
    ReleaseUpload,
    Request,
    Resume,
    Signal,
    Started,
    Submit,
    WriteEvent,
)
from stepwell_store.read import backlog, runs

log = logging.getLogger("stepwell.writer")

Result = TypeVar("Result")

_REMEMBERED_TOKENS = 20_000
_TIMERS = (schedules, retention, tenants)
"""Each has `next_due`, on the steady clock, and `run_due`, which does a slice of its work. They are
asked again after that, when the date is set, and when a batch says that `timers_changed`."""


@dataclass(frozen=True, repr=False)
class Commit:
    answers: list[Answer | None]
    """One for each request, or None where its deadline had passed."""
    made_events: bool
    effects: Effects

    @property
    def news(self) -> News | None:
        return "ends" if self.effects.ended_runs else "events" if self.made_events else None


class Applier:
    def __init__(self, db: Connection, policy: Policy) -> None:
        self._db = db
        self._policy = policy
        self._tokens: OrderedDict[str, None] = OrderedDict()
        self._new_tokens: dict[str, None] = {}
        """Those of the open transaction, which count as seen only if it commits."""
        self._live_tokens = set(backlog.live_claims(db))
        self._runs = RunCache()
        self._stored: tuple[int, int] | None = None
        """The last position and date on disk, if they are known."""
        self._time = Timekeeper(db)
        self._forget_at = 0
        self._next_wake = backlog.next_wake(db)
        self._timers_due = self._ask_timers()
        cap = policy.max_running or 0
        if scalar(db, "SELECT max_running FROM store") != cap:
            db.execute("UPDATE store SET max_running = ?", (cap,))
        self._sweeper = Sweeper(db)
        self._uploading = uploads.claims(db)
        """The claims that may have uploads."""

    def apply(
        self, requests: Sequence[Request], lapsed: Sequence[str] = (), *, probe: bool = False
    ) -> Commit:
        """Raises `DatabaseError`, with nothing applied, if the disk fails.

        A `probe` writes even if nothing else does, to learn whether the disk works again.
        """
        unreadable: list[claims.UnreadableRun] = []
        one_by_one = False
        while True:
            try:
                return self._commit(requests, lapsed, probe, unreadable, one_by_one)
            except BaseException as error:
                self._runs.clear()
                self._stored = None
                if isinstance(error, claims.UnreadableRun):
                    unreadable.append(error)
                    self._tokens[error.token] = None
                elif one_by_one or not is_of_a_request(error):
                    raise
                else:
                    one_by_one = True

    def _commit(
        self,
        requests: Sequence[Request],
        lapsed: Sequence[str],
        probe: bool,
        unreadable: list[claims.UnreadableRun],
        one_by_one: bool,
    ) -> Commit:
        db = self._db
        self._new_tokens = {}
        with transaction(db, write=True):
            start, time = self._stored or one(db, "SELECT position, clock FROM store")
            batch = Batch(db, self._policy, self._runs, start, time, self._time)
            has_jumped = self._time.has_jumped()
            if has_jumped:  # A deadline that has just passed may be ahead again in a moment.
                self._forget_at = batch.steady + 60 * clock.SECOND
            with batch:
                self._keep_house(batch, lapsed, has_jumped)
                for each in unreadable:
                    claims.fail_unreadable(batch, each)
                answers = [self._answer(batch, request, one_by_one) for request in requests]
                spent = self._release_uploads(batch)
            if batch.effects.deleted_files:
                checkpoints.make_due(batch.db)
            batch.tick()
            effects, skew = batch.effects, self._time.steady() - batch.now
            has_changed = effects.timers_changed or has_jumped
            is_saved = probe or has_changed or batch.now < time or batch.position != start
            if is_saved:
                sql = "UPDATE store SET position = ?, clock = ?, skew = ?"
                db.execute(sql, (batch.position, batch.now, skew))
            next_wake = backlog.next_wake(db) if effects.backlog_changed else self._next_wake
            timers_due = self._ask_timers() if has_changed else self._timers_due
            if effects.ended_runs and not has_changed:  # A schedule's next run may have waited.
                timers_due = timers_due | {schedules: schedules.next_due(db, self._policy, skew)}
            if self._policy.storage_url and is_saved:  # A write may have replaced some objects.
                self._sweeper.upload_due = uploads.next_due(db)
        self._next_wake, self._timers_due = next_wake, timers_due
        if is_saved:
            self._stored = batch.position, batch.now
            self._time.saved(skew)
        self._remember_tokens(effects)
        self._runs.trim()
        self._uploading -= spent
        self._sweeper.has_work |= effects.needs_sweep
        return Commit(answers, batch.position != start, effects)

    def seconds_until_due(self) -> float:
        """Until there is something to commit though no request has come."""
        if self._time.has_jumped():
            return 0
        dues = [due for due in (self._next_wake, *self._timers_due.values()) if due is not None]
        return max(min(dues, default=math.inf) - self._time.steady(), 0) / clock.SECOND

    def _ask_timers(self) -> dict[ModuleType, int | None]:
        skew = self._time.steady() - self._time.date()
        return {timer: timer.next_due(self._db, self._policy, skew) for timer in _TIMERS}

    def skip(self, seconds: float) -> None:
        """For `stepwell.testing`: go on as if that much time had passed."""
        self._time.skipped += math.ceil(seconds * clock.SECOND)

    @property
    def needs_sweep(self) -> bool:
        return self._sweeper.is_due(self._time.steady())

    def sweep(self) -> None:
        """Free a slice of what has been deleted."""
        self._sweeper.sweep(self._time.steady())

    def add_pieces(self, pieces: Sequence[uploads.Hashed]) -> list[Answer]:
        """In a transaction of their own, between batches. Raises `DatabaseError`."""
        db, now = self._db, self._time.steady()
        with transaction(db, write=True):
            answers = [uploads.add(db, each, now, self._policy) for each in pieces]
        for (piece, _), answer in zip(pieces, answers, strict=True):
            if piece.claim and isinstance(answer, Receipt):
                self._uploading.add(piece.claim)
        self._sweeper.upload_due = uploads.next_due(db)
        return answers

    def pack(self, done: packing.Slice) -> int:
        """Gives the bytes saved. The disk gets them back once packing has caught up."""
        saved = self.change(packing.apply, done)
        self._sweeper.has_work |= done.is_last and bool(self._db.pragma("freelist_count"))
        return saved

    def change(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Call `work` with the connection, in a transaction of its own."""
        with transaction(self._db, write=True):
            return work(self._db, *arguments)

    def _release_uploads(self, batch: Batch) -> set[str]:
        """Those of the claims that have just ended, which it gives."""
        moved = batch.effects.claims if self._uploading else {}
        spent = {token for token in moved if token in self._uploading and not moved[token]}
        for token in spent:
            uploads.release_claim(batch, token)
        return spent

    def _keep_house(self, batch: Batch, lapsed: Sequence[str], has_jumped: bool) -> None:
        batch.tick()
        if has_jumped:
            schedules.note_jump(batch)
            retention.note_jump(batch)
        for token in lapsed:
            if run := claims.lapse(batch, token):
                log.warning("lease.lapsed", extra={"fields": {"step": run.step_id}})
        if self._next_wake is not None and self._next_wake <= batch.steady:
            claims.wake(batch)
        for timer, due in self._timers_due.items():
            if due is not None and due <= batch.steady:
                timer.run_due(batch)
                batch.effects.timers_changed = True
        if batch.steady >= self._forget_at:
            self._forget_at = batch.steady + 10 * clock.SECOND
            batch.db.execute("DELETE FROM commands WHERE deadline < ?", (clock.now(),))

    def _answer(self, batch: Batch, request: Request, one_by_one: bool) -> Answer | None:
        if isinstance(request.body, WriteEvent) or not isinstance(request.body, Command):
            batch.tick()
            if one_by_one:
                return self._attempt(batch, request, one_by_one)
            return self._apply_one(batch, request)
        if request.deadline is None or request.deadline < clock.now():
            return None
        if kept := scalar(batch.db, "SELECT outcome FROM commands WHERE id = ?", request.id):
            outcome = codec.loads(kept)
            return Failure(**outcome) if outcome["kind"] == "failure" else Receipt(**outcome)
        batch.tick()
        answer = self._attempt(batch, request, one_by_one)
        kept = codec.dumps(answer).decode()
        insert(batch.db, "commands", id=request.id, deadline=request.deadline, outcome=kept)
        return answer

    def _attempt(self, batch: Batch, request: Request, one_by_one: bool) -> Answer:
        answer = batch.attempt(lambda: self._apply_one(batch, request), isolated=one_by_one)
        return _refusal(answer) if isinstance(answer, Exception) else answer

    def _apply_one(self, batch: Batch, request: Request) -> Answer:
        body = request.body
        if isinstance(body, WriteEvent):
            self._seen(body.token)
            return steps.apply(batch, body)
        if isinstance(body, Claim):
            repeated = self._seen(body.token)
            return claims.claim(batch, body, repeated, repeated or body.token in self._live_tokens)
        if isinstance(body, Limits):
            gates.update(batch, body.limits)
            return Receipt()
        if isinstance(body, Started):
            gates.note_start(batch, body.token, body.step)
            return Receipt()
        if isinstance(body, Command):
            return Receipt(_command(batch, body))
        return Failure(Code.REQUEST_INVALID, f"{body.kind} does not belong on the write queue.")

    def _seen(self, token: str) -> bool:
        """A late copy of a claim must not take a run that nobody waits for.

        Memory is enough: a copy that slips past it, after a restart, delays one run by a lease.
        """
        if token in self._tokens or token in self._new_tokens:
            return True
        self._new_tokens[token] = None
        return False

    def _remember_tokens(self, effects: Effects) -> None:
        self._tokens.update(self._new_tokens)
        while len(self._tokens) > _REMEMBERED_TOKENS:
            self._tokens.popitem(last=False)
        for token, is_live in effects.claims.items():
            if is_live:
                self._live_tokens.add(token)
            else:
                self._live_tokens.discard(token)


def _command(batch: Batch, command: Command) -> Json:
    match command:
        case Submit():
            return submissions.submit(batch, command.runs)
        case CreateThread():
            return submissions.create_thread(batch, command)
        case Cancel():
            control.cancel(batch, command.run_id)
            return runs.get(batch.db, command.run_id)
        case Resume():
            control.resume(batch, command.run_id)
            return runs.get(batch.db, command.run_id)
        case Signal():
            signals.accept(batch, command)
        case Decide():
            approvals.decide(batch, command)
        case ReleaseUpload():
            uploads.release(batch, command.upload_id)
        case Prune():
            return removal.prune(batch, command.workspaces, command.idle_since)
        case DeleteThread():
            removal.delete_thread(batch, command.thread_id)
        case DeleteTenant():
            tenants.delete(batch, command.tenant)
        case PutSchedule():
            return schedules.put(batch, command.schedule_id, command.definition)
        case DeleteSchedule():
            schedules.delete(batch, command.schedule_id)
        case DeleteRun():
            removal.delete_run(batch, command.run_id)
    return None


def _refusal(error: Exception) -> Failure:
    if isinstance(error, StepwellError):
        return Failure.of(error)
    log.error("request.unusable", exc_info=error)
    reason = f"The writer could not apply this ({type(error).__name__}); see its log."
    return Failure(Code.REQUEST_INVALID, reason)
