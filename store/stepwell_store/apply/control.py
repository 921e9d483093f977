"""Cancelling and resuming runs."""

from stepwell_store.apply.batch import Batch
from stepwell_store.apply.run import RunRow
from stepwell_store.db.database import scalar
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.events import EventType
from stepwell_store.protocol.resources import RunStatus


def cancel(batch: Batch, run_id: str) -> None:
    run = RunRow.named(batch, run_id)
    if run.state is not None:
        run.end(RunStatus.CANCELLED, EventType.RUN_CANCELLED, {})
        run.save()


def resume(batch: Batch, run_id: str) -> None:
    db, run = batch.db, RunRow.named(batch, run_id)
    if run.status != RunStatus.FAILED:
        raise StepwellError(
            Code.RUN_NOT_RESUMABLE,
            f"Only a failed run can be resumed, and this one is {run.status}.",
        )
    later = scalar(
        db,
        "SELECT name FROM runs WHERE workspace = ? AND id > ? AND started_at IS NOT NULL LIMIT 1",
        *(run.workspace, run.id),
    )
    if later:
        raise StepwellError(
            Code.RUN_NOT_RESUMABLE,
            f"A later run of this thread, {later}, has started. Submit a new run instead.",
        )
    db.execute(
        """UPDATE runs INDEXED BY runs_unfinished SET state = 'blocked'
        WHERE workspace = ? AND ended_at IS NULL AND state != 'blocked'""",
        (run.workspace,),
    )
    run.status, run.ended_at = RunStatus.QUEUED, None
    run.start_over(run.step, run.attempt + 1)
    run.emit(EventType.RUN_RESUMED, {})
    run.release(run.queue, keeps_turn=False)
    run.save()
