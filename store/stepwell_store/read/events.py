"""Events, in pages that are bounded by count and by bytes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from stepwell_store import clock, codec, documents, limits
from stepwell_store.codec import JsonObject
from stepwell_store.database import Connection, rows
from stepwell_store.documents import Owner
from stepwell_store.messages import step_id
from stepwell_store.read import runs, snapshots, workspaces

PAGE_BYTES = limits.MIB

_SELECT = f"""SELECT e.position, e.sequence, e.type, e.created_at, e.refs, e.payload,
        r.name, w.name, w.is_thread, {snapshots.COLUMNS}
    FROM events e CROSS JOIN workspaces w ON w.id = e.workspace
    LEFT JOIN runs r ON r.id = e.run
    LEFT JOIN versions v ON e.payload IS NULL AND v.position = e.position"""


class Event(NamedTuple):
    position: int
    sequence: int | None
    json: bytes


def of_run(
    db: Connection, run_id: str, after: int, through: int, content: bool, size: int = PAGE_BYTES
) -> list[Event]:
    """The first of a run's events whose sequence is past `after` and at most `through`."""
    sql = f"""{_SELECT} WHERE e.run = ? AND e.sequence > ? AND e.sequence <= ?
        ORDER BY e.sequence LIMIT 1000"""
    run = runs.head(db, run_id).id
    return _render(db, db.execute(sql, (run, after, through)), content, size)


def runs_changed(db: Connection, after: int, through: int) -> list[tuple[int, bool]]:
    """The runs that have events in a range of positions, and whether each has ended."""
    return rows(
        db,
        """SELECT id, ended_at IS NOT NULL FROM runs
        WHERE id IN (SELECT run FROM events WHERE position > ? AND position <= ?)""",
        after,
        through,
    )


def _render(db: Connection, found: Iterable[Any], content: bool, size: int) -> list[Event]:
    events = []
    for row in found:
        position, sequence, kind, created_at, refs, stored, run, name, is_thread = row[:9]
        if stored is None:
            payload = _file_payload(db, snapshots.Version._make(row[9:]), content)
        else:
            payload = documents.unpack(db, Owner.EVENT, position, refs, stored)
        envelope = {
            "schemaVersion": 1,
            "id": f"evt_{created_at:x}_{position:x}",
            "workspaceId": workspaces.workspace_id(name),
            "threadId": name if is_thread else None,
            "runId": run,
            "sequence": sequence,
            "position": position,
            "timestamp": clock.iso(created_at),
            "type": kind,
            "payload": payload,
        }
        events.append(Event(position, sequence, codec.dumps(envelope)))
        size -= len(events[-1].json)
        if size <= 0:
            break
    return events


def _file_payload(db: Connection, version: snapshots.Version, content: bool) -> JsonObject:
    payload = {"stepId": step_id(version.run_name, version.step)} | version.file_json()
    if content:
        payload["content"] = workspaces.content_of(db, version)
    return payload
