"""Asking a person, holding a step meanwhile, and recording what they decide."""

from typing import Any

from stepwell_store.apply import versions, waking
from stepwell_store.apply.batch import Batch
from stepwell_store.apply.run import RunRow
from stepwell_store.db import blobs, documents
from stepwell_store.db.buffer import Insert
from stepwell_store.db.database import insert, rows, scalar
from stepwell_store.db.documents import Owner
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.events import ApprovalDecided, ApprovalRequested, EventType
from stepwell_store.protocol.messages import Decide, Hold, step_id
from stepwell_store.protocol.resources import ApprovalStatus
from stepwell_store.read import approvals

_EXPIRIES_A_BATCH = 256
_HELD_FILES = Insert(
    "held_files", "approval path hash mime_type size is_text executable is_streamed", blob_by="hash"
)


def ask(run: RunRow, message: str, seconds: float | None) -> int:
    """A workflow's own question. Gives its row."""
    return _request(run, message, seconds, None, {})


def hold(run: RunRow, call: Hold) -> None:
    """Keep the current step's changes where no reader of the workspace sees them, and sleep."""
    body: JsonObject = {"arguments": call.arguments}
    checked = versions.check(run, call.writes or [])
    run.paths = None  # They have moved on, as if the changes were made.
    message = f"Call {call.tool_name}?"
    if call.writes is not None:
        body |= {"result": call.result, "changes": _changes(checked)}
        message = f"Keep what {call.tool_name} has done?"
    approval, buffer = _request(run, message, None, call.tool_name, body), run.batch.rows
    for change in checked:
        if change.content.hash and change.data is not None:
            blobs.add(buffer, change.content.hash, change.data)
        buffer.add(_HELD_FILES, approval, change.path, *change.content)
    waking.sleep(run, run.queue, waking.HELD, None)


def approved_files(run: RunRow) -> list[versions.Stored]:
    """What the current step wrote before it was held."""
    db = run.batch.db
    row = approvals.holding(db, run.id, run.step)
    if not (row and row.has_executed and row.status == "approved"):
        raise StepwellError(Code.REQUEST_INVALID, "This step has no approved changes.")
    files = approvals.held_files(db, row.id)
    return [versions.Stored(path, versions.Content(*content)) for path, *content in files]


def decide(batch: Batch, command: Decide) -> None:
    row = approvals.find(batch.db, command.approval_id)
    status: ApprovalStatus = "approved" if command.is_approved else "rejected"
    arguments = command.arguments
    if arguments is not None:
        if not command.is_approved or row.tool_name is None or row.has_executed:
            message = "`arguments` goes only with approving a call that has not executed."
            raise StepwellError(Code.REQUEST_INVALID, message)
        if arguments == approvals.get(batch.db, row.name)["arguments"]:
            arguments = None
    if row.status == "pending":
        _conclude(batch, row, status, command.message, command.by, arguments)
    elif (row.status, codec.loads(row.approved_arguments or "null")) != (status, arguments):
        how = " with other arguments" if row.status == status else ""
        message = f"This approval is already {row.status}{how}, and that stands."
        raise StepwellError(Code.APPROVAL_DECIDED, message)


def expire(batch: Batch) -> None:
    sql = """SELECT * FROM approvals INDEXED BY approvals_expiring
        WHERE status = 'pending' AND deadline <= ? LIMIT ?"""
    for row in rows(batch.db, sql, batch.steady, _EXPIRIES_A_BATCH):
        _conclude(batch, row, "expired")


def withdraw(run: RunRow, only: int | None = None) -> None:
    """Cancel the run's pending approvals, or one of them."""
    which = "run = ?" if only is None else "id = ?"
    sql = f"SELECT * FROM approvals WHERE {which} AND status = 'pending'"
    for row in rows(run.batch.db, sql, only or run.id):
        _record(run, row, "cancelled", None, None, None)


def forget_refusals(run: RunRow) -> None:
    """A resumed step is asked about again if it was not approved, or failed with the arguments
    that a person gave it, which may be the cause."""
    run.batch.db.execute(
        """UPDATE approvals INDEXED BY approvals_holding SET holds_step = false
        WHERE run = ?1 AND step = ?2 AND holds_step AND (
            SELECT max(status != 'approved')
                OR max(approved_arguments NOT NULL) AND NOT max(has_executed)
            FROM approvals WHERE run = ?1 AND step = ?2 AND holds_step)""",
        (run.id, run.step),
    )


def _request(
    run: RunRow, message: str, seconds: float | None, tool_name: str | None, body: JsonObject
) -> int:
    batch, name, document = run.batch, clock.new_id("apr"), documents.prepare(body)
    seconds = batch.policy.approval_seconds if seconds is None else seconds
    wait = None if seconds is None else clock.span(seconds)
    asked = ApprovalRequested(
        stepId=run.step_id, approvalId=name, message=message, toolName=tool_name
    )
    approval = insert(
        batch.db,
        "approvals",
        name=name,
        run=run.id,
        step=run.step,
        workspace=scalar(batch.db, "SELECT workspace FROM runs WHERE id = ?", run.root or run.id),
        position=run.emit(EventType.APPROVAL_REQUESTED, asked),
        status="pending",
        message=message,
        tool_name=tool_name,
        holds_step=tool_name is not None,
        has_executed="changes" in body,
        created_at=batch.now,
        expires_at=None if wait is None else batch.now + wait,
        deadline=None if wait is None else batch.steady + wait,
        refs=bool(document.parts),
        body=document.text,
    )
    documents.pack(batch.rows, Owner.APPROVAL, approval, document)
    run.has_ties = batch.effects.backlog_changed = True  # The writer's next timer may be this.
    return approval


def _conclude(
    batch: Batch,
    row: Any,
    status: ApprovalStatus,
    message: str | None = None,
    by: str | None = None,
    arguments: JsonObject | None = None,
) -> None:
    run = RunRow.find(batch, "r.id = ?", row.run)
    assert run
    _record(run, row, status, message, by, arguments)
    run.save()
    batch.db.execute("UPDATE waits SET arrived = ? WHERE approval = ?", (batch.steady, row.id))
    waking.wake(batch, run.id, held=bool(row.holds_step))


def _record(
    run: RunRow,
    row: Any,
    status: ApprovalStatus,
    message: str | None,
    by: str | None,
    arguments: JsonObject | None,
) -> None:
    changed = None if arguments is None else documents.readable_json(arguments).decode()
    run.batch.db.execute(
        """UPDATE approvals SET status = ?, decided_at = ?, decided_by = ?, decision_message = ?,
            approved_arguments = ? WHERE id = ?""",
        (status, run.batch.now, by, message, changed, row.id),
    )
    decided = ApprovalDecided(
        stepId=step_id(run.name, row.step),
        approvalId=row.name,
        status=status,
        message=message,
        by=by,
        arguments=arguments,
    )
    run.emit(EventType.APPROVAL_DECIDED, decided)


def _changes(checked: list[versions.Checked]) -> list[JsonObject]:
    """Each path's net change, as `Change` has it."""
    before = {each.path: each.previous for each in reversed(checked)}
    found = []
    for path, last in sorted({each.path: each for each in checked}.items()):
        old, exists = before[path], last.content.hash is not None
        if old.exists or exists:
            status = "deleted" if not exists else "modified" if old.exists else "added"
            numbers = {
                "fromVersion": old.version * old.exists,
                "toVersion": last.previous.version + 1,
            }
            found.append({"path": path, "status": status, **numbers})
    return found
