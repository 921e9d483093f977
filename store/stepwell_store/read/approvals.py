"""Approvals, and the changes that they hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stepwell_store.db import documents
from stepwell_store.db.database import Connection, each, one, rows
from stepwell_store.db.documents import Owner
from stepwell_store.protocol import clock, codec, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Verdict, step_id
from stepwell_store.read import filters, runs, threads
from stepwell_store.read.changes import Change
from stepwell_store.read.filters import Index
from stepwell_store.read.snapshots import Snapshot, Version

_PAGE_BYTES = 8 * limits.MIB

_COLUMNS = "a.*, r.name AS run_name, iif(w.is_thread, w.name, NULL) AS thread_id"
_JOINS = """CROSS JOIN workspaces w ON w.id = a.workspace AND w.deleted_at IS NULL
    CROSS JOIN runs r ON r.id = a.run"""
_SELECT = f"SELECT {_COLUMNS} FROM approvals a {_JOINS}"


@dataclass(frozen=True)
class Filter:
    status: str | None = "pending"
    run_id: str | None = None
    thread_id: str | None = None
    tenant: str | None = None


def find(db: Connection, approval_id: str) -> Any:
    """Its row, with `run_name` and `thread_id`."""
    if row := one(db, f"{_SELECT} WHERE a.name = ?", approval_id):
        return row
    raise StepwellError(
        Code.APPROVAL_NOT_FOUND,
        f"There is no approval {quoted(approval_id)}. Check the ID against GET /v1/approvals.",
    )


def get(db: Connection, approval_id: str) -> JsonObject:
    return _to_json(db, find(db, approval_id))


def page(
    db: Connection, wanted: Filter, before: int, limit: int
) -> tuple[list[JsonObject], int | None]:
    """Newest first, and where the next page starts."""
    found: list[JsonObject] = []
    size, last = 0, None
    for row in _listing(db, wanted, before):
        if len(found) == limit or size > _PAGE_BYTES:
            return found, last
        found.append(_to_json(db, row))
        size, last = size + len(codec.dumps(found[-1])), row.id
    return found, None


def _listing(db: Connection, wanted: Filter, before: int) -> Iterator[Any]:
    run, thread = wanted.run_id, wanted.thread_id
    values = {
        "status": wanted.status,
        "run": None if run is None else runs.head(db, run).id,
        "workspace": None if thread is None else threads.workspace_of(db, thread),
    }
    indexes = [Index("approvals", "id", *test) for test in values.items() if test[1]]
    if wanted.tenant is not None:
        indexes.append(filters.of_tenant("approvals", wanted.tenant))
    if indexes:
        joins = f"CROSS JOIN approvals a ON a.id = {{id}} {_JOINS}"
        return filters.newest_first(db, _COLUMNS, joins, indexes, before)
    return each(db, f"{_SELECT} WHERE a.id < ? ORDER BY a.id DESC", before)


def _to_json(db: Connection, row: Any) -> JsonObject:
    """Fills in `Approval`. A held result is not shown."""
    body = documents.unpack(db, Owner.APPROVAL, row.id, row.refs, row.body)
    return {
        "id": row.name,
        "runId": row.run_name,
        "threadId": row.thread_id,
        "stepId": step_id(row.run_name, row.step),
        "status": row.status,
        "message": row.message,
        "toolName": row.tool_name,
        "arguments": body.get("arguments"),
        "changes": body.get("changes"),
        "createdAt": clock.iso(row.created_at),
        "expiresAt": row.expires_at and clock.iso(row.expires_at),
        "decidedAt": row.decided_at and clock.iso(row.decided_at),
        "decidedBy": row.decided_by,
        "decisionMessage": row.decision_message,
        "approvedArguments": row.approved_arguments and codec.loads(row.approved_arguments),
        "tenant": row.tenant or None,
    }


def holding(db: Connection, run: int, step: int) -> Any:
    """The row of the approval that says how a step goes on, or None."""
    sql = """SELECT * FROM approvals INDEXED BY approvals_holding
        WHERE run = ? AND step = ? AND holds_step ORDER BY id DESC LIMIT 1"""
    return one(db, sql, run, step)


def verdict(db: Connection, run: int, step: int) -> Verdict | None:
    if (row := holding(db, run, step)) is None:
        return None
    body = documents.unpack(db, Owner.APPROVAL, row.id, row.refs, row.body)
    changed = row.approved_arguments
    return Verdict(
        status=row.status,
        tool_name=row.tool_name,
        arguments=body["arguments"] if changed is None else codec.loads(changed),
        has_executed=bool(row.has_executed),
        result=body.get("result") if row.status == "approved" else None,
        message=row.decision_message,
        by=row.decided_by,
    )


def held_files(db: Connection, approval: int) -> list[Any]:
    sql = """SELECT path, hash, mime_type, size, is_text, executable, is_streamed FROM held_files
        WHERE approval = ? ORDER BY id"""
    return rows(db, sql, approval)


def held_changes(db: Connection, approval_id: str) -> list[Change]:
    """In path order, against the files as they were when the person was asked."""
    row = find(db, approval_id)
    sql = "SELECT w.id, inherits FROM runs r JOIN workspaces w ON w.id = r.workspace WHERE r.id = ?"
    workspace = one(db, sql, row.run)
    snapshot = Snapshot.of(workspace.id, workspace.inherits, row.position)
    found = []
    for path, file in sorted({file.path: file for file in held_files(db, row.id)}.items()):
        old = snapshot.latest(db, path)
        old = None if old is None or old.deleted else old
        if (old and old.hash) != file.hash or (old and old.executable != file.executable):
            place = row.position, workspace.id, row.run_name, row.step, row.created_at
            content = file.mime_type, file.size, file.hash, file.is_text
            new = Version(path, 0, *content, *place, file.executable, file.is_streamed)
            found.append(Change(old, new))
    return found
