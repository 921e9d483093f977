"""Deleting a workspace. It is hidden at once; `sweeping` then frees its rows in slices."""

from stepwell_store.apply import children, endings, schedules
from stepwell_store.apply.batch import Batch
from stepwell_store.db.database import one, scalar
from stepwell_store.db.terms import stored_terms
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.events import EventType
from stepwell_store.read import idle, runs, threads


def delete_thread(batch: Batch, thread_id: str) -> None:
    _delete(batch, threads.workspace_of(batch.db, thread_id))


def delete_run(batch: Batch, run_id: str) -> None:
    head = runs.head(batch.db, run_id)
    if head.is_child:
        message = "The run is a workflow's child. Delete the run or the thread at the top of it."
        raise StepwellError(Code.RUN_HAS_PARENT, message)
    if head.thread_id is not None:
        raise StepwellError(
            Code.RUN_IN_THREAD,
            f"The run is part of the history of the thread {quoted(head.thread_id)}. Delete the "
            "thread, or undo the run with an `artifact.restore` step.",
        )
    _delete(batch, scalar(batch.db, "SELECT workspace FROM runs WHERE id = ?", head.id))


def prune(batch: Batch, workspaces: list[int], idle_since: int) -> list[int]:
    """Delete those that are still idle, and say which."""
    chosen = [each for each in workspaces if idle.is_idle(batch.db, each, idle_since)]
    for workspace in chosen:
        _delete(batch, workspace)
    return chosen


def _delete(batch: Batch, workspace: int) -> None:
    db = batch.db
    if unfinished := runs.first_unfinished(db, workspace):
        message = f"The run {unfinished} has not ended. Wait for it, or cancel it."
        raise StepwellError(Code.RUN_UNFINISHED, message)
    seed = """SELECT c.id FROM runs r INDEXED BY runs_of_workflows
        CROSS JOIN runs c ON c.parent = r.id
        WHERE r.workspace = ? AND r.workflow IS NOT NULL"""
    family = children.below(batch, seed, workspace)
    endings.cancel_all(batch, family)  # Those of a failed workflow may still be going.
    for _, of_child, _ in family:
        hide(batch, of_child)
    hide(batch, workspace)


def hide(batch: Batch, workspace: int) -> None:
    """Its runs must have ended."""
    db = batch.db
    row = one(db, "SELECT metadata, is_thread, tenant FROM workspaces WHERE id = ?", workspace)
    if row.is_thread:
        schedules.delete_for_thread(batch, workspace)
    terms = stored_terms(row.metadata)
    db.executemany(
        "DELETE FROM thread_terms WHERE term = ? AND workspace = ?",
        [(term, workspace) for term in terms],
    )
    db.execute(
        """UPDATE workspaces SET deleted_at = ?2, metadata = NULL WHERE id = ?1""",
        (workspace, batch.now),
    )
    # A deleted ancestor may have been keeping versions for this fork alone.
    db.execute(
        """INSERT OR IGNORE INTO sweeps SELECT ?1 UNION SELECT ancestor FROM inheritances
        JOIN workspaces w ON w.id = ancestor WHERE fork = ?1 AND w.deleted_at IS NOT NULL""",
        (workspace,),
    )
    db.execute("DELETE FROM inheritances WHERE fork = ?", (workspace,))
    db.execute("DELETE FROM churn WHERE workspace = ?", (workspace,))
    batch.append_event(workspace, EventType.WORKSPACE_DELETED, {}, tenant=row.tenant)
    batch.effects.needs_sweep = True
