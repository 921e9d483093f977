"""A workspace's conversation: the messages of its model runs in order, and their compactions."""

from typing import Any

from stepwell_store.db import documents
from stepwell_store.db.database import Connection, one, scalar
from stepwell_store.db.documents import Owner
from stepwell_store.protocol import clock, codec, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import (
    Conversation,
    ReadAnswer,
    ReadConversation,
    Seen,
    step_id,
)
from stepwell_store.read import runs, workspaces
from stepwell_store.read.snapshots import Snapshot

_COLUMNS = "position, run_name, step, created_at, refs, body, is_compaction"
_LAST_COMPACTION = """SELECT max((
        SELECT max(position) FROM messages INDEXED BY messages_compacting
        WHERE is_compaction AND workspace = ancestor AND position <= through))
    FROM (SELECT ancestor, through FROM inheritances WHERE fork = ?1 UNION ALL VALUES (?1, ?2))"""


def page(db: Connection, snapshot: Snapshot, after: int) -> tuple[list[JsonObject], int | None]:
    """About a mebibyte of messages past the position `after`, and where the rest starts."""
    found = _read(db, snapshot, after, with_compactions=False)
    return found.messages, found.next_after


def for_model(db: Connection, query: ReadConversation) -> Conversation:
    """From the last compaction, or from what the worker has seen if that is later."""
    snapshot = workspaces.of_run(db, query.run_id).snapshot
    if query.after:
        return _read(db, snapshot, query.after, with_compactions=True)
    start = _start(db, snapshot, query.run_id)
    seen = _position_of(db, snapshot, query.seen) if query.seen else 0
    compacted = scalar(db, _LAST_COMPACTION, *snapshot.layers[0]) or 0
    found = _read(db, snapshot, max(start, seen, compacted - 1), with_compactions=True)
    request = runs.request(db, query.run_id)
    return Conversation(found.messages, found.next_after, request, found.through, seen > start)


def answer(db: Connection, query: ReadAnswer) -> Conversation:
    snapshot = workspaces.of_run(db, query.run_id).snapshot
    row = _of_step(db, snapshot, query.step_id)
    if row and row.position > _start(db, snapshot, query.run_id):
        message = _message(db, row)
        if message["role"] == "tool":
            return Conversation([message], None, None)
    raise StepwellError(
        Code.TOOL_INVALID_ARGUMENTS,
        f"This conversation has no result with the step_id {quoted(query.step_id)}.",
    )


def _start(db: Connection, snapshot: Snapshot, run_id: str) -> int:
    """A child inherits only files."""
    return snapshot.layers[1][1] if runs.head(db, run_id).is_child else 0


def _position_of(db: Connection, snapshot: Snapshot, seen: Seen) -> int:
    """0 if the conversation has no such message, as after a restore from a backup."""
    if seen.position:
        return seen.position if _find(db, snapshot, "position = ?", seen.position) else 0
    row = _of_step(db, snapshot, seen.step_id)
    sql = "SELECT claim FROM steps WHERE run = (SELECT id FROM runs WHERE name = ?) AND number = ?"
    return row.position if row and scalar(db, sql, row.run_name, row.step) == seen.token else 0


def _of_step(db: Connection, snapshot: Snapshot, step: str) -> Any:
    run_id, _, number = step.rpartition(":")
    return _find(db, snapshot, "run_name = ? AND step = ?", run_id, number)


def _find(db: Connection, snapshot: Snapshot, condition: str, *values: object) -> Any:
    row = one(db, f"SELECT workspace, {_COLUMNS} FROM messages WHERE {condition}", *values)
    if row is None:
        return None
    own, last = snapshot.layers[0]
    through = last if row.workspace == own else snapshot.inherited_through(db, row.workspace)
    return row if row.position <= through else None


def _read(db: Connection, snapshot: Snapshot, after: int, with_compactions: bool) -> Conversation:
    messages: list[JsonObject] = []
    size = 0
    for row in snapshot.in_order(db, _COLUMNS, "messages v", after):
        if row.is_compaction and not with_compactions:
            continue
        if size >= limits.MIB:
            return Conversation(messages, after, None, after)
        messages.append(_message(db, row))
        size, after = size + len(codec.dumps(messages[-1])), row.position
    return Conversation(messages, None, None, after)


def _message(db: Connection, row: Any) -> JsonObject:
    message: JsonObject = documents.unpack(db, Owner.MESSAGE, row.position, row.refs, row.body)
    return message | {
        "runId": row.run_name,
        "stepId": row.step and step_id(row.run_name, row.step),
        "createdAt": clock.iso(row.created_at),
    }
