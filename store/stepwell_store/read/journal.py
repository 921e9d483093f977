"""What a workflow's replay reads: its settled steps, and its children's results."""

from typing import Any

from stepwell_store.db import documents
from stepwell_store.db.database import Connection, each, one
from stepwell_store.db.documents import Owner
from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code
from stepwell_store.protocol.events import EventType
from stepwell_store.protocol.messages import Journal, JournalEntry, ReadJournal, Results, step_id
from stepwell_store.protocol.resources import RunStatus
from stepwell_store.read import runs

_PAGE_ROWS = 500
_PAGE_BYTES = limits.MIB

_ENTRIES = """SELECT number, name, arguments, ordinal, ended_at, ending, e.position, refs, payload
    FROM steps s LEFT JOIN events e ON e.position = s.position WHERE s.run = ?"""
CHILDREN = """SELECT r.id, r.name, status, e.position, refs, payload
    FROM runs r CROSS JOIN events e ON e.position = r.position WHERE r.id > ? AND r.id <= ?"""
"""Ended runs in a range, for `ending_of`."""


def page(db: Connection, query: ReadJournal) -> Journal:
    run = one(
        db,
        "SELECT id, started_at, step, announced OR attempt > 1 AS has_begun FROM runs WHERE id = ?",
        runs.head(db, query.run_id).id,
    )
    entries, size = [], 0
    sql = f"{_ENTRIES} AND number >= ? ORDER BY number LIMIT {_PAGE_ROWS}"
    for row in each(db, sql, run.id, query.first):
        entries.append(_entry(db, row))
        size += len(codec.dumps(entries[-1].ending)) if row.refs else len(row.payload or "")
        if size + len(row.ending or "") >= _PAGE_BYTES:
            break
    request = runs.request(db, query.run_id) if query.with_request else None
    call = _last_call(db, run.id) if run.has_begun else None
    is_current = call and call["stepId"] == step_id(query.run_id, run.step)
    return Journal(entries, run.started_at, request, call if is_current else None)


def entry(db: Connection, run: int, number: int, claim: str | None = None) -> JournalEntry | None:
    """With `claim`, only if it was settled under that."""
    row = one(db, f"{_ENTRIES} AND number = ? AND claim = coalesce(?, claim)", run, number, claim)
    return _entry(db, row) if row else None


def _entry(db: Connection, row: Any) -> JournalEntry:
    if row.ending:
        ending = codec.loads(row.ending)
    else:
        told = documents.unpack(db, Owner.EVENT, row.position, row.refs, row.payload)
        result = told.get("result", told.get("payload"))
        ending = {"error": told["error"]} if "error" in told else {"result": result}
    return JournalEntry(row.number, row.name, row.arguments, row.ordinal, row.ended_at, ending)


def _last_call(db: Connection, run: int) -> JsonObject | None:
    sql = """SELECT position, refs, payload FROM events INDEXED BY events_by_run
        WHERE run = ? AND type = ? ORDER BY sequence DESC LIMIT 1"""
    row = one(db, sql, run, EventType.TOOL_CALL)
    return documents.unpack(db, Owner.EVENT, *row) if row else None


def results(db: Connection, run_id: str, step: int, after: int) -> Results:
    sql = "SELECT first, last FROM child_groups WHERE run = ? AND step = ?"
    group = one(db, sql, runs.head(db, run_id).id, step)
    endings, size, after = [], 0, max(after, group.first - 1)
    for row in each(db, f"{CHILDREN} ORDER BY r.id LIMIT {_PAGE_ROWS}", after, group.last):
        endings.append(ending_of(db, row))
        size, after = size + len(codec.dumps(endings[-1])), row.id
        if size >= _PAGE_BYTES:
            break
    return Results(endings, after if after < group.last else None)


def ending_of(db: Connection, child: Any) -> JsonObject:
    if child.status == RunStatus.CANCELLED:
        message = f"The child {child.name} was cancelled."
        return {"error": {"code": Code.RUN_CANCELLED.value, "message": message}}
    told = documents.unpack(db, Owner.EVENT, child.position, child.refs, child.payload)
    if child.status == RunStatus.COMPLETED:
        return {"result": told["output"]}
    return {"error": {key: told["error"][key] for key in ("code", "message")}}
