"""Applying a write event: a step's result, files and events, once."""

from stepwell_store.apply import versions
from stepwell_store.apply.batch import Batch
from stepwell_store.apply.run import RunRow
from stepwell_store.db.database import insert, scalar
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.events import EventType, OfStep, RunCompleted, ToolResult
from stepwell_store.protocol.messages import (
    Begin,
    Complete,
    Fail,
    Fenced,
    HandBack,
    NextAction,
    Outcome,
    Receipt,
    TryAgain,
    WriteEvent,
)
from stepwell_store.protocol.resources import RunStatus


def apply(batch: Batch, event: WriteEvent) -> Receipt | Fenced:
    run_id, _, number = event.step_id.rpartition(":")
    run = RunRow.find(batch, "r.name = ?", run_id)
    if run is None:
        return Fenced()
    if not _is_current(run, event):
        sql = "SELECT claim FROM steps WHERE run = ? AND number = ?"
        return Receipt() if scalar(batch.db, sql, run.id, number) == event.token else Fenced()
    if not _holds_claim(run, event):
        return Fenced()
    if event.outcome:
        _record(run, event.outcome, event)
    _proceed(run, event.then)
    run.save()
    return Receipt()


def _is_current(run: RunRow, event: WriteEvent) -> bool:
    return event.step_id == run.step_id


def _holds_claim(run: RunRow, event: WriteEvent) -> bool:
    return event.token == run.claim and event.attempt == run.attempt


def _record(run: RunRow, outcome: Outcome, event: WriteEvent) -> None:
    error = outcome.error
    if isinstance(event.then, TryAgain) or (error and outcome.writes):
        raise StepwellError(Code.REQUEST_INVALID, "An attempt that failed can commit nothing.")
    if outcome.tool_name is not None:
        payload = ToolResult(stepId=run.step_id, toolName=outcome.tool_name)
        payload.update({"error": error.to_json()} if error else {"result": outcome.result})
        run.emit(EventType.TOOL_RESULT, payload)
    if outcome.response is not None:
        run.emit(EventType.MODEL_RESPONSE, {**OfStep(stepId=run.step_id), **outcome.response})
    if error and isinstance(event.then, Fail):
        return  # A step that fails its run stays open, for a resume.
    if outcome.message is not None:
        run.append_message(outcome.message, run.step)
    if outcome.writes:
        versions.append(run, outcome.writes)
    db = run.batch.db
    insert(db, "steps", run=run.id, number=run.step, attempt=run.attempt, claim=event.token)
    run.start_over(run.step + 1, 1)


def _proceed(run: RunRow, then: NextAction) -> None:
    match then:
        case Begin():
            run.begin(then.tool_name, then.arguments)
        case HandBack():
            run.release(then.queue)
        case TryAgain():
            run.record_failed_attempt(then.error)
            run.failures += then.uses_retry
            run.release(run.queue, then.delay, keeps_turn=then.error.code == Code.STEP_INTERRUPTED)
        case Complete():
            run.end(RunStatus.COMPLETED, EventType.RUN_COMPLETED, RunCompleted(output=then.output))
        case Fail():
            run.fail(then.error)
