"""Events, in pages that are bounded by count and by bytes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepwell_store.db import blobs, documents, gaps
from stepwell_store.db.database import Connection, last_position, rows, scalar
from stepwell_store.db.documents import Owner
from stepwell_store.protocol import clock, codec, limits
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.events import EventType, FileDeleted
from stepwell_store.protocol.messages import step_id
from stepwell_store.read import runs, snapshots, threads, workspaces

PAGE_BYTES = limits.MIB
TYPES = tuple(EventType)
_SCAN_ROWS = 10_000

_SELECT = f"""SELECT e.position, e.sequence, e.type, e.created_at, e.refs, e.payload,
        r.name, w.name, w.is_thread, w.tenant, {snapshots.COLUMNS}
    FROM events e CROSS JOIN workspaces w ON w.id = e.workspace
    LEFT JOIN runs r ON r.id = e.run
    LEFT JOIN versions v ON e.payload IS NULL AND v.position = e.position"""

_SEQUENCE_AT = "SELECT sequence FROM events WHERE position = ? AND run = ?"


class EncodedEvent(NamedTuple):
    position: int
    sequence: int | None
    json: bytes


def of_run(
    db: Connection, run_id: str, after: int, through: int, content: bool, size: int = PAGE_BYTES
) -> list[EncodedEvent]:
    """The first of a run's events whose sequence is past `after` and at most `through`."""
    sql = f"""{_SELECT} WHERE e.run = ? AND e.sequence > ? AND e.sequence <= ?
        ORDER BY e.sequence LIMIT 1000"""
    run = runs.head(db, run_id).id
    return _render(db, db.execute(sql, (run, after, through)), content, size)


def restored_at(db: Connection, run: int) -> int | None:
    """The position past which a run's events may have the sequence of ones that a restore undid."""
    first = scalar(db, "SELECT position FROM events WHERE run = ? AND sequence = 1", run)
    return gaps.first_restore_after(db, first or 0)


def check_run_cursor(
    db: Connection, head: runs.Head, cursor: int, position: int | None, is_frame_id: bool = False
) -> int:
    """The sequence that a consumer has got to, unless it saw an event that a restore undid.

    `cursor` is a sequence, and `position` that event's if it is known. Past `restored_at`, a
    frame's ID is its position, so one that is a sequence dates from before.
    """
    restored = restored_at(db, head.id)
    if restored and cursor > restored:
        position = cursor
        cursor = scalar(db, _SEQUENCE_AT, position, head.id) or 0
        is_known = cursor > 0
    elif position:
        is_known = scalar(db, _SEQUENCE_AT, position, head.id) == cursor
    elif restored:
        kept = _sequence_through(db, head.id, restored) if is_frame_id else head.sequence
        is_known = cursor <= kept
    else:
        is_known = True
    if is_known:
        return cursor
    last = gaps.last_before_loss(db, position) if position else restored
    if last is None:
        raise StepwellError(
            Code.EVENTS_CURSOR_AHEAD,
            f"The run has no such event at position {position}. The cursor is from another run or "
            "database, or from before a restore. Start again with after=0.",
        )
    kept = _sequence_through(db, head.id, last)
    raise StepwellError(
        Code.EVENTS_CURSOR_AHEAD,
        f"The store was restored from a copy in which this run ends at sequence {kept}. Events "
        f"that you saw after that are undone: discard them, and go on with after={kept}.",
    )


def _sequence_through(db: Connection, run: int, position: int) -> int:
    sql = """SELECT sequence FROM events INDEXED BY events_by_run WHERE run = ? AND position <= ?
        ORDER BY sequence DESC LIMIT 1"""
    return int(scalar(db, sql, run, position) or 0)


@dataclass(frozen=True)
class Filter:
    types: frozenset[str] | None = None
    thread_id: str | None = None
    content: bool = True
    tenant: str | None = None


class Page(NamedTuple):
    events: list[EncodedEvent]
    next_after: int
    """Past the last event when those that follow it were filtered out."""
    is_last: bool


def check_cursor(db: Connection, after: int, wanted: Filter) -> tuple[int, int | None]:
    """The store's last position, and the workspace that the filter names."""
    end = last_position(db)
    if (last := gaps.last_before_loss(db, after)) is not None:
        raise StepwellError(
            Code.EVENTS_CURSOR_AHEAD,
            f"The store was restored from a copy that ends at position {last}. Events that you "
            f"saw after that are undone: discard them, and go on with after={last}.",
        )
    if after > end:
        raise StepwellError(
            Code.EVENTS_CURSOR_AHEAD,
            f"Position {after} is past this store's last, {end}. The cursor is from another "
            "database, or from before a restore. Start again from a position that it has.",
        )
    thread = wanted.thread_id
    return end, None if thread is None else threads.workspace_of(db, thread, or_deleted=True)


