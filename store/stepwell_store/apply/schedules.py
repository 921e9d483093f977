"""Keeping schedules, and submitting their runs.

A time is marked as spent in the transaction that submits its run, so it fires once. The marks are
spans, not one latest date, which a clock that was ahead for a moment would leave in the future.
"""

import logging
import time
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

from stepwell_store.apply import submissions
from stepwell_store.apply.batch import Batch, Policy
from stepwell_store.db import documents
from stepwell_store.db.database import Connection, one, rows, scalar
from stepwell_store.protocol import clock, codec, cron
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Answer, Failure, Receipt, Submission
from stepwell_store.protocol.schedules import refusal
from stepwell_store.read import schedules, threads

log = logging.getLogger("stepwell.writer")

MOST_QUEUED = 100
_AT_ONCE = 100
_SLICE_SECONDS = 0.02
_MOST_SPANS = 16
_DAY = 86_400 * clock.SECOND


@dataclass
class _Row:
    """A row of `schedules`, but for `due`."""

    id: int | None
    name: str
    created_at: int
    tenant: str = ""
    workspace: int | None = None
    cron: str | None = None
    at: int | None = None
    timezone: str = "UTC"
    overlap: str = "skip"
    paused: bool = False
    spent: str = "[]"
    since: int = 0
    next_at: int | None = None
    queued: int = 0
    last_at: int | None = None
    last_run: str | None = None
    problem: str | None = None

    @classmethod
    def find(cls, db: Connection, name: str) -> Self | None:
        row = one(db, f"SELECT {', '.join(_COLUMNS)} FROM schedules WHERE name = ?", name)
        return cls(**row._asdict()) if row else None

    def save(self, db: Connection, is_due: bool = False) -> None:
        values = vars(self) | {"due": 0 if is_due else self.next_at}
        db.execute(_SAVE, values)
        self.id = self.id or db.last_insert_rowid()

    def first_after(self, moment: int) -> int | None:
        """Its first unspent time. An `at` that has passed is still to fire."""
        if self.paused:
            return None
        if self.cron is None:
            return self.at if self.at is not None and not self.has_fired(self.at) else None
        while (found := cron.after(self.cron, self.timezone, moment)) is not None:
            if (end := self.spent_until(found)) is None:
                return found
            moment = end
        return None

    def has_fired(self, moment: int) -> bool:
        is_spent = self.spent_until(moment) is not None
        return is_spent and (self.cron is not None or moment <= (self.last_at or 0))

    def spent_until(self, moment: int) -> int | None:
        return next((b for a, b in codec.loads(self.spent) if a <= moment <= b), None)

    def spend(self, first: int, last: int) -> None:
        spans: list[list[int]] = []
        for start, end in sorted([*codec.loads(self.spent), [first, last]]):
            if spans and start <= spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], end)
            else:
                spans.append([start, end])
        if len(spans) > _MOST_SPANS:
            spans[:2] = [[spans[0][0], spans[1][1]]]
        self.spent = codec.dumps(spans).decode()


_COLUMNS = [field.name for field in fields(_Row)]
_SAVE = f"""INSERT INTO schedules (due, {", ".join(_COLUMNS)})
    VALUES (:due, {", ".join(f":{name}" for name in _COLUMNS)}) ON CONFLICT (id) DO UPDATE
    SET due = :due, {", ".join(f"{name} = :{name}" for name in _COLUMNS[3:])}"""


def put(batch: Batch, schedule_id: str, definition: JsonObject) -> JsonObject:
    db, request = batch.db, definition["run"]
    row = _Row.find(db, schedule_id) or _Row(None, schedule_id, batch.now)
    is_same_run = row.id is not None and _request(db, row) == request
    if not (is_same_run and definition["paused"]):  # One that cannot submit can still be paused.
        tenant, thread = _try_out(batch, request), request.get("threadId")
        if tenant != row.tenant:
            row.last_run, row.queued = None, 0
        row.tenant, row.workspace = tenant, thread and threads.workspace_of(db, thread)
    if not is_same_run:
        row.problem = None
    row.overlap = definition["overlap"]
    timing = tuple(definition[key] for key in ("cron", "at", "timezone", "paused"))
    if timing != (row.cron, row.at, row.timezone, row.paused) or row.next_at is None:
        row.cron, row.at, row.timezone, row.paused = timing
        if row.cron:  # A clock that is set back must not find times from before it was put.
            row.spend(batch.now - _DAY, batch.now)
        row.since = batch.now
    row.next_at = row.first_after(row.since)
    row.save(db, is_due=bool(row.queued) and not row.paused)
    body = documents.readable_json(request).decode()
    db.execute("INSERT OR REPLACE INTO schedule_requests VALUES (?, ?)", (row.id, body))
    batch.effects.timers_changed = True
    return schedules.get(db, schedule_id)


class _Accepted(Exception):
    """Undoes a trial of a run. Its argument is the run's tenant."""


def _try_out(batch: Batch, request: JsonObject) -> str:
    """Submits the run and takes it back, so that no check is left out. Gives its tenant."""

    def trial() -> Answer:
        accepted = submissions.Intake(batch).accept(Submission(clock.new_id("run"), request))
        raise _Accepted(accepted.tenant or "")

    outcome: Any = batch.attempt(trial, isolated=True)
    if isinstance(outcome, _Accepted):
        return str(outcome.args[0])
    raise refusal(outcome) if isinstance(outcome, StepwellError) else outcome


