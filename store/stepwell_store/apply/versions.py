"""Appending a step's changes to its workspace. The worker's checks are made again here."""

from typing import NamedTuple

from stepwell_store.apply.run import RunRow
from stepwell_store.db import blobs
from stepwell_store.db.database import Connection, insert, one
from stepwell_store.files import content, paths, rules
from stepwell_store.protocol.events import EventType
from stepwell_store.protocol.messages import Copy, Delete, FileChange, Write
from stepwell_store.read.snapshots import Snapshot


class _Content(NamedTuple):
    """A version's columns that describe its content. A deletion has none."""

    blob: int | None = None
    hash: bytes | None = None
    mime_type: str | None = None
    size: int | None = None
    is_text: bool = False


def append(run: RunRow, changes: list[FileChange]) -> None:
    batch, db, snapshot = run.batch, run.batch.db, run.snapshot
    file_count, size = snapshot.file_count(db), 0
    for change in changes:
        path = paths.normalize(change.path)
        latest = snapshot.latest(db, path)
        exists = latest is not None and not latest.deleted
        if isinstance(change, Delete):
            if not exists:
                raise rules.no_such_file(path)
            file_count -= 1
        elif not exists:
            file_count += 1
            rules.check_file_count(file_count)
            _check_free(db, snapshot, path)
        stored = _store_content(run, snapshot, path, change)
        size += (stored.size or 0) if isinstance(change, Write) else 0
        rules.check_step_size(len(changes), size)
        kind = EventType.FILE_DELETED if isinstance(change, Delete) else EventType.FILE_WRITTEN
        insert(
            db,
            "versions",
            position=run.emit(kind, None),
            workspace=run.workspace,
            path=path,
            version=latest.version + 1 if latest else 1,
            is_first=latest is None or latest.workspace != run.workspace,
            blob=stored.blob,
            hash=stored.hash,
            mime_type=stored.mime_type,
            size=stored.size,
            is_text=stored.is_text,
            file_count=file_count,
            run_name=run.name,
            step=run.step,
            created_at=batch.now,
        )


def _store_content(run: RunRow, snapshot: Snapshot, path: str, change: FileChange) -> _Content:
    db = run.batch.db
    match change:
        case Write():
            limit = run.batch.policy.max_write_bytes
            file = content.prepare(path, change.content, change.mime_type, limit)
            return _Content(*blobs.put(db, file.data), file.mime_type, len(file.data), file.is_text)
        case Copy():
            source = snapshot.numbered(db, change.source, change.version)
            if source is None or source.deleted:
                raise rules.no_such_file(change.source)
            sql = f"SELECT {', '.join(_Content._fields)} FROM versions WHERE position = ?"
            return _Content._make(one(db, sql, source.position))
    return _Content()


def _check_free(db: Connection, snapshot: Snapshot, path: str) -> None:
    for version in snapshot.above(db, path):
        if not version.deleted:
            raise rules.is_under_a_file(path, version.path)
    if snapshot.count_under(db, path, 1):
        raise rules.is_a_folder(path)