def feed(db: Connection, after: int, limit: int, wanted: Filter, size: int = PAGE_BYTES) -> Page:
    """Events of the whole store. With a filter on types, a page may be empty and not the last."""
    end, workspace = check_cursor(db, after, wanted)
    where = "e.position > ?"
    values: list[Any] = [after]
    if workspace is not None:
        where += " AND e.workspace = ?"
        values.append(workspace)
        sql = "SELECT tenant FROM workspaces WHERE id = ?"
        if wanted.tenant is not None and wanted.tenant != scalar(db, sql, workspace):
            return Page([], end, True)
    elif wanted.tenant is not None:
        where += " AND e.tenant = ? AND e.tenant != ''"
        values.append(wanted.tenant)
    through, types = end, ""
    if wanted.types is not None:
        edge = f"SELECT position FROM events e WHERE {where} ORDER BY position LIMIT 1 OFFSET ?"
        through = scalar(db, edge, *values, _SCAN_ROWS) or end
        types = f"AND e.type IN ({', '.join('?' * len(wanted.types))})"
    sql = f"""{_SELECT} WHERE {where} AND e.position <= ? {types}
        AND (w.deleted_at IS NULL OR e.type = '{EventType.WORKSPACE_DELETED}')
        ORDER BY e.position LIMIT ?"""
    found = db.execute(sql, (*values, through, *(wanted.types or ()), limit))
    events = _render(db, found, wanted.content, size)
    if len(events) == limit or sum(len(event.json) for event in events) >= size:
        through = events[-1].position
    return Page(events, through, through == end)


def sizes_backwards(db: Connection, through: int) -> Iterator[tuple[int, int]]:
    """Each event's position and rough size as JSON, newest first, without reading any content."""
    yield from db.execute(
        f"""SELECT e.position, 400 + coalesce(octet_length(e.payload), 0)
            + coalesce(iif(v.is_streamed, 0, iif(v.is_text, v.size, v.size * 4 / 3)), 0)
            + iif(e.refs, (SELECT sum({blobs.SIZE}) FROM refs JOIN blobs b ON b.id = refs.blob
                WHERE kind = {Owner.EVENT:d} AND owner = e.position), 0)
        FROM events e LEFT JOIN versions v ON e.payload IS NULL AND v.position = e.position
        WHERE e.position <= ? ORDER BY e.position DESC""",
        (through,),
    )


def runs_changed(db: Connection, after: int, through: int) -> list[tuple[int, bool]]:
    """The runs that have events in a range of positions, and whether each has ended."""
    return rows(
        db,
        """SELECT id, ended_at IS NOT NULL FROM runs
        WHERE id IN (SELECT run FROM events WHERE position > ? AND position <= ?)""",
        after,
        through,
    )


def subjects(db: Connection, after: int, through: int) -> list[tuple[int | None, str, str]]:
    """The thread's workspace, if any, type and tenant of each event in a range of positions."""
    return rows(
        db,
        """SELECT DISTINCT iif(w.is_thread, w.id, NULL) AS thread, e.type, e.tenant
        FROM events e LEFT JOIN workspaces w ON w.id = e.workspace
        WHERE e.position > ? AND e.position <= ?""",
        after,
        through,
    )


def _render(db: Connection, found: Iterable[Any], content: bool, size: int) -> list[EncodedEvent]:
    events, moment, timestamp, prefix = [], None, "", ""
    for position, sequence, kind, created_at, refs, stored, *rest in found:
        run, name, is_thread, tenant, *file = rest
        if stored is None:
            payload = _file_payload(db, snapshots.Version._make(file), content)
        else:
            payload = documents.unpack(db, Owner.EVENT, position, refs, stored, is_shown=True)
        if created_at != moment:  # Events that are committed together share it.
            moment, timestamp, prefix = created_at, clock.iso(created_at), f"evt_{created_at:x}_"
        envelope = {
            "schemaVersion": 1,
            "id": f"{prefix}{position:x}",
            "workspaceId": workspaces.workspace_id(name),
            "threadId": name if is_thread else None,
            "runId": run,
            "sequence": sequence,
            "position": position,
            "timestamp": timestamp,
            "type": kind,
            "payload": payload,
        }
        if tenant:
            envelope["tenant"] = tenant
        encoded = codec.dumps(envelope)
        events.append(EncodedEvent(position, sequence, encoded))
        size -= len(encoded)
        if size <= 0:
            break
    return events


def _file_payload(db: Connection, version: snapshots.Version, content: bool) -> Json:
    step = step_id(version.run_name, version.step)
    if version.deleted:
        return FileDeleted(stepId=step, path=version.path, version=version.version)
    payload = {"stepId": step} | version.file_json()
    try:
        return payload | workspaces.content_json(db, version) if content else payload
    except StepwellError as error:  # One damaged file must not hold up every later event.
        if error.code != Code.STORE_DAMAGED:
            raise
        return payload | workspaces.OMITTED
