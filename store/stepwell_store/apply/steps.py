"""Applying a write event: a step's result, files and events, once."""

from typing import NamedTuple

from stepwell_store.apply import versions
from stepwell_store.apply.batch import Batch
from stepwell_store.apply.run import RunRow
from stepwell_store.db import documents
from stepwell_store.db.buffer import Insert
from stepwell_store.db.database import scalar
from stepwell_store.db.documents import Document
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.events import EventType, OfStep, RunCompleted, ToolResult
from stepwell_store.protocol.messages import (
    Begin,
    Complete,
    Fail,
    Failure,
    Fenced,
    HandBack,
    NextAction,
    Outcome,
    Receipt,
    TryAgain,
    WriteEvent,
)
from stepwell_store.protocol.resources import RunStatus

_STEPS = Insert("steps", "run number attempt claim")
_RECEIPT = Receipt()


class _Checked(NamedTuple):
    """An outcome that breaks no rule, as it will be stored."""

    events: list[tuple[EventType, Document]]
    settles: bool
    message: Document | None
    changes: list[versions.Checked]


def apply(batch: Batch, event: WriteEvent) -> Receipt | Fenced | Failure:
    """A refusal that is returned costs the batch nothing. One that is raised has it done again."""
    run_id, _, number = event.step_id.rpartition(":")
    run = RunRow.remembered(batch, run_id) or RunRow.find(batch, "r.name = ?", run_id)
    if run is None:
        return Fenced()
    if not _is_current(run, event):
        sql = "SELECT claim FROM steps WHERE run = ? AND number = ?"
        return _RECEIPT if scalar(batch.db, sql, run.id, number) == event.token else Fenced()
    if not _holds_claim(run, event):
        return Fenced()
    if event.outcome:
        try:
            checked = _check(run, event.outcome, event.then)
        except StepwellError as error:
            batch.runs.update(run)  # It may know more paths now.
            return Failure.of(error)
        _record(run, checked, event.token)
    _proceed(run, event.then)
    run.save()
    return _RECEIPT


def _is_current(run: RunRow, event: WriteEvent) -> bool:
    return event.step_id == run.step_id


def _holds_claim(run: RunRow, event: WriteEvent) -> bool:
    return event.token == run.claim and event.attempt == run.attempt


def _check(run: RunRow, outcome: Outcome, then: NextAction) -> _Checked:
    error, events = outcome.error, []
    if isinstance(then, TryAgain) or (error and outcome.writes):
        raise StepwellError(Code.REQUEST_INVALID, "An attempt that failed can commit nothing.")
    if outcome.tool_name is not None:
        payload: ToolResult = {"stepId": run.step_id, "toolName": outcome.tool_name}
        if error:
            payload["error"] = error.to_json()
        else:
            payload["result"] = outcome.result
        events.append((EventType.TOOL_RESULT, documents.prepare(payload)))
    if outcome.response is not None:
        response = {**OfStep(stepId=run.step_id), **outcome.response}
        events.append((EventType.MODEL_RESPONSE, documents.prepare(response)))
    if error and isinstance(then, Fail):  # A step that fails its run stays open, for a resume.
        return _Checked(events, False, None, [])
    message = None if outcome.message is None else documents.prepare(outcome.message)
    return _Checked(events, True, message, versions.check(run, outcome.writes))


def _record(run: RunRow, checked: _Checked, token: str) -> None:
    for kind, payload in checked.events:
        run.emit(kind, payload)
    if not checked.settles:
        return
    if checked.message is not None:
        run.append_message(checked.message, run.step)
    versions.append(run, checked.changes)
    run.batch.rows.add(_STEPS, run.id, run.step, run.attempt, token)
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
