"""Ending a run, and what that means for its approvals, its children and its parent."""

from collections.abc import Iterable, Mapping

from stepwell_store.apply import approvals, children, uploads
from stepwell_store.apply.batch import Batch, RunEnd
from stepwell_store.apply.run import RunRow
from stepwell_store.db.database import rows
from stepwell_store.protocol import clock
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code
from stepwell_store.protocol.events import EventType, RunCompleted, RunFailed
from stepwell_store.protocol.messages import Failure
from stepwell_store.protocol.resources import RunStatus

_TIMEOUTS_AT_ONCE = 200


def complete(run: RunRow, output: Json) -> None:
    _end(run, RunStatus.COMPLETED, EventType.RUN_COMPLETED, RunCompleted(output=output))
    cancel_children(run)


def fail(run: RunRow, error: Failure) -> None:
    """Its children go on, so that a resume finds their results."""
    payload = RunFailed(error={**error.to_json(), "stepId": run.step_id})
    _end(run, RunStatus.FAILED, EventType.RUN_FAILED, payload, error.code)


def time_out(batch: Batch) -> None:
    """Some of the runs that are past their deadline. All below them fail too, for a resume."""
    sql = "SELECT id FROM runs WHERE deadline <= ? ORDER BY deadline LIMIT ?"
    for (number,) in rows(batch.db, sql, batch.steady, _TIMEOUTS_AT_ONCE):
        run = RunRow.find(batch, "r.id = ?", number)
        if run is None or run.deadline is None or run.timeout is None:
            continue
        message = (
            f"The run {run.name} had not ended {run.timeout / clock.SECOND:g} s after its start. "
            "A resume gives it as long again."
        )
        *below, _ = children.below(batch, "VALUES (?)", number)
        fail(run, Failure(Code.RUN_TIMED_OUT, message))
        for other, _, is_unfinished in below:
            if is_unfinished and (child := RunRow.find(batch, "r.id = ?", other)):
                fail(child, Failure(Code.RUN_TIMED_OUT, message))


def cancel(run: RunRow) -> None:
    if run.state is not None:
        _end(run, RunStatus.CANCELLED, EventType.RUN_CANCELLED, {})
    cancel_children(run)


def cancel_children(run: RunRow, step: int | None = None) -> None:
    """All of them, or those that one step started, with all that are below them."""
    if not (run.has_ties and run.workflow):
        return
    seed = """SELECT r.id FROM child_groups g CROSS JOIN runs r ON r.id BETWEEN first AND last
        WHERE g.run = ?1 AND g.step BETWEEN coalesce(?2, 0) AND coalesce(?2, 1 << 62)"""
    cancel_all(run.batch, children.below(run.batch, seed, run.id, step))


def cancel_all(batch: Batch, family: Iterable[tuple[int, int, bool]]) -> None:
    for number, _, is_unfinished in family:
        if is_unfinished and (run := RunRow.find(batch, "r.id = ?", number)):
            _end(run, RunStatus.CANCELLED, EventType.RUN_CANCELLED, {})


def _end(
    run: RunRow,
    status: RunStatus,
    kind: EventType,
    payload: Mapping[str, object],
    code: str | None = None,
) -> None:
    had_room = run.state != "blocked"
    if run.has_ties:
        approvals.withdraw(run)
        uploads.note_end(run.batch, run.id, may_resume=status == RunStatus.FAILED)
        # For a resume, a failed run keeps the time that it has waited, and what was decided.
        run.batch.db.execute(
            "DELETE FROM waits WHERE run = ? AND (? OR (approval NOT NULL AND arrived IS NULL))",
            (run.id, status != RunStatus.FAILED),
        )
    run.end(status, kind, payload)
    run.batch.effects.ends.append(RunEnd(run.name, run.sequence, run.batch.now, status, code))
    run.save()
    if run.parent:
        children.note_end(run, had_room)
