"""Cancelling and resuming runs."""

from itertools import groupby

from stepwell_store.apply import approvals, children, endings, submissions, uploads
from stepwell_store.apply.batch import Batch
from stepwell_store.apply.run import RunRow
from stepwell_store.db.database import one, rows, scalar
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.events import EventType
from stepwell_store.protocol.resources import RunStatus


def cancel(batch: Batch, run_id: str) -> None:
    endings.cancel(RunRow.named(batch, run_id))


def resume(batch: Batch, run_id: str) -> None:
    db, run = batch.db, RunRow.named(batch, run_id)
    submissions.check_staying(batch, run.tenant)
    if run.status != RunStatus.FAILED:
        raise _refusal(f"Only a failed run can be resumed, and this one is {run.status}.")
    later = scalar(
        db,
        "SELECT name FROM runs WHERE workspace = ? AND id > ? AND started_at IS NOT NULL LIMIT 1",
        *(run.workspace, run.id),
    )
    if later:
        raise _refusal(
            f"A later run of this thread, {later}, has started. Submit a new run instead."
        )
    if run.parent:
        _check_wanted(run)
    db.execute(
        """UPDATE runs INDEXED BY runs_unfinished SET state = 'blocked'
        WHERE workspace = ? AND ended_at IS NULL AND state != 'blocked'""",
        (run.workspace,),
    )
    _requeue(run)
    if run.parent:
        children.note_resumed(batch, run.parent, run.parent_step, 1)


def _check_wanted(child: RunRow) -> None:
    """Its parent's journal must stay true, and somebody must be left to take its result."""
    number, step = child.parent, child.parent_step
    while number:
        sql = """SELECT name, status, taken, parent, parent_step FROM runs r
            JOIN child_groups g ON g.run = r.id AND g.step = ? WHERE r.id = ?"""
        above = one(child.batch.db, sql, step, number)
        if above.taken or above.status in (RunStatus.COMPLETED, RunStatus.CANCELLED):
            raise _refusal(f"The run above it, {above.name}, has gone on without it.")
        number, step = above.parent, above.parent_step


def _requeue(run: RunRow) -> None:
    """With its failed children whose results it has not taken."""
    batch = run.batch
    run.status, run.ended_at = RunStatus.QUEUED, None
    run.start_over(run.step, run.attempt + 1)
    run.emit(EventType.RUN_RESUMED, {})
    run.release(run.queue, keeps_turn=False)
    if run.parent:
        run.state = "blocked"
    run.save()
    if not run.has_ties:
        return
    approvals.forget_refusals(run)
    uploads.note_resumed(batch, run.id)
    failed = rows(
        batch.db,
        f"""SELECT g.step, r.name
        FROM child_groups g CROSS JOIN runs r ON r.id BETWEEN first AND last
        WHERE g.run = ? AND taken IS NULL AND +status = '{RunStatus.FAILED}' ORDER BY g.step""",
        run.id,
    )
    for step, group in groupby(failed, lambda row: row.step):
        names = [row.name for row in group]
        for name in names:
            _requeue(RunRow.named(batch, name))
        children.note_resumed(batch, run.id, step, len(names))


def _refusal(message: str) -> StepwellError:
    return StepwellError(Code.RUN_NOT_RESUMABLE, message)