def delete(batch: Batch, schedule_id: str) -> None:
    if not rows(batch.db, "DELETE FROM schedules WHERE name = ? RETURNING id", schedule_id):
        raise schedules.schedule_not_found(schedule_id)
    batch.effects.timers_changed = True


def delete_some_of(batch: Batch, tenant: str) -> bool:
    """Whether the tenant had any left."""
    sql = """DELETE FROM schedules WHERE id IN (SELECT id FROM schedules WHERE tenant = ? LIMIT ?)
        RETURNING id"""
    return bool(rows(batch.db, sql, tenant, _AT_ONCE))


def delete_for_thread(batch: Batch, workspace: int) -> None:
    """The thread is being deleted. Its schedules stay, with their tenant, and say so at once."""
    if schedules.may_use(batch.db, workspace):
        name = scalar(batch.db, "SELECT name FROM workspaces WHERE id = ?", workspace)
        batch.db.execute(
            """UPDATE schedules SET problem = ?
            WHERE workspace = ? AND (next_at IS NOT NULL OR paused OR queued)""",
            (_problem(threads.thread_not_found(name)), workspace),
        )


def note_jump(batch: Batch) -> None:
    """If the clock has been set back, times that it had leapt over may be ahead again."""
    batch.db.execute(
        "UPDATE schedules SET since = ?1, due = 0 WHERE since > ?1 AND next_at IS NOT NULL",
        (batch.now,),
    )


def next_due(db: Connection, policy: Policy, skew: int) -> int | None:
    due: int | None = scalar(db, "SELECT min(due) FROM schedules WHERE due IS NOT NULL")
    return None if due is None else due + skew


def run_due(batch: Batch) -> None:
    db, end = batch.db, time.monotonic() + _SLICE_SECONDS
    sql = "SELECT name FROM schedules WHERE due <= ? ORDER BY due LIMIT ?"
    for (name,) in rows(db, sql, batch.now, _AT_ONCE):
        outcome = batch.attempt(partial(_advance, batch, name), isolated=True)
        if isinstance(outcome, Exception):  # Not even its next time can be worked out.
            db.execute(
                "UPDATE schedules SET due = NULL, next_at = NULL, problem = ? WHERE name = ?",
                (_problem(outcome), name),
            )
        if time.monotonic() > end:
            return


def _advance(batch: Batch, name: str) -> Answer:
    db, now = batch.db, batch.now
    row = _Row.find(db, name)
    assert row is not None
    if row.queued and not row.paused and not _unfinished(db, row):
        row.queued -= 1
        _submit(batch, row)
    row.next_at = first = row.first_after(row.since)
    if first is not None and first <= now:
        last = cron.latest(row.cron, row.timezone, first, now) if row.cron else first
        if not row.has_fired(last):
            row.last_at = last
            _fire(batch, row)
        row.spend(row.since if row.cron and last == first else last, last)
        row.since, row.next_at = last, row.first_after(now)
    row.save(db, is_due=bool(row.queued) and not row.paused and not _unfinished(db, row))
    return Receipt()


def _fire(batch: Batch, row: _Row) -> None:
    unfinished = _unfinished(batch.db, row)
    if unfinished and row.overlap == "skip":
        message = f"Its last time was skipped, since the run {unfinished[0]} had not ended."
        row.problem = _problem(StepwellError(Code.RUN_UNFINISHED, message))
    elif len(unfinished) + row.queued > MOST_QUEUED:
        message = f"Its last time was skipped, since {MOST_QUEUED} wait behind {unfinished[0]}."
        row.problem = _problem(StepwellError(Code.RUN_UNFINISHED, message))
    elif unfinished and row.workspace is None:  # A thread keeps its own runs in order.
        row.queued, row.problem = row.queued + 1, None
    else:
        _submit(batch, row)


def _submit(batch: Batch, row: _Row) -> None:
    run_id = clock.new_id("run")

    def submit() -> Answer:
        wanted = Submission(run_id, _request(batch.db, row), schedule_id=row.name)
        return Receipt(submissions.submit(batch, [wanted]))

    outcome = batch.attempt(submit, isolated=True)
    if not isinstance(outcome, Exception):
        row.last_run, row.problem = run_id, None
    elif (problem := _problem(outcome)) != row.problem:
        row.problem = problem
        log.warning("schedule.refused", extra={"fields": {"schedule": row.name, "error": outcome}})


def _unfinished(db: Connection, row: _Row) -> list[str]:
    sql = """SELECT name FROM runs INDEXED BY runs_of_schedules
        WHERE schedule = ? AND ended_at IS NULL ORDER BY id LIMIT ?"""
    return [name for (name,) in rows(db, sql, row.name, MOST_QUEUED + 1)]


def _request(db: Connection, row: _Row) -> JsonObject:
    sql = "SELECT body FROM schedule_requests WHERE schedule = ?"
    request: JsonObject = codec.loads(scalar(db, sql, row.id))
    return request


def _problem(error: Exception) -> str:
    if not isinstance(error, StepwellError):
        log.error("schedule.unusable", exc_info=error)
        message = f"The writer cannot use this schedule ({error}). See its log, and put it again."
        error = StepwellError(Code.REQUEST_INVALID, message)
    return codec.dumps(Failure.of(error).to_json()).decode()
