"""Applying a write event: a step's result, files and events, once."""

from typing import NamedTuple

from stepwell_store.apply import approvals, children, endings, gates, logs, usage, versions, waits
from stepwell_store.apply.batch import Batch
from stepwell_store.apply.run import RunRow
from stepwell_store.db import documents
from stepwell_store.db.database import scalar
from stepwell_store.db.documents import Document
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.events import EventType, OfStep, RunWaiting, ToolResult
from stepwell_store.protocol.logs import fitted
from stepwell_store.protocol.messages import (
    Answer,
    Begin,
    Complete,
    Fail,
    Failure,
    Fenced,
    HandBack,
    Hold,
    Limit,
    NextAction,
    Outcome,
    Progress,
    Receipt,
    Suspend,
    TryAgain,
    Waits,
    WriteEvent,
)
from stepwell_store.read import journal

_RECEIPT = Receipt()


class _Checked(NamedTuple):
    """An outcome that breaks no rule, as it will be stored."""

    events: list[tuple[EventType, Document]]
    settles: bool
    message: Document | None
    changes: list[versions.Checked]


def apply(batch: Batch, event: WriteEvent) -> Answer:
    """A refusal that is returned costs the batch nothing. One that is raised has it done again."""
    run_id, _, number = event.step_id.rpartition(":")
    run = RunRow.remembered(batch, run_id) or RunRow.find(batch, "r.name = ?", run_id)
    if run is None:
        return Fenced()
    if not _is_current(run, event):
        sql = "SELECT claim FROM steps WHERE run = ? AND number = ?"
        is_repeat = scalar(batch.db, sql, run.id, number) == event.token
        return _receipt(run, event, int(number)) if is_repeat else Fenced()
    if not _holds_claim(run, event):
        return Fenced()
    step, checked = run.step, None
    if event.outcome:
        try:
            checked = _check(run, event.outcome, event.then)
        except StepwellError as error:
            batch.runs.update(run)  # It may know more paths now.
            return Failure.of(error)
    if event.log:  # A step that waited for a person has sent a part of its log before.
        logs.add(run, event.log, may_have_one=run.has_ties)
    if event.outcome and checked:
        _record(run, event.outcome, checked)
    if not (event.waits and _settle_wait(run, event.waits, event.then)):
        _proceed(run, event.then)
    run.save()
    return _receipt(run, event, step)


def _receipt(run: RunRow, event: WriteEvent, step: int) -> Receipt | Progress:
    """From what is stored, so that a repeat of the event gets the same."""
    if isinstance(event.then, Begin) and event.then.limit and run.claim != event.token:
        return Progress(None, None, is_handed_back=True)
    step += event.outcome is not None
    wait = None
    if event.waits and run.step > step:
        wait = journal.entry(run.batch.db, run.id, step, event.token)
    if not (wait or (event.outcome and event.outcome.is_held)):
        return _RECEIPT
    snapshot, db = run.snapshot, run.batch.db
    sql = """SELECT run_name = ? AND step >= ? AND workspace = ? FROM versions WHERE position = ?"""
    first = step - bool(event.outcome and event.outcome.is_held)
    has_written = scalar(db, sql, run.name, first, run.workspace, snapshot.last_position(db))
    return Progress(wait, snapshot.file_count(db) if has_written else None)


def _is_current(run: RunRow, event: WriteEvent) -> bool:
    return event.step_id == run.step_id


def _holds_claim(run: RunRow, event: WriteEvent) -> bool:
    return event.token == run.claim and event.attempt == run.attempt


def _check(run: RunRow, outcome: Outcome, then: NextAction) -> _Checked:
    error, events = outcome.error, []
    if isinstance(then, TryAgain) or (error and outcome.writes):
        raise StepwellError(Code.REQUEST_INVALID, "An attempt that failed can commit nothing.")
    for kind, fields in (
        (EventType.MODEL_RESPONSE, outcome.response),
        (EventType.COMPACTED, outcome.compaction),
    ):
        if fields is not None:
            events.append((kind, documents.prepare({**OfStep(stepId=run.step_id), **fields})))
    if outcome.tool_name is not None:  # Last, since a journal finds its result there.
        payload: ToolResult = {"stepId": run.step_id, "toolName": outcome.tool_name}
        if error:
            payload["error"] = error.to_json()
        else:
            payload["result"] = outcome.result
        events.append((EventType.TOOL_RESULT, documents.prepare(payload)))
    if error and isinstance(then, Fail):  # A step that fails its run stays open, for a resume.
        return _Checked(events, False, None, [])
    message = None if outcome.message is None else documents.prepare(outcome.message)
    if outcome.children:
        children.check(run, outcome.children)
    writes = approvals.approved_files(run) if outcome.is_held else outcome.writes
    return _Checked(events, True, message, versions.check(run, writes))


def _record(run: RunRow, outcome: Outcome, checked: _Checked) -> None:
    for kind, payload in checked.events:
        run.emit(kind, payload)
    if outcome.response is not None:
        usage.count_response(run, outcome.response)
    if outcome.compaction is not None:
        usage.count_compaction(run, outcome.compaction)
    if not checked.settles:
        return
    ending = run.position if checked.events else outcome.ending()
    if checked.message is not None:
        run.append_message(checked.message, run.step, outcome.compaction is not None)
    versions.append(run, checked.changes)
    if outcome.children:
        children.start(run, outcome.children)
    if outcome.cancels is not None:
        endings.cancel_children(run, outcome.cancels)
    run.settle(outcome.mark, ending)


def _settle_wait(run: RunRow, change: Waits, then: NextAction) -> bool:
    """No wait takes the number of a step that has begun, since that is its idempotency key."""
    waits.update(run, change)
    has_begun = run.announced or run.attempt > 1
    return (isinstance(then, Suspend) or not has_begun) and waits.settle_first(run, change.before)


def _passes_gate(run: RunRow, limit: Limit | None) -> bool:
    """If not, the run is handed back, and keeps its place."""
    if limit is None or gates.is_free(run.batch, limit):
        run.leave_gate()
        return True
    assert run.claim
    has_waited = run.gate == limit.name
    if not has_waited:
        run.leave_gate()
    is_admitted = gates.admit(run.batch, limit, run.claim, run.step, has_permit=has_waited)
    if not is_admitted:
        run.release(run.queue)
        if not has_waited:
            run.emit(EventType.RUN_WAITING, RunWaiting(waitingFor={"type": "limit"}))
    run.gate = limit.name
    return is_admitted


def _proceed(run: RunRow, then: NextAction) -> None:
    match then:
        case Begin():
            if run.executing or _passes_gate(run, then.limit):
                run.begin(then.tool_name, then.arguments)
        case HandBack():
            if then.queue != run.queue:
                run.leave_gate()
            run.release(then.queue)
        case TryAgain():
            run.record_failed_attempt(then.error)
            run.failures += then.uses_retry
            if then.pauses:
                gates.pause(run.batch, then.pauses, then.delay)
            run.release(run.queue, then.delay, keeps_turn=then.error.code == Code.STEP_INTERRUPTED)
        case Complete():
            endings.complete(run, then.output)
        case Fail():
            if then.reopens:
                waits.reopen_last(run)
            if then.traceback:
                logs.add(run, fitted([], then.traceback, False), may_have_one=True)
            endings.fail(run, then.error)
        case Suspend():
            run.leave_gate()
            waits.suspend(run, then.queue)
        case Hold():
            run.leave_gate()
            approvals.hold(run, then)
